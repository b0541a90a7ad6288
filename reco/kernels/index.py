"""Turning each user's causes into the two matrices whose product compares causes."""

from dataclasses import dataclass, replace

import numpy as np

from reco.kernels.matrices import Csr, PaddedRows, cells_for, pad_rows
from reco.kernels.ragged import offsets_of, slices_within, stable_order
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
        offsets, pointers = _transpose_in_one_sort(left, pointers, pointer_bits, causes)
        weights = None
    else:
        order = stable_order(left.columns)
        offsets = offsets_of(np.bincount(left.columns, minlength=causes))
        pointers = np.repeat(pointers, left.lengths).take(order)
        weights = None if left.values is None else left.values.take(order)
    lengths = pointers.astype(np.min_scalar_type(longest))
    lengths &= (1 << length_bits) - 1
    pointers >>= length_bits
    return padded, MemberLists(offsets, pointers.astype(np.uint32), lengths, weights)


def _with_narrow_values(matrix: Csr) -> Csr:
    """In the smallest type that changes none. Quantities and ratings then miss the cache less."""
    if matrix.values is not None:
        for dtype in (np.uint8, np.uint16, np.float32):
            with np.errstate(all="ignore"):
                narrow = matrix.values.astype(dtype)
            if np.array_equal(narrow, matrix.values):
                return replace(matrix, values=narrow)
    return matrix


def _transpose_in_one_sort(
    matrix: Csr, pointers: Array, pointer_bits: int, causes: int
) -> tuple[Array, Array]:
    """Each entry's pointer rides below its cause. Pointers never fall from one user to the next."""
    packed, lengths = np.empty(len(matrix.columns), np.int64), matrix.lengths
    for users in slices_within(lengths, _ENTRIES_AT_ONCE):
        entries = slice(matrix.offsets[users.start], matrix.offsets[users.stop])
        np.left_shift(matrix.columns[entries], pointer_bits, out=packed[entries], dtype=np.int64)
        packed[entries] |= np.repeat(pointers[users], lengths[users])
    packed.sort()
    offsets = packed.searchsorted(np.arange(causes + 1) << pointer_bits)
    packed &= (1 << pointer_bits) - 1
    return offsets, packed
