"""Turning each user's causes into the two matrices whose product compares causes."""

from dataclasses import dataclass, replace

import numpy as np

from reco.kernels.matrices import Csr, PaddedRows, cells_for, pad_rows
from reco.kernels.narrow import narrowest, sort_with
from reco.kernels.ragged import offsets_of, repeated, slices_within
from reco.types import Array

_ENTRIES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class MemberLists:
    """Each cause's members in user order, as pointers to their padded rows. Ragged by `offsets`."""

    offsets: Array
    first_cell: Array
    """uint32."""
    lengths: Array
    """How many causes the member has on the right side, in the narrowest unsigned type."""
    weights: Array | None
    """In the narrowest type that holds them exactly."""


def member_cells(lengths: Array, *, one_sided: bool) -> Array:
    """The cells of users with so many causes. On one side, a single cause makes no pair."""
    cells = cells_for(lengths)
    if one_sided:
        cells *= lengths > 1
    return cells


def build_index(left: Csr, right: Csr | None, causes: int) -> tuple[PaddedRows, MemberLists]:
    """The users' `right` rows padded, and the transpose of their `left` rows pointing into them.

    Without `right`, both sides are `left`. Peaks at about 30 bytes a membership, or 60 with values.
    """
    lengths = (left if right is None else right).lengths
    cells = member_cells(lengths, one_sided=right is None)
    left = _with_narrow_values(left)
    padded = pad_rows(left if right is None else _with_narrow_values(right), causes, cells == 0)
    first_cell, longest = offsets_of(cells)[:-1], int(lengths.max(initial=0))
    length_bits = longest.bit_length()
    pointers = first_cell << length_bits | lengths
    pointer_bits = len(padded).bit_length() + length_bits

    if left.values is None and causes.bit_length() + pointer_bits < 64:
        # Pointers never fall from one user to the next, and users with equal ones are alike.
        offsets, pointers, weights = _transposed(left, pointers, pointer_bits, causes)
    else:
        offsets, users, weights = _transposed(
            left, np.arange(len(left)), len(left).bit_length(), causes
        )
        pointers = pointers.take(users, mode="wrap")
    lengths = pointers.astype(np.min_scalar_type(longest))
    lengths &= (1 << length_bits) - 1
    pointers >>= length_bits
    return padded, MemberLists(offsets, pointers.astype(np.uint32), lengths, weights)


def _with_narrow_values(matrix: Csr) -> Csr:
    return matrix if matrix.values is None else replace(matrix, values=narrowest(matrix.values))


def _transposed(
    matrix: Csr, labels: Array, bits: int, causes: int
) -> tuple[Array, Array, Array | None]:
    """Each cause's offsets, and the labels of its users, ascending, with the entries' values."""
    packed, lengths = np.empty(len(matrix.columns), np.int64), matrix.lengths
    for users in slices_within(lengths, _ENTRIES_AT_ONCE):
        entries = slice(matrix.offsets[users.start], matrix.offsets[users.stop])
        np.left_shift(matrix.columns[entries], bits, out=packed[entries], dtype=np.int64)
        packed[entries] |= repeated(labels[users], lengths[users])
    packed, values = sort_with(packed, {} if matrix.values is None else {"": matrix.values}, bits)
    offsets = packed.searchsorted(np.arange(causes + 1) << bits)
    packed &= (1 << bits) - 1
    return offsets, packed, values.get("")
