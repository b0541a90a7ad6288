"""Dense data: count busy users' popular causes sixteen at a time.

In rating data most of the work is a few thousand popular causes, met again and again in the long
rows of busy users. Each such user gets a row of 4-bit counters, one per popular cause, so that one
64-bit addition counts sixteen of them. The user's other causes stay in cells.
"""

from dataclasses import dataclass

import numpy as np

from reco.kernels.index import CELL, blank_table
from reco.kernels.neighbours import Neighbours
from reco.kernels.ragged import offsets_of, row_numbers, slices_within, spans
from reco.types import Array

_LOW_NIBBLES = np.uint64(0x0F0F_0F0F_0F0F_0F0F)
# Four bits hold a sum of 15 rows, and a byte holds 17 such sums.
_ROWS_PER_NIBBLE, _NIBBLES_PER_BYTE = 15, 17
_MOST_BYTES = 48 << 20
_BYTES_PER_SLOT = 12
_CELLS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Crowd:
    """Row 0 stands for nobody, and is all zeros."""

    popular: Array
    """The popular numbers: the first half in the bytes' low bits, the rest in their high bits."""
    rows: Array
    least_cells: int
    """A user with this many cells is busy, so no two start within as many cells of each other."""
    row_by_start: Array
    """From a busy user's `first_cell // least_cells` to its row."""
    rare_table: Array
    rare_first_cell: Array
    rare_cell_count: Array

    def count_popular(self, counters: Array, rows: Array) -> None:
        totals = np.zeros((2, self.rows.shape[1] * 8), counters.dtype)
        rows = np.append(rows, np.zeros(-len(rows) % _ROWS_PER_NIBBLE, rows.dtype))
        step = _ROWS_PER_NIBBLE * _NIBBLES_PER_BYTE
        for begin in range(0, len(rows), step):
            taken = self.rows.take(rows[begin : begin + step], axis=0, mode="wrap")
            nibbles = np.add.reduce(taken.reshape(_ROWS_PER_NIBBLE, -1, taken.shape[1]))
            totals[0] += np.add.reduce(nibbles & _LOW_NIBBLES).view(np.uint8)
            totals[1] += np.add.reduce(nibbles >> 4 & _LOW_NIBBLES).view(np.uint8)
        counters[self.popular] += totals.ravel()[: len(self.popular)]


def find_crowd(
    table: Array,
    first_cell: Array,
    cell_count: Array,
    neighbours: Neighbours,
    columns: int,
    reuse: float,
) -> Crowd | None:
    """The crowd among these members, if each is met `reuse` times and it saves a third of the work.

    Its rows take at most `_MOST_BYTES`, and so does the lookup that finds them.
    """
    columns = min(columns, len(neighbours))
    # Adding a row costs about as much as counting a sixteenth of its columns one by one.
    least_cells = max(columns // (16 * CELL), 1)
    if len(table) // least_cells * _BYTES_PER_SLOT > _MOST_BYTES:
        return None
    busy = np.flatnonzero(cell_count >= least_cells)
    if (met := cell_count.take(busy).sum()) * 3 <= cell_count.sum():
        return None
    slots = first_cell.take(busy) // least_cells
    member_by_slot = np.full(len(table) // least_cells + 1, -1)
    member_by_slot[slots] = busy
    users = member_by_slot[member_by_slot >= 0]
    if met < reuse * cell_count.take(users).sum():
        return None

    users = users.take(np.argsort(cell_count.take(users))[::-1])
    user_bytes = columns // 2 + cell_count.take(users).astype(np.int64) * neighbours.blank.nbytes
    users = users[next(slices_within(user_bytes, _MOST_BYTES))]
    row_by_start = np.zeros(len(member_by_slot), np.int32)
    row_by_start[first_cell.take(users) // least_cells] = np.arange(1, len(users) + 1)
    popular = np.sort(np.argsort(neighbours.size_by_number)[-columns:])
    rows, rare_table, rare_cell_count = _split(
        table, first_cell.take(users), cell_count.take(users), popular, neighbours
    )
    if rare_cell_count.take(row_by_start.take(slots)).sum() * 3 > met * 2:
        return None
    rare_first_cell = offsets_of(rare_cell_count)[:-1]
    return Crowd(
        popular, rows, least_cells, row_by_start, rare_table, rare_first_cell, rare_cell_count
    )


def _split(
    table: Array, first_cell: Array, cell_count: Array, popular: Array, neighbours: Neighbours
) -> tuple[Array, Array, Array]:
    """These users' rows of popular counters, the cells of their other causes, and how many each."""
    half = -(-len(popular) // 16) * 8
    rare, blank = 2 * half, 2 * half + 1
    column_by_number = np.full(neighbours.width, rare, np.uint16)
    column_by_number[popular] = np.arange(len(popular))
    column_by_number[len(neighbours) :] = blank

    rows = np.zeros((len(first_cell) + 1, half), np.uint8)
    tables, counts = [], [np.zeros(1, np.int64)]
    for some in slices_within(cell_count, _CELLS_AT_ONCE):
        numbers = table.take(spans(first_cell[some], cell_count[some]), axis=0)
        columns = column_by_number.take(numbers)
        flags = np.zeros((some.stop - some.start, blank + 1), np.uint8)
        flags.ravel()[(row_numbers(cell_count[some]) * flags.shape[1])[:, None] + columns] = 1
        rows[1:][some] = flags[:, :half] + flags[:, half:rare] * np.uint8(16)

        places = np.flatnonzero(columns == rare)
        lengths = np.diff(places.searchsorted(offsets_of(cell_count[some]) * CELL))
        counts.append(-(-lengths // CELL))
        starts = offsets_of(counts[-1])
        tables.append(blank_table(starts[-1], len(neighbours)))
        tables[-1].ravel()[spans(starts[:-1] * CELL, lengths)] = numbers.take(places)
    return rows.view(np.uint64), np.concatenate(tables), np.concatenate(counts)
