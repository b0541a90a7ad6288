"""The fitted model: signals propose candidates, and boosted trees rank them. See docs/fit.md."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from reco.kernels.by_row import best_of, joined, places_of, united
from reco.kernels.matrices import CELL, Csr, TopN
from reco.kernels.ragged import offsets_of, slices_within, sum_by_row
from reco.models.popular import Popular
from reco.models.protocol import Histories, Reasons
from reco.models.ranker import Ranker
from reco.models.signals import AGAIN, MERGED, MOST_CANDIDATES, POPULAR, WEIGHINGS, Signals, Weighed
from reco.storage import keys
from reco.storage.buffers import from_numpy, from_texts
from reco.types import Array, Mask

_TERMS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Blend:
    """Ranks every item: the candidates by the ranker, and then the others by what sells now.

    Rules and `seen` only filter or scale that one ranking. A payload is a reason, below its item.
    """

    signals: Signals
    ranker: Ranker
    item_ids: pa.Array
    repeats: bool
    """Whether a user's own items are candidates."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        top = min(top, self.signals.items)
        blocks = (histories.take(users) for users in blocks_of(self.signals, histories))
        return TopN.concatenate([self._best(block, top, boosts) for block in blocks])

    def _best(self, histories: Histories, top: int, boosts: Array | None) -> TopN:
        signals, weighed = self.signals, self.signals.weigh(histories)
        found = signals.candidates(weighed, self.repeats)
        terms = signals.terms(weighed, found)
        features = signals.features(weighed, found, terms)
        scores = self.ranker.scores(features)
        # The ranker has hardly seen a history of only unsold items. Their lists are all there is.
        is_sold = signals.popularity["ever"].take(weighed.items.columns) > 0
        is_new = (sum_by_row(is_sold, weighed.items.offsets) == 0).repeat(found.lengths)
        scores[is_new] = features[is_new, signals.feature_names.index((MERGED, WEIGHINGS[0]))]
        lists = TopN(found.lengths, found.columns, scores, np.arange(len(scores)))
        lists = lists.where(scores > 0)
        scored = Csr(offsets_of(lists.lengths), lists.columns)
        ceilings = np.ones(len(histories))
        np.minimum.at(ceilings, lists.row_of_each(), lists.scores / 2)

        seen = histories.seen
        kept = places_of(lists, seen) < 0
        if boosts is not None:
            lists = replace(lists, scores=lists.scores * boosts.take(lists.columns))
        lists = best_of(lists.where(kept & (lists.scores > 0)), top)
        lists = replace(lists, payload=self._why(lists, weighed, features, terms, is_new))

        cuts = np.append(0, lists.scores).take(lists.lengths.cumsum()) * (lists.lengths == top)
        short = np.flatnonzero(cuts <= ceilings * (1 if boosts is None else boosts.max()))
        if not len(short):
            return lists
        others = replace(histories, seen=united(seen, scored)).take(short)
        more = Popular(signals.sells_now).best(others, top, boosts)
        lengths = np.zeros_like(lists.lengths)
        lengths[short] = more.lengths
        more = replace(more, lengths=lengths, scores=more.scores * ceilings.repeat(lengths))
        return best_of(joined(lists, more), top)

    @property
    def _reasons(self) -> list[str]:
        return [*self.signals.names, AGAIN, POPULAR]

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        because, reasons = np.divmod(lists.payload.astype(np.int64), len(self._reasons))
        reasons[lists.payload < 0] = self._reasons.index(POPULAR)
        return {
            "because": keys.take_or_null(self.item_ids, np.maximum(because - 1, -1)),
            "reason": from_texts(self._reasons).take(from_numpy(reasons)),
        }

    def _why(
        self, lists: TopN, weighed: Weighed, features: Array, terms: tuple[Array, ...], is_new: Mask
    ) -> Array:
        """The signal that raised each entry most, and the user's item that gave most of that.

        The payload of `lists` is each entry's position among the candidates.
        """
        signals, names, count = self.signals, self._reasons, len(self.signals.names)
        listed = np.full(len(features), -1)
        listed[lists.payload] = np.arange(len(lists.payload))
        features = features.take(lists.payload, axis=0)
        slots = np.arange(len(features))[:, None] * (len(names) + 2) + signals.signal_of_feature
        moved, amounts = (
            np.bincount(slots.ravel(), each.ravel()).astype(np.float64).reshape(-1, len(names) + 2)
            for each in (self.ranker.contributions(features), features)
        )
        # The merged list has no say of its own: its signals share what it moved.
        parts = features[:, :count]
        moved[:, :count] += parts * (moved[:, -2] / np.maximum(parts.sum(axis=1), 1e-30))[:, None]
        is_new = is_new.take(lists.payload)
        moved[is_new, :count], moved[is_new, count:] = parts[is_new], -1
        amounts[:, names.index(POPULAR)] += 1e-30
        reasons = np.where(amounts > 0, moved, -np.inf)[:, : len(names)].argmax(axis=1)

        places, kinds, entries, scores = terms
        places = listed.take(places)
        own = np.flatnonzero(kinds == np.append(reasons, -1).take(places))
        entries, weights = entries.take(own), weighed.weights.mean(axis=0)
        items = weighed.items.columns.take(entries)
        gave = scores.take(own) * weights.take(entries) / signals.totals[items, kinds.take(own)]
        order = np.argsort(-gave, kind="stable")
        given, strongest = np.unique(places.take(own.take(order)), return_index=True)
        because = np.where(reasons == names.index(AGAIN), lists.columns.astype(np.int64), -1)
        because[given] = items.take(order.take(strongest))
        payload: Array = (because + 1) * len(names) + reasons
        return payload


def blocks_of(signals: Signals, histories: Histories) -> Iterator[Array]:
    """Consecutive users whose features take some tens of megabytes to work out."""
    items = histories.items
    cells = offsets_of(signals.merged.pointers.cell_count.take(items.columns)).take(items.offsets)
    costs = np.diff(cells) * 4 * CELL + 4 * MOST_CANDIDATES
    return (np.arange(users.start, users.stop) for users in slices_within(costs, _TERMS_AT_ONCE))
