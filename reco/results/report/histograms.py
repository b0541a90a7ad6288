"""Histograms of scores and of list lengths, with bins that suit the values."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from reco.types import Array

_BINS = 40
_LOGARITHMIC_RATIO = 200
# At each end, one score in so many may be an outlier. Among very few scores, none is.
_ONE_IN, _FEWEST_SCORES = 1000, 10


@dataclass(frozen=True)
class Histogram:
    edges: Array
    counts: Array
    logarithmic: bool = False
    outliers: tuple[float, ...] = ()
    """Values far outside the edges, ascending. The first and last bins count them too."""


def score_histogram(blocks: Callable[[], Iterable[Array]], total: int) -> Histogram:
    """`blocks` gives all `total` scores, and is called twice.

    The axis leaves out an end's few scores if they would more than double its length.
    """
    spared = math.ceil(total / _ONE_IN) if total >= _FEWEST_SCORES else 0
    ends, whole = np.zeros(0 if total else 1), True
    for scores in blocks():
        ends = _both_ends(np.concatenate([ends, scores]), spared + 1)
        whole &= bool((scores == np.floor(scores)).all())

    low, high = ends[spared], ends[-1 - spared]
    scaled = np.log(ends) if ends[0] > 0 and _is_logarithmic(low, high) else ends
    if length := scaled[-1 - spared] - scaled[spared]:
        near = (scaled >= scaled[spared] - length) & (scaled <= scaled[-1 - spared] + length)
    else:
        near = np.ones(len(ends), bool)
    low, high = ends[near][[0, -1]]
    logarithmic = _is_logarithmic(low, high)
    edges = _edges(low, high, whole, logarithmic)
    counts = np.zeros(len(edges) - 1, np.int64)
    for scores in blocks():
        counts += np.histogram(scores.clip(low, high), edges)[0]
    return Histogram(edges, counts, logarithmic, tuple(ends[~near].tolist()))


def length_histogram(lists_by_length: Mapping[int, int]) -> Histogram:
    edges = _edges(1, max(lists_by_length, default=1), whole=True, logarithmic=False)
    counts = np.histogram(list(lists_by_length), edges, weights=list(lists_by_length.values()))[0]
    return Histogram(edges, counts.astype(np.int64))


def _both_ends(values: Array, count: int) -> Array:
    """The `count` lowest and the `count` highest values, ascending."""
    if len(values) > 2 * count:
        values = np.partition(values, [count - 1, -count])
        values = np.concatenate([values[:count], values[-count:]])
    return np.sort(values)


def _is_logarithmic(low: float, high: float) -> bool:
    return bool(low > 0 and high > _LOGARITHMIC_RATIO * low)


def _edges(low: float, high: float, whole: bool, logarithmic: bool) -> Array:
    """Whole numbers get edges halfway between them, so that no bin is empty by its position."""
    if logarithmic:
        edges = np.geomspace(low, high, _BINS + 1)
        return np.unique(np.append(np.rint(edges), high + 1)) - 0.5 if whole else edges
    if whole and high - low < 2**52 and abs(high) < 2**52:
        width = math.ceil((high - low + 1) / _BINS)
        return low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1)
    margin = 0 if high - low > 1e-9 * abs(high) else 0.05 * abs(high)
    return np.linspace(low - margin, high + margin, _BINS + 1)
