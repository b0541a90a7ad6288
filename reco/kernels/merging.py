"""Merging today's recommendations into those that each user already had."""

import numpy as np

from reco.kernels.index import Memberships
from reco.kernels.lacking import among_first, pairs, places_in
from reco.kernels.weighted_lists import Ranked
from reco.types import Array


def merged(
    old: Ranked, dates: Array, new: Ranked, has: Memberships, active: Array, keep: int, now: int
) -> tuple[Ranked, Array]:
    """The merged lists, and their entries' dates. All arguments have the same rows.

    `dates` belongs to `old`. Only the `active` rows have anything in `new` or `has`, and no list
    in `new` is longer than `keep`.

    What is recommended today never makes way for what is not, however old its date. Otherwise a
    second run would find it missing and add it again.
    """
    old_pairs, new_pairs = pairs(old.lengths, old.targets), pairs(new.lengths, new.targets)
    by_pair = np.argsort(new_pairs)
    again = np.append(by_pair, -1).take(places_in(new_pairs.take(by_pair), old_pairs))
    unchanged = np.append(new.scores, np.nan).take(again) == old.scores
    joined = places_in(pairs(has.lengths, has.causes), old_pairs) >= 0
    fresh = np.ones(len(new_pairs), bool)
    fresh[again[unchanged]] = False

    both = Ranked.joined([old, new])
    rows = np.concatenate([old_pairs, new_pairs]) >> 32
    dates = np.concatenate([dates, np.full(len(new_pairs), now)])
    is_current = np.concatenate([unchanged, fresh])
    entries = np.flatnonzero(np.concatenate([unchanged | ((again < 0) & ~joined), fresh]))

    def in_order(entries: Array, *first_keys: Array) -> Array:
        keys = (rows, *first_keys, -both.scores, both.targets)
        return entries.take(np.lexsort([key.take(entries) for key in reversed(keys)]))

    lengths = np.bincount(rows.take(entries), minlength=len(active))
    limits = np.where(active, np.minimum(lengths, keep), lengths)
    entries = in_order(entries, ~is_current, -dates)
    entries = in_order(entries[among_first(np.ones(len(entries), bool), lengths, limits)])
    return both.take(limits, entries), dates.take(entries)
