"""The index that the counting kernel reads: each user's causes, and each cause's members.

A user's causes lie in consecutive *cells*: rows of one 2-D table, 8 causes wide, with the last one
filled out by blanks. NumPy copies rows of up to 32 bytes without calling `memcpy`, which lets the
processor overlap their cache misses: a third of the time of wider rows.
"""

from dataclasses import dataclass

import numpy as np

from reco.kernels.ragged import Array, offsets_of, spans, sum_by_row

CELL = 8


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
        return sum_by_row(self.cell_count, self.offsets)


def blank_cell(causes: int) -> Array:
    """Values past the last cause. They differ, so that counting them is not one serial chain."""
    dtype = np.uint16 if causes + CELL <= 1 << 16 else np.uint32
    return np.arange(causes, causes + CELL, dtype=dtype)


def build_index(memberships: Memberships, causes: int) -> tuple[Array, Members]:
    """The cell table and the members of all `causes`. Peaks at about 40 bytes a membership."""
    lengths = memberships.lengths
    # A user in one cause adds to no pair, and gets no cell.
    cell_count = np.where(lengths > 1, (lengths + CELL - 1) // CELL, 0)
    first_cell = offsets_of(cell_count)
    cells = first_cell[-1]
    table = np.tile(blank_cell(causes), (cells + 1, 1))
    places = spans(np.where(lengths > 1, first_cell[:-1], cells) * CELL, lengths)
    table.ravel()[places] = memberships.causes
    del places

    by_cause = memberships.causes.astype(np.int64)
    sizes = np.bincount(by_cause, minlength=causes)
    by_cause <<= 32
    by_cause |= np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths)
    by_cause.sort()
    by_cause &= 0xFFFFFFFF
    members = Members(
        offsets_of(sizes),
        first_cell.astype(np.uint32).take(by_cause),
        cell_count.astype(np.min_scalar_type(cell_count.max(initial=0))).take(by_cause),
    )
    return table[:cells], members
