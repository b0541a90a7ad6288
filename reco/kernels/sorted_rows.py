"""Small causes: sort the members' causes together, and each run's length is one intersection."""

import numpy as np

from reco.kernels.measures import MEASURES
from reco.kernels.neighbours import Lists, Neighbours
from reco.kernels.ragged import Array, run_starts


def rank_by_sorting(rows: Array, causes: Array, neighbours: Neighbours) -> Lists:
    """The lists of `causes`. Row i of the 2-D `rows` holds every number gathered for cause i."""
    rows.sort(axis=1)
    flat = rows.ravel()
    starts = run_starts(flat).reshape(rows.shape)
    starts[:, 0] = True
    ends = np.roll(starts, -1)

    # A run of one both starts and ends. Past the leading columns it is no candidate.
    lone = starts & ends
    lone[:, : _leading_columns(starts, neighbours)] = False
    first = np.flatnonzero(starts ^ lone)
    common = np.flatnonzero(ends ^ lone)
    common -= first
    common += 1
    offsets = first.searchsorted(np.arange(len(rows) + 1) * rows.shape[1])
    return neighbours.rank(causes, offsets, flat.take(first), common)


def _leading_columns(starts: Array, neighbours: Neighbours) -> int:
    """How many columns hold every row's first `top` + 1 runs.

    A later run of one loses to each of those, by the numbering and because a longer run never
    scores less. One of them may be the cause itself. If any of them fails a filter, so does it.
    """
    rules, width = neighbours.rules, starts.shape[1]
    if rules.min_common > 1:
        return 0
    if MEASURES[rules.scorer.measure].at_equal_common == "either":
        return width
    columns = rules.top + rules.top // 8 + 1
    while columns < width and np.count_nonzero(starts[:, :columns], axis=1).min() <= rules.top:
        columns += columns // 2 + 1
    return min(columns, width)
