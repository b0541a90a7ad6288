"""Small causes: sort the members' causes together, and each run's length is one intersection."""

import numpy as np

from reco.kernels.measures import MEASURES
from reco.kernels.neighbours import Lists, Neighbours
from reco.kernels.ragged import Array


def rank_by_sorting(rows: Array, causes: Array, neighbours: Neighbours) -> Lists:
    """The lists of `causes`. Row i of the 2-D `rows` holds every number gathered for cause i."""
    rows = rows.astype(np.uint32, copy=False)  # Most processors sort 16 bits one key at a time.
    rows.sort(axis=1)
    flat, width = rows.ravel(), rows.shape[1]
    boundaries = np.ones(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=boundaries[1:-1])
    boundaries[::width] = True
    starts, ends = boundaries[:-1], boundaries[1:]

    # A run of one both starts and ends. Past the leading columns it is no candidate.
    wanted = ~(starts & ends)
    wanted.reshape(rows.shape)[:, : _leading_columns(starts.reshape(rows.shape), neighbours)] = True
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


def _leading_columns(starts: Array, neighbours: Neighbours) -> int:
    """How many columns hold every row's first `top` + 1 runs.

    A later run of one loses to each of those, by the numbering and because a longer run never
    scores less. One of them may be the cause itself. If any of them fails a filter, so does it.
    """
    rules, width = neighbours.rules, int(starts.shape[1])
    if rules.min_common > 1:
        return 0
    if MEASURES[rules.scorer.measure].at_equal_common == "either":
        return width
    columns, runs = 0, np.zeros(len(starts), np.int64)
    while columns < width and (missing := rules.top + 1 - int(runs.min())) > 0:
        step = missing + columns // 4 + 8
        runs += starts[:, columns : columns + step].view(np.uint8).sum(axis=1, dtype=np.uint32)
        columns += step
    return columns
