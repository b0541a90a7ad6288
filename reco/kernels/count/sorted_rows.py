"""Small items: sort the users' items together, and each run's length is one intersection."""

from collections.abc import Iterator

import numpy as np

from reco.kernels.count.neighbours import Neighbours, Selection
from reco.kernels.matrices import CELL, QueryRows, TopN
from reco.kernels.ragged import spans
from reco.types import Array, Mask

_EIGHT_FLAGS = np.ones(8, bool).view(np.uint64)[0]
_LAST_BLANK = np.uint32(0xFFFF_FFFF)


def blocks_of_like_length(cells: Array, limit: int) -> Iterator[slice]:
    """Slices of ascending `cells` that each fill about `limit` cells with little padding."""
    begin = 0
    while begin < len(cells):
        shortest = int(cells[begin])
        longest = shortest + shortest // 4 + 2
        stop = min(int(cells.searchsorted(longest, "right")), begin + limit // longest + 1)
        yield slice(begin, stop)
        begin = stop


def gather_rows(table: Array, queries: QueryRows, rows: Array, cells: Array) -> Array:
    """The numbers that each of `rows` meets, as (len(rows), cells[-1] × CELL), padded with blanks.

    `cells` says how many cells each of them fills, and ascends.
    """
    starts = queries.offsets.take(rows)
    sizes = queries.offsets.take(rows + 1) - starts
    # A shorter row gets one more entry, whose cells lie past the table and so clip to the blank.
    shorter = slice(cells.searchsorted(cells[-1]))
    sizes[shorter] += 1
    entries = spans(starts, sizes)
    first_cell = queries.first_cell.take(entries, mode="clip").astype(np.int64, copy=False)
    cell_count = queries.cell_count.take(entries, mode="clip").astype(np.int64, copy=False)
    padding = np.cumsum(sizes[shorter]) - 1
    first_cell[padding] = len(table)
    cell_count[padding] = cells[-1] - cells[shorter]
    return table.take(spans(first_cell, cell_count), axis=0, mode="clip").reshape(len(rows), -1)


def rank_by_sorting(rows: Array, items: Array, selection: Selection) -> TopN:
    """The lists of `items`, from their `gather_rows`, which may be changed."""
    neighbours = selection.neighbours
    rows = rows.astype(np.uint32, copy=False)  # Most processors sort 16 bits one key at a time.
    if neighbours.rules:
        rows = _sort_allowed(rows, items, neighbours)
    else:
        rows.sort(axis=1)
    flat, width = rows.ravel(), rows.shape[1]
    boundaries = np.ones(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=boundaries[1:-1])
    boundaries[::width] = True
    starts, ends = boundaries[:-1], boundaries[1:]

    # A run of one both starts and ends. Past the leading runs it is no candidate.
    wanted = ~(starts & ends)
    _want_leading_runs(wanted.reshape(rows.shape), starts.reshape(rows.shape), selection)
    wanted &= flat < len(neighbours)
    first, common = _where_both(starts, wanted), _where_both(ends, wanted)
    common -= first
    common += 1
    if selection.min_common > 2:
        enough = np.flatnonzero(common >= selection.min_common)
        first, common = first.take(enough), common.take(enough)
    offsets = first.searchsorted(np.arange(len(rows) + 1) * width)
    return selection.rank(items, offsets, flat.take(first, mode="wrap"), common)


def _sort_allowed(rows: Array, items: Array, neighbours: Neighbours) -> Array:
    """Blank out what the group rules forbid, sort, and drop the columns that hold only blanks."""
    numbers, allowed = rows.astype(np.intp), np.ones(rows.shape, bool)
    for rule in neighbours.rules:
        allowed &= rule.allows(items[:, None], rule.by_number.take(numbers, mode="wrap"))
    rows |= ~allowed * _LAST_BLANK  # Assigning through the mask would mispredict its branches.
    rows.sort(axis=1)
    filled = int(np.count_nonzero(rows.min(axis=0) < len(neighbours)))
    return np.ascontiguousarray(rows[:, : (filled // CELL + 1) * CELL])


def _where_both(flags: Mask, others: Mask) -> Array:
    """`flatnonzero` is branch-free only above 10% density, so pad with True and trim the result."""
    both = np.ones(len(flags) + len(flags) // 9 + 1, bool)
    np.logical_and(flags, others, out=both[: len(flags)])
    return np.flatnonzero(both)[: len(flags) - len(both)]


def _want_leading_runs(wanted: Array, starts: Array, selection: Selection) -> None:
    """Set `wanted` in the columns of each row's first `top` + 1 runs, eight columns at a time.

    A later run of one loses to each of those, by the numbering and because a longer run never
    scores less. One of them may be the item itself. If any of them fails a filter, so does it.
    """
    if selection.min_common > 1:
        return
    if selection.pruning.at_equal_common == "either":
        wanted.fill(True)
        return
    wanted, starts, top = wanted.view(np.uint64), starts.view(np.uint64), selection.top
    begin, runs = 0, np.zeros((len(starts), 1), np.int64)
    while begin < starts.shape[1] and runs.min() <= top:
        words = slice(begin, 3 * begin + top // 4 + 1)
        begun = np.bitwise_count(starts[:, words])
        runs = runs + np.cumsum(begun, axis=1, dtype=np.int64)
        wanted[:, words] |= (runs - begun <= top) * _EIGHT_FLAGS
        begin, runs = words.stop, runs[:, -1:]
