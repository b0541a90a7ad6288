"""What a blend knows: several lists for each item and its popularity, as candidates' features."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reco.kernels.by_row import best_of, places_of, united
from reco.kernels.candidates import ProposingKernel, TermsKernel
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import offsets_of, spans, stable_order
from reco.kernels.steps import step_numbers
from reco.matrix.stored_lists import StoredLists
from reco.models.protocol import Histories
from reco.types import Array, Mask

MERGED = "merged"
AGAIN, POPULAR, HISTORY = "again", "popular", "history"
"""The signals that are no lists: the user's own rows, an item's users, and the history's size."""
WEIGHINGS = ("all", "recent", "last")
"""A row that is `back` steps before the last weighs (1 + back)^−0.3, 0.6^back, or 0 unless last."""

_FROM_LISTS, _FROM_HISTORY, _FROM_POPULAR = 120, 60, 30
MOST_CANDIDATES = _FROM_LISTS + _FROM_HISTORY + _FROM_POPULAR


@dataclass(frozen=True)
class Weighed:
    """Histories with a weight for each entry under each weighing. A user's weights sum to 1."""

    items: Csr
    weights: Array
    """Shaped (weighings, entries of `items`)."""
    rows: Array
    """The total weight of each entry's rows, as given."""
    steps: Array
    """Each user's number of steps."""


@dataclass(frozen=True)
class Signals:
    names: tuple[str, ...]
    lists: StoredLists
    """For each item in turn: its merged list, and then the part that each of `names` gave."""
    totals: Array
    """(items, `names`): the sum of each part, by which it is scaled to sum to 1."""
    popularity: dict[str, Array]
    """Each item's count of users: "ever", and then decayed by each half-life, if any."""
    is_ordered: bool
    known: Mask | None = None
    """Which items of the catalogue the model has. It ignores the others. None means all."""

    @property
    def items(self) -> int:
        return self.lists.matrix.columns

    @cached_property
    def feature_names(self) -> list[tuple[str, str]]:
        return feature_names(self.names, self.popularity, self.is_ordered)

    @cached_property
    def signal_of_feature(self) -> Array:
        """As positions in `names` followed by `AGAIN`, `POPULAR`, `MERGED` and `HISTORY`."""
        order = [*self.names, AGAIN, POPULAR, MERGED, HISTORY]
        return np.array([order.index(signal) for signal, _ in self.feature_names])

    @cached_property
    def _shares(self) -> Array:
        """`popularity` as shares of its total. Counts would differ between training and use."""
        return np.stack([each / (each.sum() or 1) for each in self.popularity.values()])

    @cached_property
    def sells_now(self) -> Array:
        """Each item's last `popularity`, scaled to at most 1. It is above 0 for any known item."""
        scores: Array = self._shares[-1] + 1e-9 * self._shares[0] + 1e-30
        scores *= (True if self.known is None else self.known) / scores.max()
        return scores

    @cached_property
    def _leading(self) -> Array:
        leading = np.argsort(-self.sells_now, kind="stable")[:_FROM_POPULAR]
        return np.sort(leading[self.sells_now.take(leading) > 0])

    @cached_property
    def merged(self) -> StoredLists:
        return self.lists.every(len(self.names) + 1, 0)

    def weigh(self, histories: Histories) -> Weighed:
        items, times = histories.items, histories.times
        if self.known is not None and not (known := self.known.take(items.columns)).all():
            items, times = items.where(known), times and times.take(np.flatnonzero(known))
        users = items.row_of_each()
        steps = np.ones(len(items))
        if times is None or not self.is_ordered:
            rows = np.ones(len(users)) if items.values is None else items.values.astype(np.float64)
            weights = rows[None].repeat(3 if self.is_ordered else 1, 0)
        else:
            entries, lengths = times.row_of_each(), np.diff(times.offsets.take(items.offsets))
            given = np.ones(len(entries)) if times.values is None else times.values
            order = np.lexsort((given, times.columns, entries))  # So that sums have one order.
            numbers, given = step_numbers(lengths, ~times.columns.take(order)), given.take(order)
            first = np.full(len(items), len(numbers))
            np.minimum.at(first, users.take(entries), numbers)
            back = numbers - first.repeat(lengths)
            np.maximum.at(steps, users.take(entries), back + 1.0)
            decays = (1, (1.0 + back) ** -0.3, 0.6 ** np.minimum(back, 99), back == 0)
            sums: Array = np.stack(
                [np.bincount(entries, given * each, len(users)) for each in decays]
            )
            rows, weights = sums[0], sums[1:]
        totals = np.stack([np.bincount(users, each, len(items)) for each in weights])
        return Weighed(items, weights / np.maximum(totals, 1e-300).take(users, axis=1), rows, steps)

    def candidates(self, weighed: Weighed, repeats: bool) -> Csr:
        """The items to rank for each user, ascending. No rule affects them."""
        own, users = weighed.items, len(weighed.items)
        weights = weighed.weights.mean(axis=0)
        kernel = ProposingKernel(self.items, _FROM_LISTS, own)
        best = self.merged.combine(kernel, Csr(own.offsets, own.columns, weights))
        count = len(self._leading) * (own.lengths > 0)
        popular = Csr(offsets_of(count), self._leading.take(spans(np.zeros(users, int), count)))
        if repeats:
            again = best_of(TopN(own.lengths, own.columns, weights, own.columns), _FROM_HISTORY)
            popular = united(popular, Csr(offsets_of(again.lengths), again.columns))
        else:
            popular = popular.where(places_of(popular, own) < 0)
        return united(Csr(offsets_of(best.lengths), best.columns), popular)

    def terms(self, weighed: Weighed, candidates: Csr) -> tuple[Array, Array, Array, Array]:
        """Each time a history's list holds a candidate: its position, signal, entry and score."""
        own, kinds = weighed.items, len(self.names)
        lists = own.columns.astype(np.int64)[:, None] * (kinds + 1) + np.arange(1, kinds + 1)
        labels = np.arange(len(own.columns))[:, None] << 4 | np.arange(kinds)
        rows = Csr(own.offsets * kinds, lists.reshape(-1))
        found = self.lists.combine(TermsKernel(self.items, candidates), rows, labels.reshape(-1))
        return found.columns, found.payload & 15, found.payload >> 4, found.scores

    def features(self, weighed: Weighed, candidates: Csr, terms: tuple[Array, ...]) -> Array:
        """float32, shaped (candidates, `feature_names`)."""
        places, signals, entries, scores = terms
        count, kinds, ways = len(candidates.columns), len(self.names), len(weighed.weights)
        features = np.zeros((len(self.feature_names), count), np.float32)
        slots, lists = signals * count + places, entries * kinds + signals
        totals = self.totals.take(weighed.items.columns, axis=0).astype(np.float64)
        scales = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)

        def added(terms: Array) -> Array:
            return np.bincount(slots, terms, kinds * count).reshape(kinds, count)

        by_signal = features[: (ways + 2) * kinds].reshape(ways + 2, kinds, count)
        for way, weights in enumerate(weighed.weights):
            by_signal[way] = sums = added(scores * (scales * weights[:, None]).take(lists))
            features[(ways + 2) * kinds + way] = sum(sums)
        unscaled = scores * weighed.weights.mean(axis=0).take(entries)
        by_signal[ways] = added(unscaled)
        # The root of the squares tells one strong link from many weak ones.
        by_signal[ways + 1] = np.sqrt(added(np.square(unscaled * scales.take(lists))))

        again, entries = features[(ways + 2) * kinds + ways :], places_of(candidates, weighed.items)
        own = np.flatnonzero(entries >= 0)
        again[:ways, own] = weighed.weights.take(entries.take(own), axis=1)
        again[ways, own] = weighed.rows.take(entries.take(own))
        again[ways + 1 : -2] = self._shares.take(candidates.columns, axis=1)
        again[-2:] = np.stack([weighed.items.lengths, weighed.steps]).repeat(candidates.lengths, 1)
        return np.ascontiguousarray(features.T)


def feature_names(
    names: Collection[str], popularity: Iterable[str], is_ordered: bool
) -> list[tuple[str, str]]:
    """Each feature's signal, and which of that signal's features it is."""
    weighings = WEIGHINGS[: 3 if is_ordered else 1]
    return [
        *((name, way) for way in (*weighings, "unscaled", "peak") for name in names),
        *((name, way) for name in (MERGED, AGAIN) for way in weighings),
        (AGAIN, "rows"),
        *((POPULAR, half_life) for half_life in popularity),
        (HISTORY, "items"),
        (HISTORY, "steps"),
    ]


def in_turn(lists: Csr, parts: Array) -> tuple[Csr, Array]:
    """Merged lists and their (entries, signals) `parts`, as `Signals.lists` and its `totals`."""
    values = np.column_stack([lists.values, parts]).astype(np.float32)  # type: ignore[list-item]
    kinds, entries = np.nonzero(values.T)
    rows, values = (
        lists.row_of_each().take(entries) * values.shape[1] + kinds,
        values[entries, kinds],
    )
    order, shape = stable_order(rows), (len(lists), parts.shape[1] + 1)
    offsets = offsets_of(np.bincount(rows, minlength=np.prod(shape)))
    totals = np.bincount(rows, values, np.prod(shape)).reshape(shape)[:, 1:].astype(np.float32)
    return Csr(offsets, lists.columns.take(entries), values).with_entries(offsets, order), totals
