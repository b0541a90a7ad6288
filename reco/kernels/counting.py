"""The counting kernel: intersect each cause with all others at once. See docs/kernel.md.

A `table` here is a cell table whose values are neighbour numbers and whose last cell is blank.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from reco.kernels.dense_rows import band_starts, rank_counters
from reco.kernels.index import CELL, Members
from reco.kernels.neighbours import Lists, Neighbours
from reco.kernels.ragged import Array, offsets_of, slices_within, spans
from reco.kernels.sorted_rows import rank_by_sorting

_MOST_DENSE_ROWS = 256


@dataclass(frozen=True)
class Tuning:
    """Changes speed and never results."""

    block_cells: int = 1 << 15
    """Cells gathered at once: few enough to stay in the processor's cache."""
    dense_share: float = 0.1
    """A cause gets a row of counters once its work passes this share of the neighbours."""
    block_counters: int = 1 << 21
    """Counters ranked at once: enough to spread the cost of NumPy's calls over several rows."""


def count_lists(
    table: Array, members: Members, causes: Array, neighbours: Neighbours, tuning: Tuning
) -> Lists:
    """The lists of `causes`, whose members are the rows of `members`.

    Beyond the result, memory is a few blocks and one row of counters.
    """
    cells = members.cells_per_cause()
    order = np.argsort(cells, kind="stable")
    cells = cells.take(order)
    dense_cells = tuning.dense_share * len(neighbours) / CELL
    idle, sparse = cells.searchsorted([0, dense_cells], side="right")
    if not len(neighbours):
        idle = sparse = len(order)

    blocks = [no_lists(idle)]
    for block in _blocks_of_like_length(cells, idle, sparse, tuning.block_cells):
        rows = _gather_rows(table, members, order[block], cells[block])
        blocks.append(rank_by_sorting(rows, causes.take(order[block]), neighbours))
    if sparse < len(order):
        bands = band_starts(neighbours)
        at_once = min(max(tuning.block_counters // neighbours.width, 1), _MOST_DENSE_ROWS)
        for begin in range(sparse, len(order), at_once):
            chosen = order[begin : begin + at_once]
            counters = _counted(table, members, chosen, neighbours.width, tuning)
            blocks.append(rank_counters(counters, causes.take(chosen), neighbours, bands))
    return _reordered(concatenate(blocks), np.argsort(order))


def count_one_list(
    pieces: Iterable[tuple[Array, Members]], cause: int, neighbours: Neighbours, tuning: Tuning
) -> Lists:
    """The list of a cause too large to hold whole, from (table, members) for some members each."""
    if not len(neighbours):
        return no_lists(1)
    counters = np.zeros((1, neighbours.width), np.int32)
    for table, members in pieces:
        _count_into(counters[0], table, members.first_cell, members.cell_count, tuning)
    return rank_counters(counters, np.array([cause]), neighbours, band_starts(neighbours))


def no_lists(causes: int) -> Lists:
    nothing = np.empty(0, np.int32)
    return Lists(np.zeros(causes, np.int64), nothing, np.empty(0), nothing)


def concatenate(blocks: Sequence[Lists]) -> Lists:
    if len(blocks) == 1:
        return blocks[0]
    return Lists(*(np.concatenate([getattr(b, f.name) for b in blocks]) for f in fields(Lists)))


def _blocks_of_like_length(cells: Array, begin: int, end: int, limit: int) -> Iterator[slice]:
    """Slices of ascending `cells` that fill a block of `limit` with little padding."""
    while begin < end:
        shortest = int(cells[begin])
        longest = shortest + shortest // 4 + 2
        stop = min(end, int(cells.searchsorted(longest, "right")), begin + limit // longest + 1)
        yield slice(begin, stop)
        begin = stop


def _gather_rows(table: Array, members: Members, chosen: Array, cells: Array) -> Array:
    """One row of numbers per chosen cause, all as long as the last."""
    starts = members.offsets.take(chosen)
    sizes = members.offsets.take(chosen + 1) - starts
    # Each cause borrows one more member, whose cells lie past the table and so clip to the blank.
    places = spans(starts, sizes + 1)
    first_cell = members.first_cell.take(places, mode="clip").astype(np.int64)
    cell_count = members.cell_count.take(places, mode="clip").astype(np.int64)
    borrowed = np.cumsum(sizes + 1) - 1
    first_cell[borrowed] = len(table)
    cell_count[borrowed] = cells[-1] - cells
    return table.take(spans(first_cell, cell_count), axis=0, mode="clip").reshape(len(chosen), -1)


def _counted(table: Array, members: Members, chosen: Array, width: int, tuning: Tuning) -> Array:
    """One row of counters per chosen cause. No count exceeds its size, so most fit in 16 bits."""
    starts, stops = members.offsets.take(chosen), members.offsets.take(chosen + 1)
    counters = np.empty(
        (len(chosen), width), np.uint16 if max(stops - starts) < 0xFFFF else np.int32
    )
    for row, own in zip(counters, map(slice, starts, stops), strict=True):
        row.fill(0)  # Only now, so that the row is in the cache.
        _count_into(row, table, members.first_cell[own], members.cell_count[own], tuning)
    return counters


def _count_into(
    counters: Array, table: Array, first_cell: Array, cell_count: Array, tuning: Tuning
) -> None:
    one = counters.dtype.type(1)  # `add.at` is only fast when the dtypes match.
    for some in slices_within(cell_count, tuning.block_cells):
        numbers = table.take(spans(first_cell[some], cell_count[some]), axis=0, mode="wrap")
        np.add.at(counters, numbers.ravel().astype(np.intp), one)


def _reordered(lists: Lists, order: Array) -> Lists:
    lengths = lists.lengths.take(order)
    rows = spans(offsets_of(lists.lengths).take(order), lengths)
    return Lists(lengths, *(a.take(rows) for a in (lists.neighbours, lists.scores, lists.common)))
