"""`recommend --fill`: topping short lists up with popular causes."""

from dataclasses import dataclass

import numpy as np

from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import among_first, pairs, places_in, spans, stable_order
from reco.types import Array, Mask


@dataclass(frozen=True)
class PopularFallback:
    """The causes that may fill a list, by size descending and then by id."""

    causes: Array
    scores: Array
    """The share of users who have each, minus 1: never above 0, so below every sum."""

    @classmethod
    def of(cls, sizes: Array, users: int, listable: Mask) -> "PopularFallback":
        causes = np.flatnonzero((sizes > 0) & listable)
        causes = causes.take(np.argsort(-sizes.take(causes), kind="stable"))
        return cls(causes, sizes.take(causes) / max(users, 1) - 1)

    def fill(self, lists: TopN, seen: Csr, top: int) -> TopN:
        """Make each list up to `top` from causes that are neither in it nor `seen`.

        The new entries have the payload −1. After a negative score, as vectors can give, their
        scores are lowered by it, so that scores never rise with rank.
        """
        missing = top - lists.lengths
        lengths = np.where(missing > 0, np.minimum(top + seen.lengths, len(self.causes)), 0)
        places = spans(np.zeros_like(lengths), lengths)
        offered = pairs(lengths, self.causes.take(places))
        taken = np.concatenate(
            [pairs(seen.lengths, seen.columns), pairs(lists.lengths, lists.columns)]
        )
        taken.sort()
        added = np.flatnonzero(among_first(places_in(taken, offered) < 0, lengths, missing))
        rows, places = offered.take(added) >> 32, places.take(added)

        lowest, listed_rows = np.zeros(len(lengths)), lists.row_of_each()
        np.minimum.at(lowest, listed_rows, lists.scores)
        scores = self.scores.take(places) + lowest.take(rows)
        extra = TopN(lengths, self.causes.take(places), scores, np.full(len(added), -1))
        order = stable_order(np.concatenate([listed_rows, rows]))
        lengths = lists.lengths + np.bincount(rows, minlength=len(lengths))
        return TopN.concatenate([lists, extra]).with_entries(lengths, order)
