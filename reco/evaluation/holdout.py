"""Which rows to hold out. Each rule maps arrays of rows to one side (int8) for each row.

The rows may be in any order and may repeat. The rules by time need all of a user's rows at once, as
a shard has them. They send the early rows to train, and a late row to test unless its user-item
pair has a train row that counts as `seen`. By default all do, and no pair is then on both sides.

A seeded split rests on the hashes here, so their values must never change.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reco.kernels.ragged import places_in, run_starts, slices_within, sorted_distinct
from reco.storage import buffers
from reco.types import Array, Keys, Mask

Hashes = NDArray[np.uint64]

# Each byte of a text key takes several 64-bit temporaries. This many stay in the cache.
_BLOCK_BYTES = 1 << 15


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's step: one-to-one, and each bit in changes about half the bits out."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def hashes(keys: Keys) -> Hashes:
    """One hash for each key. Memory: one copy of the keys, and one block."""
    keys = buffers.whole(keys)
    if keys.type == pa.int64():
        return mixed(buffers.to_numpy(keys).view(np.uint64))
    encoded = keys.dictionary_encode()  # Ids repeat, and finding that out is ten times quicker.
    offsets, content = buffers.offsets_and_bytes(encoded.dictionary)
    sums = np.empty(len(encoded.dictionary), np.uint64)
    for block in slices_within(np.diff(offsets), _BLOCK_BYTES):
        sums[block] = _byte_sums(offsets[block.start : block.stop + 1], content)
    return mixed(sums).take(buffers.to_numpy(encoded.indices))


def _byte_sums(offsets: Array, content: Array) -> Hashes:
    """For each key, the wrapping sum of `mixed(position × 256 + byte)` over its bytes."""
    positions = np.arange(offsets[0], offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = mixed((positions << 8 | content[offsets[0] : offsets[-1]]).view(np.uint64))
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    sums: Hashes = np.diff(totals[offsets - offsets[0]])
    return sums


TRAIN, TEST, NEITHER = np.arange(3, dtype=np.int8)
"""`NEITHER` is a late repeat of a seen pair. It is nothing new to predict, and in the train rows
it would leak the future."""

_NEVER = np.iinfo(np.int64).max


def pair_hashes(user_hashes: Hashes, item_hashes: Hashes, seed: int) -> Hashes:
    """A random number for each row that depends only on its two ids and the seed."""
    return mixed(mixed(user_hashes ^ mixed(np.array([seed], np.uint64))) + item_hashes)


def at_random(pair_hashes: Hashes, fraction: float) -> Array:
    """Each pair is held out with chance `fraction`."""
    return np.where(pair_hashes / 2.0**64 < fraction, TEST, TRAIN)


def since(pairs: Array, times: Array, moment: int, seen: Mask | bool = True) -> Array:
    """Hold out the rows from `moment` on.

    `pairs` (int64) is equal for the rows of one pair, and for no others.
    """
    return _sides(pairs, times >= moment, seen)


def last_steps(pairs: Array, users: Array, times: Array, count: int, seen: Mask | bool) -> Array:
    """Hold out the rows at each user's `count` latest distinct times, but never the earliest.

    `users` (int64) is equal for the rows of one user.
    """
    step_of_row, steps = _distinct(users, times)
    return _sides(pairs, _among_last(users.take(steps), count).take(step_of_row), seen)


def latest(
    pairs: Array,
    users: Array,
    times: Array,
    pair_hashes: Hashes,
    count: int,
    seen: Mask | bool = True,
) -> Array:
    """Hold out each user's `count` latest picks, but never the earliest.

    A *pick* is a pair at one time, unless it was seen before that. So where every row is seen, a
    pair's one pick is its first row. Picks of one time, such as a basket, are ordered by their
    hashes: ordering by id would always hold out the same items.
    """
    moment_of_row, moments = _distinct(pairs, times)
    pair_of_moment = np.cumsum(run_starts(pairs.take(moments))) - 1
    first_seen = np.full(len(moments), _NEVER)
    np.minimum.at(first_seen, pair_of_moment.take(moment_of_row), np.where(seen, times, _NEVER))
    picks = moments[times.take(moments) <= first_seen.take(pair_of_moment)]
    picks = picks.take(np.lexsort([array.take(picks) for array in (pair_hashes, times, users)]))
    held_out = picks[_among_last(users.take(picks), count)]

    is_held_out = np.zeros(len(moments), bool)
    is_held_out[moment_of_row.take(held_out)] = True
    user_of_row, cuts = _distinct(users)[0], np.full(len(picks), _NEVER)
    np.minimum.at(cuts, user_of_row.take(held_out), times.take(held_out))
    return _sides(pairs, is_held_out.take(moment_of_row) | (times > cuts.take(user_of_row)), seen)


def _distinct(*columns: Array) -> tuple[Array, Array]:
    """Number the columns' distinct rows, ascending. Returns each row's number, and one of each."""
    order = np.lexsort(columns[::-1])
    is_first = np.logical_or.reduce([run_starts(column.take(order)) for column in columns])
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_first) - 1
    return numbers, order[is_first]


def _among_last(users: Array, count: int) -> Mask:
    """True at the last `count` of each run of one user, except at the run's first."""
    starts = np.flatnonzero(run_starts(users))
    lengths = np.diff(starts, append=len(users))
    return np.arange(len(users)) >= np.repeat(starts + np.maximum(lengths - count, 1), lengths)


def _sides(pairs: Array, is_late: Mask, seen: Mask | bool) -> Array:
    sides = np.full(len(pairs), TRAIN)
    is_repeat = places_in(sorted_distinct(pairs[~is_late & seen]), pairs[is_late]) >= 0
    sides[is_late] = np.where(is_repeat, NEITHER, TEST)
    return sides
