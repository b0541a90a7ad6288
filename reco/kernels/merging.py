"""`recommend --previous`: merging today's recommendations into those that each user had."""

from collections.abc import Callable

import numpy as np

from reco.kernels.by_row import places_of
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import among_first, pairs, places_in
from reco.types import Array, Mask


def merge_lists(
    old: TopN,
    dates: Array,
    new: TopN,
    seen: Csr,
    active: Mask,
    keep: int,
    now: int,
    taken: Callable[[TopN], Mask] | None = None,
) -> tuple[TopN, Array]:
    """The merged lists, and their entries' dates. All arguments have the same rows.

    `dates` (int64) has one value for each entry of `old`. Only the `active` rows have anything in
    `new` or `seen`, and no list in `new` is longer than `keep`. `taken` applies the rules on a
    whole list, to entries in the order in which they have a claim to stay.

    An item that is still among today's best is kept, even if it was first recommended long ago.
    Otherwise a second run would find it missing and add it again.
    """
    old_pairs, new_pairs = pairs(old.lengths, old.columns), pairs(new.lengths, new.columns)
    by_pair = np.argsort(new_pairs)
    again = np.append(by_pair, -1).take(places_in(new_pairs.take(by_pair), old_pairs))
    unchanged = np.append(new.scores, np.nan).take(again) == old.scores
    now_seen = places_of(old, seen) >= 0
    fresh = np.ones(len(new_pairs), bool)
    fresh[again[unchanged]] = False

    both = TopN.concatenate([old, new])
    rows = np.concatenate([old_pairs, new_pairs]) >> 32
    dates = np.concatenate([dates, np.full(len(new_pairs), now)])
    is_current = np.concatenate([unchanged, fresh])
    entries = np.flatnonzero(np.concatenate([unchanged | ((again < 0) & ~now_seen), fresh]))

    def in_order(entries: Array, *first_keys: Array) -> Array:
        keys = (rows, *first_keys, -both.scores, both.columns)
        return entries.take(np.lexsort([key.take(entries) for key in reversed(keys)]))

    lengths = np.bincount(rows.take(entries), minlength=len(active))
    entries = in_order(entries, ~is_current, -dates)
    if taken:
        entries = entries[taken(both.with_entries(lengths, entries))]
        lengths = np.bincount(rows.take(entries), minlength=len(active))
    limits = np.where(active, np.minimum(lengths, keep), lengths)
    entries = in_order(entries[among_first(np.ones(len(entries), bool), lengths, limits)])
    return both.with_entries(limits, entries), dates.take(entries)
