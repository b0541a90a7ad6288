"""Small causes: sort the members' causes together, and each run's length is one intersection."""

import numpy as np

from reco.kernels.neighbours import Lists, Neighbours
from reco.types import Array

_EIGHT_FLAGS = np.ones(8, bool).view(np.uint64)[0]


def rank_by_sorting(rows: Array, causes: Array, neighbours: Neighbours) -> Lists:
    """The lists of `causes`. Row i of the 2-D `rows` holds every number gathered for cause i.

    Rows are whole cells, so their flags can be read eight to a word.
    """
    rows = rows.astype(np.uint32, copy=False)  # Most processors sort 16 bits one key at a time.
    rows.sort(axis=1)
    flat, width = rows.ravel(), rows.shape[1]
    boundaries = np.ones(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=boundaries[1:-1])
    boundaries[::width] = True
    starts, ends = boundaries[:-1], boundaries[1:]

    # A run of one both starts and ends. Past the leading runs it is no candidate.
    wanted = ~(starts & ends)
    _want_leading_runs(wanted.reshape(rows.shape), starts.reshape(rows.shape), neighbours)
    wanted &= flat < len(neighbours)
    first, common = _places_of_both(starts, wanted), _places_of_both(ends, wanted)
    common -= first
    common += 1
    if neighbours.rules.min_common > 2:
        enough = np.flatnonzero(common >= neighbours.rules.min_common)
        first, common = first.take(enough), common.take(enough)
    offsets = first.searchsorted(np.arange(len(rows) + 1) * width)
    return neighbours.rank(causes, offsets, flat.take(first, mode="wrap"), common)


def _places_of_both(flags: Array, others: Array) -> Array:
    """NumPy finds flags without branching only if over a tenth are set, so a ninth more are."""
    both = np.ones(len(flags) + len(flags) // 9 + 1, bool)
    np.logical_and(flags, others, out=both[: len(flags)])
    return np.flatnonzero(both)[: len(flags) - len(both)]


def _want_leading_runs(wanted: Array, starts: Array, neighbours: Neighbours) -> None:
    """Flag the columns that hold each row's first `top` + 1 runs, eight columns at a time.

    A later run of one loses to each of those, by the numbering and because a longer run never
    scores less. One of them may be the cause itself. If any of them fails a filter, so does it.
    """
    rules = neighbours.rules
    if rules.min_common > 1:
        return
    if rules.scorer.pruning.at_equal_common == "either":
        wanted.fill(True)
        return
    wanted, starts = wanted.view(np.uint64), starts.view(np.uint64)
    begin, runs = 0, np.zeros((len(starts), 1), np.int64)
    while begin < starts.shape[1] and runs.min() <= rules.top:
        words = slice(begin, 3 * begin + rules.top // 4 + 1)
        begun = np.bitwise_count(starts[:, words])
        runs = runs + np.cumsum(begun, axis=1, dtype=np.int64)
        wanted[:, words] |= (runs - begun <= rules.top) * _EIGHT_FLAGS
        begin, runs = words.stop, runs[:, -1:]
