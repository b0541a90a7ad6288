"""Exact figures about all the lists, gathered one part at a time."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from reco.results.lists import keys_of
from reco.results.names import NamedLists
from reco.results.report.histograms import Histogram, length_histogram, score_histogram
from reco.results.report.tally import Tally
from reco.storage import ids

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
