"""Large causes: count into one counter per neighbour, and score only the counters that can win."""

import numpy as np

from reco.kernels.neighbours import Lists, Neighbours
from reco.kernels.ragged import run_starts
from reco.types import Array


def band_starts(neighbours: Neighbours) -> Array:
    """Cut the numbers into bands of similar size: narrow at the end, where sizes grow fastest.

    The first few stand alone, so that a row of equal counts is settled by them.
    """
    count = len(neighbours)
    bands = min(neighbours.rules.top + 64, count)
    evenly = np.linspace(0, count, bands, endpoint=False)
    from_the_end = count - np.geomspace(1, count, bands)
    starts: Array = np.sort(
        np.concatenate([np.arange(bands), evenly, from_the_end]).astype(np.intp)
    )
    return starts[run_starts(starts)]


def rank_counters(counters: Array, causes: Array, neighbours: Neighbours, bands: Array) -> Lists:
    """The lists of `causes`. `counters` is (causes, neighbours.width), and is changed."""
    counters[np.arange(len(causes)), neighbours.numbers.take(causes)] = 0
    counters[:, len(neighbours) :] = 0
    highest = np.maximum.reduceat(counters, bands, axis=1).astype(np.float64)
    needed = np.maximum(
        _needed_to_reach_cut(highest, causes, neighbours, bands), neighbours.rules.min_common
    )
    top = neighbours.rules.top
    if neighbours.rules.scorer.pruning.at_equal_common != "either":
        # As with runs of one: a later number needs more than the least of the first `top`.
        least = highest[:, :top].min(axis=1, keepdims=True)
        np.maximum(needed[:, top:], least + 1, out=needed[:, top:])
    needed = np.minimum(needed, highest + 1).astype(counters.dtype)
    widths = np.diff(bands, append=neighbours.width)
    places = np.flatnonzero(counters >= np.repeat(needed, widths, axis=1))
    row_starts = np.arange(len(causes) + 1) * neighbours.width
    offsets = places.searchsorted(row_starts)
    numbers = places - np.repeat(row_starts[:-1], np.diff(offsets))
    return neighbours.rank(causes, offsets, numbers, counters.ravel().take(places))


def _needed_to_reach_cut(
    highest: Array, causes: Array, neighbours: Neighbours, bands: Array
) -> Array:
    """Per cause and band, a count below which no neighbour in the band makes the list.

    A band's highest count scores at least `surely` and at most `at_most`, so the list's cut is at
    least the N-th highest `surely`. By the second fact in `measures`, a count that is some share
    of the highest scores at most that share of `at_most`.
    """
    rules, sizes = neighbours.rules, neighbours.size_by_number
    if not rules.scorer.pruning.bands or rules.scorer.alpha > 1 or rules.scorer.beta > 1:
        return np.zeros_like(highest)
    size = neighbours.sizes.take(causes).astype(np.float64)[:, None]
    largest = sizes.take(np.append(bands[1:], len(sizes)) - 1)
    at_most = rules.scorer.score(highest, size, sizes.take(bands))
    surely = np.where(highest >= rules.min_common, rules.scorer.score(highest, size, largest), 0)

    cut = np.full((len(causes), 1), rules.floor)
    if len(bands) >= rules.top:
        surely.sort(axis=1)
        cut = np.maximum(cut, surely[:, -rules.top, None])
    cut *= 1 - 1e-6  # Far more than rounding can move a score.
    share = np.divide(cut, at_most, out=np.zeros_like(at_most), where=at_most > 0)
    needed: Array = np.ceil(highest * np.minimum(share, 2))
    return needed
