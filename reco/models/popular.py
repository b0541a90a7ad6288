"""The most popular items as a model, and topping another model's short lists up with them."""

from dataclasses import dataclass, replace

import numpy as np

from reco.kernels.by_row import first_of, joined, places_of, united
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import (
    offsets_of,
    spans,
)
from reco.models.protocol import Histories, Model, Reasons
from reco.types import Array


@dataclass(frozen=True)
class Popular:
    """Every user gets the items with the highest `scores` above 0, less those they have seen."""

    scores: Array
    """One for each item, as `matrix.popularity` gives them."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        seen, scores = histories.seen, self.scores if boosts is None else self.scores * boosts
        top = min(top, len(scores))
        leading = _leading(scores, top + int(seen.lengths.max(initial=0)))
        lengths = np.minimum(top + seen.lengths, len(leading))
        items = leading.take(spans(np.zeros_like(lengths), lengths))
        offered = TopN(lengths, items, scores.take(items), np.full(len(items), -1))
        return first_of(offered.where(places_of(offered, seen) < 0), top)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return {}


def _leading(scores: Array, count: int) -> Array:
    """The first `count` items with a score above 0, by score descending and then by index."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else 0
    items = np.flatnonzero((scores >= least) & (scores > 0))
    return items.take(np.argsort(-scores.take(items), kind="stable")[:count])


def best_of_groups(scores: Array, groups: Csr, wanted: slice, top: int) -> TopN:
    """A list for each of the `wanted` groups: its `top` items, by score and then by index.

    `scores` has a value for each item, and `groups` a row with the item's groups.
    """
    entries = np.flatnonzero((groups.columns >= wanted.start) & (groups.columns < wanted.stop))
    items = groups.offsets.searchsorted(entries, "right") - 1
    rows = groups.columns.take(entries) - wanted.start
    items = items.take(np.lexsort((-scores.take(items), rows)))
    lengths = np.bincount(rows, minlength=wanted.stop - wanted.start)
    return first_of(TopN(lengths, items, scores.take(items), np.full(len(items), -1)), top)


@dataclass(frozen=True)
class Filled:
    """`--fill`: a model whose short lists go on with popular items, which have no `because`.

    Their score is the share of users who have them, minus 1, and so below every sum. After a
    negative score, as vectors can give, it is lowered by that too. Scores never rise with rank.
    """

    model: Model
    shares: Popular

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        lists = self.model.best(histories, top, boosts)
        more = _further(self.shares, histories, lists, top, boosts)
        lowest = np.zeros(len(histories))
        np.minimum.at(lowest, lists.row_of_each(), lists.scores)
        shares = more.scores if boosts is None else more.scores / max(boosts.max(), 1)
        return joined(lists, replace(more, scores=shares - 1 + lowest.repeat(more.lengths)))

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return self.model.reasons(histories, lists)


def _further(
    model: Model, histories: Histories, lists: TopN, top: int, boosts: Array | None
) -> TopN:
    """The model's best items that are not in `lists`: as many as each list is short of `top`."""
    lengths = np.zeros_like(lists.lengths)
    if not len(short := np.flatnonzero(lists.lengths < top)):
        return TopN.empty(len(lengths))
    histories, lists = histories.take(short), lists.take(short)
    listed = Csr(offsets_of(lists.lengths), lists.columns)
    more = model.best(replace(histories, seen=united(histories.seen, listed)), top, boosts)
    more = first_of(more, top - lists.lengths)
    lengths[short] = more.lengths
    return replace(more, lengths=lengths)
