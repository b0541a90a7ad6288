"""Turning each user's items into the two matrices whose product compares items."""

from dataclasses import dataclass, replace

import numpy as np

from reco.kernels.matrices import CELL, Csr, PaddedRows, cells_for, pad_rows
from reco.kernels.narrow import narrowest, sort_with
from reco.kernels.ragged import offsets_of, repeated, slices_within
from reco.types import Array

_ENTRIES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class UsersByItem:
    """Each item's users in user order, as pointers to their padded rows. Ragged by `offsets`."""

    offsets: Array
    pointers: Array
    """uint32: the user's first cell × CELL, plus the place of its last item in its last cell."""
    cell_count: Array
    """In the narrowest unsigned type. On one side, a single item makes no pair and has no cell."""
    weights: Array | None
    """In the narrowest type that holds them exactly."""


def user_lengths(pointers: Array, cell_count: Array) -> Array:
    """How many items each user has on the right side, as int64, and at least 1."""
    lengths: Array = (np.maximum(cell_count, 1, dtype=np.int64) - 1) * CELL + 1
    lengths += pointers & (CELL - 1)
    return lengths


def build_index(left: Csr, right: Csr | None, items: int) -> tuple[PaddedRows, UsersByItem]:
    """The users' `right` rows padded, and the transpose of their `left` rows pointing into them.

    Without `right`, both sides are `left`. Peaks at about 30 bytes a membership, or 60 with values.
    """
    lengths = (left if right is None else right).lengths
    cells = cells_for(lengths)
    if right is None:
        cells *= lengths > 1
    left = _with_narrow_values(left)
    padded = pad_rows(left if right is None else _with_narrow_values(right), items, cells == 0)
    pointers = offsets_of(cells)[:-1] * CELL + (np.maximum(lengths - 1, 0) & (CELL - 1))
    most_cells, pointer_bits = int(cells.max(initial=0)), padded.columns.size.bit_length()
    assert pointer_bits <= 32, "A shard is planned with far fewer rows."
    count_bits = most_cells.bit_length()
    labels, bits = pointers << count_bits | cells, pointer_bits + count_bits

    if left.values is None and items.bit_length() + bits < 64:
        # Labels never fall from one user to the next, and users with equal ones are alike.
        offsets, labels, weights = _transposed(left, labels, bits, items)
    else:
        bits = len(left).bit_length()
        offsets, users, weights = _transposed(left, np.arange(len(left)), bits, items)
        users &= (1 << bits) - 1
        labels = labels.take(users, mode="wrap")
    cell_count = labels.astype(np.min_scalar_type(most_cells))
    cell_count &= (1 << count_bits) - 1
    pointers = np.empty(len(labels), np.uint32)
    np.right_shift(labels, count_bits, out=pointers, casting="unsafe")
    pointers &= (1 << pointer_bits) - 1
    return padded, UsersByItem(offsets, pointers, cell_count, weights)


def _with_narrow_values(matrix: Csr) -> Csr:
    return matrix if matrix.values is None else replace(matrix, values=narrowest(matrix.values))


def _transposed(
    matrix: Csr, labels: Array, bits: int, items: int
) -> tuple[Array, Array, Array | None]:
    """Each item's offsets, and the labels of its users, ascending, with the entries' values.

    Each label still has its item above its `bits`.
    """
    packed, lengths = np.empty(len(matrix.columns), np.int64), matrix.lengths
    for users in slices_within(lengths, _ENTRIES_AT_ONCE):
        entries = slice(matrix.offsets[users.start], matrix.offsets[users.stop])
        np.left_shift(matrix.columns[entries], bits, out=packed[entries], dtype=np.int64)
        packed[entries] |= repeated(labels[users], lengths[users])
    packed, values = sort_with(packed, {} if matrix.values is None else {"": matrix.values}, bits)
    return offsets_of(np.bincount(matrix.columns, minlength=items)), packed, values.get("")
