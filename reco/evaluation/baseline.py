"""What any recommender has to beat: the most popular causes that a user does not have yet.

No list is built, so a long one costs nothing. A cause's *place* is its position, from 0, in the
order of popularity. Its rank for a user is its place, less the user's own causes ahead of it.
"""

from dataclasses import dataclass

import numpy as np

from reco.evaluation.metrics import Accuracy, accuracy_of_hits, has_entries, packed
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, sorted_distinct
from reco.types import Array


@dataclass(frozen=True)
class Popularity:
    places: Array
    """The place of each cause, or −1 if it has no members."""
    count: int
    """How many causes have a place."""

    @classmethod
    def of(cls, members: Array, tie_order: Array | None = None) -> "Popularity":
        """From each cause's number of members. Ties go by `tie_order`, or else by index."""
        causes = np.flatnonzero(members)
        ties = causes if tie_order is None else tie_order.take(causes)
        places = np.full(len(members), -1, np.int32)
        places[causes.take(np.lexsort((ties, -members.take(causes))))] = np.arange(len(causes))
        return cls(places, len(causes))

    def accuracy(self, seen: Csr, test: Csr, at: int) -> Accuracy:
        """As `metrics.accuracy` gives it. A user's list passes over the causes in `seen`."""
        skipped = self._skipped(seen)
        known = test.where(self.places.take(test.columns) >= 0)
        users, places = known.row_of_each(), self.places.take(known.columns)
        skipped_before = packed(skipped.row_of_each(), skipped.columns).searchsorted(
            packed(users, places)
        )
        ranks = places + 1 - (skipped_before - skipped.offsets.take(users))
        hits = (ranks <= at) & ~has_entries(skipped, users, places)
        return accuracy_of_hits(users[hits], ranks[hits], test.lengths, at)

    def offered(self, seen: Csr, at: int) -> Array:
        """The places, ascending, that are among the first `at` of some user's list."""
        at, skipped = min(at, self.count), self._skipped(seen)
        skipped_before = np.arange(len(skipped.columns)) - skipped.offsets[skipped.row_of_each()]
        skipped = skipped.where(skipped.columns - skipped_before < at)
        # A list reaches `at` places, and one more for each that it skips on the way.
        reaches = np.sort(np.minimum(at + skipped.lengths, self.count))
        furthest = reaches.max(initial=0)
        reaching = len(reaches) - reaches.searchsorted(np.arange(furthest), "right")
        return np.flatnonzero(reaching > np.bincount(skipped.columns, minlength=furthest))

    def _skipped(self, seen: Csr) -> Csr:
        """Each user's seen causes as places, distinct and ascending."""
        places = self.places.take(seen.columns)
        entries = sorted_distinct(packed(seen.row_of_each(), places)[places >= 0])
        lengths = np.bincount(entries >> 32, minlength=len(seen))
        return Csr(offsets_of(lengths), entries & 0xFFFFFFFF)
