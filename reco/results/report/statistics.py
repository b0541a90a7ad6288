"""Exact figures and histograms of all the lists, gathered one part at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.results.lists import keys_of
from reco.results.names import NamedLists
from reco.storage import ids
from reco.types import Array, Keys

_LEAST_BYTES_TO_MERGE = 16 << 20


class Tally:
    """Memory follows the number of distinct keys, not the length of the stream."""

    def __init__(self, key_type: pa.DataType) -> None:
        self._tables = [pa.table({"key": pa.array([], key_type), "count": pa.array([], "int64")})]

    def add(self, keys: Keys) -> None:
        self._tables.append(pa.table(pc.value_counts(keys).flatten(), names=["key", "count"]))
        merged, *waiting = (table.nbytes for table in self._tables)
        if sum(waiting) > merged + _LEAST_BYTES_TO_MERGE:
            self._tables = [self._merged()]

    def ranking(self) -> tuple[Keys, Array]:
        """The keys and their counts: most frequent first, then in key order."""
        table = self._merged().sort_by([("count", "descending"), ("key", "ascending")])
        return table["key"].combine_chunks(), table["count"].to_numpy()

    def _merged(self) -> pa.Table:
        groups = pa.concat_tables(self._tables).group_by("key", use_threads=False)
        return groups.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})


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


_LEADERS = 10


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


def summarise(lists: NamedLists) -> Summary:
    """Memory: one part, and a count for each distinct listed id."""
    appearances = Tally(ids.key_type(lists.listed_type))
    lengths: Counter[int] = Counter()
    for table in lists.folder.tables([lists.manifest.neighbour_column, "rank"]):
        appearances.add(keys_of(table.column(0)))
        starts = np.flatnonzero(table["rank"].to_numpy() == 1)
        lengths.update(np.diff(starts, append=len(table)).tolist())

    keys, counts = appearances.ranking()
    leading = ids.from_keys(keys[:_LEADERS], lists.listed_type)
    leaders = zip(ids.spelled(leading), lists.labels(leading), counts, strict=False)
    return Summary(
        scores=score_histogram(
            lambda: (table["score"].to_numpy() for table in lists.folder.tables(["score"])),
            lists.rows,
        ),
        lengths=length_histogram(lengths),
        full_lists=lengths[lists.full_length],
        listed=len(keys),
        leaders=[Leader(id, label, int(count)) for id, label, count in leaders],
        top_percent_share=float(counts[: -(-len(counts) // 100)].sum() / max(lists.rows, 1)),
    )
