"""The index that the counting kernel reads: each user's causes, and each cause's members.

A user's causes lie in consecutive *cells*: rows of one 2-D table, 8 causes wide, with the last one
filled out by blanks. NumPy copies rows of up to 32 bytes without calling `memcpy`, which lets the
processor overlap their cache misses: a third of the time of wider rows.
"""

from dataclasses import dataclass

import numpy as np

from reco.kernels.ragged import offsets_of, row_numbers, slices_within, spans
from reco.types import Array

CELL = 8
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Memberships:
    """Distinct memberships by user: `causes` (uint32 indexes) is ragged by `offsets`."""

    offsets: Array
    causes: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)


@dataclass(frozen=True)
class Members:
    """Where the cells of each cause's members are. The two arrays are ragged by `offsets`."""

    offsets: Array
    first_cell: Array
    cell_count: Array

    def cells_per_cause(self) -> Array:
        cells, filled = (
            np.zeros(len(self.offsets) - 1, np.int64),
            np.flatnonzero(np.diff(self.offsets)),
        )
        cells[filled] = np.add.reduceat(self.cell_count, self.offsets.take(filled), dtype=np.int64)
        return cells


def blank_cell(causes: int) -> Array:
    """Values past the last cause. They differ, so that counting them is not one serial chain."""
    dtype = np.uint16 if causes + CELL <= 1 << 16 else np.uint32
    return np.arange(causes, causes + CELL, dtype=dtype)


def blank_table(cells: int, causes: int) -> Array:
    return np.repeat(blank_cell(causes)[None], cells, axis=0)


def build_index(memberships: Memberships, causes: int) -> tuple[Array, Members]:
    """The cell table, whose last cell is blank, and the members of all `causes`.

    Peaks at about 30 bytes a membership.
    """
    lengths = memberships.lengths
    cell_count = (lengths + CELL - 1) // CELL
    # A user in one cause adds to no pair. All such users share the blank cell.
    alone = lengths == 1
    first_cell = offsets_of(cell_count - alone)
    blank = first_cell[-1]
    first_cell = np.where(alone, blank, first_cell[:-1])
    table = blank_table(blank + 1, causes)

    by_cause, sizes = memberships.causes.astype(np.int64), np.zeros(causes, np.int64)
    for users in slices_within(lengths, _ROWS_AT_ONCE):
        rows = slice(memberships.offsets[users.start], memberships.offsets[users.stop])
        table.ravel()[spans(first_cell[users] * CELL, lengths[users])] = memberships.causes[rows]
        np.add.at(sizes, by_cause[rows], 1)
        by_cause[rows] <<= 32
        by_cause[rows] |= row_numbers(lengths[users]) + users.start
    table[blank] = blank_cell(causes)

    by_cause.sort()
    by_cause &= 0xFFFFFFFF
    cell_count = cell_count.astype(np.min_scalar_type(cell_count.max(initial=0)))
    first_cell = first_cell.astype(np.uint32)
    return table, Members(offsets_of(sizes), first_cell.take(by_cause), cell_count.take(by_cause))
