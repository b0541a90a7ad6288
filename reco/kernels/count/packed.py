"""Packed dense counts: count busy users' popular items sixteen at a time.

In rating data most of the work is a few thousand popular items, met again and again in the long
rows of busy users. Each such user gets a row of 4-bit counters, one per popular item, so that one
64-bit addition counts sixteen of them. The user's other, rare, items stay in cells.
"""

from dataclasses import dataclass

import numpy as np

from reco.kernels.count.counters import count_into
from reco.kernels.count.neighbours import Neighbours
from reco.kernels.count.tuning import CountTuning
from reco.kernels.matrices import CELL, QueryRows, blank_table, cells_for
from reco.kernels.ragged import offsets_of, repeated, slices_within, spans
from reco.types import Array

_LOW_NIBBLES = np.uint64(0x0F0F_0F0F_0F0F_0F0F)
# Four bits hold a sum of 15 rows, and a byte holds 17 such sums.
_ROWS_PER_NIBBLE, _NIBBLES_PER_BYTE = 15, 17
_BYTES_PER_SLOT = 12
_CELLS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class PopularColumns:
    """The largest neighbours, and their columns in a packed row."""

    numbers: Array
    """Ascending. The first half go in the bytes' low four bits, and the rest in the high four."""
    row_bytes: int
    column_by_number: Array
    """(width,) uint16. A rare item has 2 × `row_bytes`, and a blank one more."""

    @classmethod
    def build(cls, neighbours: Neighbours, columns: int) -> "PopularColumns":
        numbers = np.sort(np.argsort(neighbours.sizes, kind="stable")[-columns:])
        row_bytes = -(-len(numbers) // 16) * 8
        column_by_number = np.full(neighbours.width, 2 * row_bytes, np.uint16)
        column_by_number[numbers] = np.arange(len(numbers))
        column_by_number[len(neighbours) :] += 1
        return cls(numbers, row_bytes, column_by_number)


@dataclass(frozen=True)
class PackedUsers:
    """The busy users of one table. Row 0 stands for no user, and is all zeros."""

    popular: PopularColumns
    rows: Array
    """(users + 1, row_bytes / 8) uint64."""
    least_cells: int
    """A user with this many cells is busy, so no two start within as many cells of each other."""
    row_by_slot: Array
    """int32: a busy user's row, at its `first_cell // least_cells`."""
    rare_table: Array
    rare_first_cell: Array
    rare_cell_count: Array

    def count_into(
        self, counters: Array, first_cell: Array, cell_count: Array, block_cells: int
    ) -> tuple[Array, Array]:
        """Count the users who have a packed row. Return the two arrays for the others."""
        rows = self.row_by_slot.take(first_cell // self.least_cells, mode="clip")
        rows *= cell_count >= self.least_cells
        others, rows = np.flatnonzero(rows == 0), rows.take(np.flatnonzero(rows))
        self.add_rows(counters, rows)
        rare = self.rare_first_cell.take(rows), self.rare_cell_count.take(rows)
        count_into(counters, self.rare_table, *rare, block_cells)
        return first_cell.take(others), cell_count.take(others)

    def add_rows(self, counters: Array, rows: Array) -> None:
        totals = np.zeros((2, self.popular.row_bytes), counters.dtype)
        rows = np.append(rows, np.zeros(-len(rows) % _ROWS_PER_NIBBLE, rows.dtype))
        step = _ROWS_PER_NIBBLE * _NIBBLES_PER_BYTE
        for begin in range(0, len(rows), step):
            taken = self.rows.take(rows[begin : begin + step], axis=0, mode="wrap")
            nibbles = np.add.reduce(taken.reshape(_ROWS_PER_NIBBLE, -1, taken.shape[1]))
            totals[0] += np.add.reduce(nibbles & _LOW_NIBBLES).view(np.uint8)
            totals[1] += np.add.reduce(nibbles >> 4 & _LOW_NIBBLES).view(np.uint8)
        counters[self.popular.numbers] += totals.ravel()[: len(self.popular.numbers)]


def pack_busy_users(
    table: Array, queries: QueryRows, popular: PopularColumns, tuning: CountTuning
) -> PackedUsers | None:
    """Pack the busiest users in `queries`, if they are met often and it saves a third of the work.

    The rows take at most `tuning.packed_bytes`, and so does the lookup that finds them.
    """
    first_cell, cell_count = queries.first_cell, queries.cell_count
    # Adding a row costs about as much as counting a sixteenth of its columns one by one.
    least_cells = max(len(popular.numbers) // (16 * CELL), 1)
    if len(table) // least_cells * _BYTES_PER_SLOT > tuning.packed_bytes:
        return None
    busy = np.flatnonzero(cell_count >= least_cells)
    if (met := int(cell_count.take(busy).sum())) * 3 <= cell_count.sum():
        return None
    slots = first_cell.take(busy) // least_cells
    entry_by_slot = np.full(len(table) // least_cells + 1, -1)
    entry_by_slot[slots] = busy
    users = entry_by_slot[entry_by_slot >= 0]
    if met < tuning.packed_reuse * cell_count.take(users).sum():
        return None

    users = users.take(np.argsort(cell_count.take(users))[::-1])
    user_bytes = popular.row_bytes + cell_count.take(users).astype(np.int64) * table[0].nbytes
    users = users[next(slices_within(user_bytes, tuning.packed_bytes))]
    row_by_slot = np.zeros(len(entry_by_slot), np.int32)
    row_by_slot[first_cell.take(users) // least_cells] = np.arange(1, len(users) + 1)
    rows, rare_table, rare_cell_count = _split(
        table, first_cell.take(users), cell_count.take(users), popular
    )
    if rare_cell_count.take(row_by_slot.take(slots)).sum() * 3 > met * 2:
        return None
    rare_first_cell = offsets_of(rare_cell_count)[:-1]
    return PackedUsers(
        popular, rows, least_cells, row_by_slot, rare_table, rare_first_cell, rare_cell_count
    )


def _split(
    table: Array, first_cell: Array, cell_count: Array, popular: PopularColumns
) -> tuple[Array, Array, Array]:
    """These users' packed rows, the cells of their rare items, and how many cells each has."""
    half, rare = popular.row_bytes, 2 * popular.row_bytes
    rows = np.zeros((len(first_cell) + 1, half), np.uint8)
    tables, counts = [], [np.zeros(1, np.int64)]
    for some in slices_within(cell_count, _CELLS_AT_ONCE):
        numbers = table.take(spans(first_cell[some], cell_count[some]), axis=0)
        columns = popular.column_by_number.take(numbers)
        flags = np.zeros((some.stop - some.start, rare + 2), np.uint8)
        row_starts = repeated(np.arange(len(flags)) * flags.shape[1], cell_count[some])
        flags.ravel()[row_starts[:, None] + columns] = 1
        rows[1:][some] = flags[:, :half] + flags[:, half:rare] * np.uint8(16)

        places = np.flatnonzero(columns == rare)
        lengths = np.diff(places.searchsorted(offsets_of(cell_count[some]) * CELL))
        counts.append(cells_for(lengths))
        starts = offsets_of(counts[-1])
        tables.append(blank_table(starts[-1], len(popular.column_by_number) - CELL))
        tables[-1].ravel()[spans(starts[:-1] * CELL, lengths)] = numbers.take(places)
    return rows.view(np.uint64), np.concatenate(tables), np.concatenate(counts)
