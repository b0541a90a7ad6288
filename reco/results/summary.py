"""Exact figures about all the lists, gathered one part at a time."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reco.results.lists import Lists, keys_of
from reco.results.tally import Tally
from reco.results.text import labels
from reco.storage import ids

_BINS = 40
_LEADERS = 10


@dataclass(frozen=True)
class Histogram:
    edges: NDArray[np.float64]
    counts: NDArray[np.int64]
    logarithmic: bool


@dataclass(frozen=True)
class Leader:
    id: str
    label: str
    lists: int


@dataclass(frozen=True)
class Summary:
    scores: Histogram
    lengths: Histogram
    full_lists: int
    listed: int
    """How many distinct ids appear in some list."""
    leaders: list[Leader]
    """The ids that appear in most lists."""
    top_percent_share: float
    """The share of all rows that the most-listed 1% of the listed ids take."""


def summarise(lists: Lists) -> Summary:
    """Memory: one part, and a count for each distinct listed id."""
    listed_type = lists.listed_type
    appearances = Tally(ids.key_type(listed_type))
    lengths: Counter[int] = Counter()
    extremes: list[float] = []
    whole_scores = True
    for table in lists.folder.tables([lists.manifest.neighbour_column, "rank", "score"]):
        if not len(table):
            continue
        appearances.add(keys_of(table.column(0)))
        starts = np.flatnonzero(table["rank"].to_numpy() == 1)
        lengths.update(np.diff(starts, append=len(table)).tolist())
        scores = table["score"].to_numpy()
        extremes += [scores.min(), scores.max()]
        whole_scores &= bool((scores == np.floor(scores)).all())

    keys, counts = appearances.ranking()
    leading = ids.from_keys(keys[:_LEADERS], listed_type)
    leaders = zip(ids.to_text(leading).to_pylist(), labels(lists, leading), counts, strict=False)
    return Summary(
        scores=_score_histogram(lists, extremes, whole_scores),
        lengths=_length_histogram(lengths),
        full_lists=lengths[lists.full_length],
        listed=len(keys),
        leaders=[Leader(id, label, int(count)) for id, label, count in leaders],
        top_percent_share=float(counts[: -(-len(counts) // 100)].sum() / max(lists.rows, 1)),
    )


def _score_histogram(lists: Lists, extremes: list[float], whole: bool) -> Histogram:
    low, high = min(extremes, default=0.0), max(extremes, default=0.0)
    logarithmic = bool(low > 0 and high > 200 * low)
    edges = _edges(low, high, whole, logarithmic)
    counts = np.zeros(len(edges) - 1, np.int64)
    for table in lists.folder.tables(["score"]):
        counts += np.histogram(table["score"].to_numpy(), edges)[0]
    return Histogram(edges, counts, logarithmic)


def _length_histogram(lengths: Counter[int]) -> Histogram:
    edges = _edges(1, max(lengths, default=1), whole=True, logarithmic=False)
    counts = np.histogram(list(lengths), edges, weights=list(lengths.values()))[0]
    return Histogram(edges, counts.astype(np.int64), logarithmic=False)


def _edges(low: float, high: float, whole: bool, logarithmic: bool) -> Any:
    """Whole numbers get edges halfway between them, so that no bin is empty by its position."""
    if logarithmic:
        edges = np.geomspace(low, high, _BINS + 1)
        return np.unique(np.append(np.rint(edges), high + 1)) - 0.5 if whole else edges
    if whole and high - low < 2**52 and abs(high) < 2**52:
        width = np.ceil((high - low + 1) / _BINS)
        return low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    margin = 0 if high - low > 1e-9 * abs(high) else 0.05 * abs(high)
    return np.linspace(low - margin, high + margin, _BINS + 1)
