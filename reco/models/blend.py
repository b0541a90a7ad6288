"""The fitted model: signals propose candidates, and boosted trees rank them. See docs/fit.md."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from reco.kernels.matrices import CELL, Csr, TopN
from reco.kernels.ragged import offsets_of, pairs, places_in, slices_within
from reco.models.popular import Popular, best_of, joined, united
from reco.models.protocol import Histories, Reasons
from reco.models.ranker import Ranker
from reco.models.signals import AGAIN, MERGED, MOST_CANDIDATES, POPULAR, Signals
from reco.storage import keys
from reco.storage.buffers import from_numpy, from_texts
from reco.types import Array

_TERMS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Blend:
    """Ranks every item: the candidates by the ranker, and then the others by what sells now.

    Rules and `seen` only filter or scale that one ranking. The payload is 0 for a candidate.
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
        scores = self.ranker.scores(signals.features(weighed, found, signals.terms(weighed, found)))
        lists = TopN(found.lengths, found.columns, scores, np.zeros(len(scores), np.int8))
        lists = lists.where(scores > 0)
        scored = Csr(offsets_of(lists.lengths), lists.columns)
        ceilings = np.ones(len(histories))
        np.minimum.at(ceilings, lists.row_of_each(), lists.scores / 2)

        seen = histories.seen
        kept = places_in(pairs(seen.lengths, seen.columns), pairs(lists.lengths, lists.columns)) < 0
        if boosts is not None:
            lists = replace(lists, scores=lists.scores * boosts.take(lists.columns))
        lists = best_of(lists.where(kept & (lists.scores > 0)), top)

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

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        names = [*self.signals.names, AGAIN, POPULAR]
        blocks = blocks_of(self.signals, histories)
        found = [self._reasons(histories.take(rows), lists.take(rows), names) for rows in blocks]
        because, reasons = np.concatenate([np.empty((2, 0), np.int64), *found], axis=1)
        return {
            "because": keys.take_or_null(self.item_ids, because),
            "reason": from_texts(names).take(from_numpy(reasons)),
        }

    def _reasons(self, histories: Histories, lists: TopN, names: list[str]) -> Array:
        """For each entry: the signal that raised it most, and the item that gave most of that."""
        signals, weighed = self.signals, self.signals.weigh(histories)
        listed = Csr(offsets_of(lists.lengths), lists.columns)
        places, kinds, entries, scores = terms = signals.terms(weighed, listed)
        features = signals.features(weighed, listed, terms)
        belongs = np.array([signal for signal, _ in signals.feature_names])[:, None] == names
        contributions = self.ranker.contributions(features).astype(np.float64)
        moved = np.column_stack([contributions[:, own].sum(axis=1) for own in belongs.T])
        # The merged list has no say of its own: its signals share what it moved.
        amounts = np.column_stack([features[:, own].sum(axis=1) for own in belongs.T])
        parts = features[:, : len(signals.names)]
        merged = contributions[:, [s == MERGED for s, _ in signals.feature_names]].sum(axis=1)
        moved[:, : parts.shape[1]] += (
            parts * (merged / np.maximum(parts.sum(axis=1), 1e-30))[:, None]
        )
        moved[amounts <= 0] = -np.inf
        is_known = (lists.payload >= 0) & amounts.any(axis=1)
        reasons = np.where(is_known, moved.argmax(axis=1), names.index(POPULAR))

        because = np.where(reasons == names.index(AGAIN), lists.columns.astype(np.int64), -1)
        own = np.flatnonzero(kinds == reasons.take(places))
        gave = scores.take(own) * weighed.weights.mean(axis=0).take(entries.take(own))
        own = own.take(np.argsort(-gave, kind="stable"))
        given, strongest = np.unique(places.take(own), return_index=True)
        because[given] = weighed.items.columns.take(entries.take(own.take(strongest)))
        return np.stack([because, reasons])


def blocks_of(signals: Signals, histories: Histories) -> Iterator[Array]:
    """Consecutive users whose features take some tens of megabytes to work out."""
    items = histories.items
    cells = offsets_of(signals.merged.pointers.cell_count.take(items.columns)).take(items.offsets)
    costs = np.diff(cells) * 4 * CELL + 4 * MOST_CANDIDATES
    return (np.arange(users.start, users.stop) for users in slices_within(costs, _TERMS_AT_ONCE))
