"""The counting kernel: intersect each cause with all others at once. See docs/kernel.md.

A `table` here is a cell table whose values are neighbour numbers and whose last cell is blank.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from reco.kernels.crowd import Crowd, find_crowd
from reco.kernels.dense_rows import band_starts, rank_counters
from reco.kernels.index import CELL, Members
from reco.kernels.neighbours import Lists, Neighbours
from reco.kernels.ragged import offsets_of, slices_within, spans
from reco.kernels.sorted_rows import rank_by_sorting
from reco.types import Array


@dataclass(frozen=True)
class Tuning:
    """Changes speed and never results."""

    block_cells: int = 1 << 15
    """Cells gathered at once: few enough to stay in the processor's cache."""
    dense_work: int = 16_000
    dense_share: float = 0.1
    """A cause gets a row of counters past `dense_work` plus this share of the neighbours."""
    block_counters: int = 1 << 21
    """Counters ranked at once: enough to spread the cost of NumPy's calls over several rows."""
    popular: int = 4096
    """Causes that a crowd's rows cover."""
    crowd_cells: int = 10_000
    """A cause with fewer cells gains less from a crowd than the extra NumPy calls cost."""
    crowd_reuse: float = 12
    """How often a busy user must be met, on average, to repay building its row."""


def count_lists(
    table: Array,
    members: Members,
    causes: Array,
    cells: Array,
    neighbours: Neighbours,
    tuning: Tuning,
) -> Lists:
    """The lists of `causes`, whose members are the rows of `members` and fill `cells` cells each.

    Beyond the result, memory is a few blocks and one row of counters.
    """
    order = np.argsort(cells, kind="stable")
    cells = cells.take(order)
    dense_cells = (tuning.dense_work + tuning.dense_share * len(neighbours)) / CELL
    idle, sparse = cells.searchsorted([0, dense_cells], side="right")
    if not len(neighbours):
        idle = sparse = len(order)

    blocks = [no_lists(idle)]
    for block in _blocks_of_like_length(cells, idle, sparse, tuning.block_cells):
        rows = _gather_rows(table, members, order[block], cells[block])
        blocks.append(rank_by_sorting(rows, causes.take(order[block]), neighbours))
    if sparse < len(order):
        blocks += _dense_lists(table, members, order[sparse:], causes, neighbours, tuning)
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
    # A shorter row borrows one more member, whose cells lie past the table and clip to the blank.
    shorter = slice(cells.searchsorted(cells[-1]))
    sizes[shorter] += 1
    places = spans(starts, sizes)
    first_cell = members.first_cell.take(places, mode="clip").astype(np.int64)
    cell_count = members.cell_count.take(places, mode="clip").astype(np.int64)
    borrowed = np.cumsum(sizes[shorter]) - 1
    first_cell[borrowed] = len(table)
    cell_count[borrowed] = cells[-1] - cells[shorter]
    return table.take(spans(first_cell, cell_count), axis=0, mode="clip").reshape(len(chosen), -1)


def _dense_lists(
    table: Array,
    members: Members,
    dense: Array,
    causes: Array,
    neighbours: Neighbours,
    tuning: Tuning,
) -> Iterator[Lists]:
    bands = band_starts(neighbours)
    crowd = find_crowd(
        table,
        members.first_cell,
        members.cell_count,
        neighbours,
        tuning.popular,
        tuning.crowd_reuse,
    )
    # A band's bounds take as much memory as 16 counters.
    at_once = tuning.block_counters // max(neighbours.width, 16 * len(bands)) + 1
    for begin in range(0, len(dense), at_once):
        chosen = dense[begin : begin + at_once]
        starts, stops = members.offsets.take(chosen), members.offsets.take(chosen + 1)
        # No count exceeds the cause's size. A blank's may, but is not used.
        dtype = np.uint16 if (stops - starts).max() < 0xFFFF else np.int32
        counters = np.empty((len(chosen), neighbours.width), dtype)
        for row, own in zip(counters, map(slice, starts, stops), strict=True):
            row.fill(0)  # Only now, so that the row is in the cache.
            others = members.first_cell[own], members.cell_count[own]
            if crowd and others[1].sum() > tuning.crowd_cells:
                others = _count_crowd(row, crowd, *others, tuning)
            _count_into(row, table, *others, tuning)
        yield rank_counters(counters, causes.take(chosen), neighbours, bands)


def _count_crowd(
    counters: Array, crowd: Crowd, first_cell: Array, cell_count: Array, tuning: Tuning
) -> tuple[Array, Array]:
    """Count the members who are in the crowd, and return the others."""
    rows = crowd.row_by_start.take(first_cell // crowd.least_cells)
    rows *= cell_count >= crowd.least_cells
    others, rows = np.flatnonzero(rows == 0), rows.take(np.flatnonzero(rows))
    crowd.count_popular(counters, rows)
    rare = crowd.rare_first_cell.take(rows), crowd.rare_cell_count.take(rows)
    _count_into(counters, crowd.rare_table, *rare, tuning)
    return first_cell.take(others), cell_count.take(others)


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
