"""Which rows to hold out. Each rule maps arrays of rows to one side (int8) for each row.

The rows may be in any order and may repeat. All the rows of a user-cause pair that are kept go to
the same side. The rules by time need all of a user's rows at once, as a shard has them.
"""

import numpy as np

from reco.evaluation.hashing import Hashes, mixed
from reco.kernels.ragged import run_starts
from reco.types import Array

TRAIN, TEST, NEITHER = np.arange(3, dtype=np.int8)
"""`NEITHER` is a late repeat of a train pair. It is nothing new to predict, and in the train rows
it would leak the future."""


def pair_hashes(user_hashes: Hashes, cause_hashes: Hashes, seed: int) -> Hashes:
    """A random number for each row that depends only on its two ids and the seed."""
    return mixed(mixed(user_hashes ^ mixed(np.array([seed], np.uint64))) + cause_hashes)


def at_random(pair_hashes: Hashes, fraction: float) -> Array:
    """Each pair is held out with chance `fraction`."""
    return np.where(pair_hashes / 2.0**64 < fraction, TEST, TRAIN)


def since(pairs: Array, times: Array, moment: int) -> Array:
    """Hold out the pairs whose first row is at `moment` or later.

    `pairs` (int64) is equal for the rows of one pair, and for no others.
    """
    pair_of_row, first_rows = _first_rows(pairs, times)
    is_held_out = times.take(first_rows) >= moment
    return _sides(is_held_out.take(pair_of_row), times >= moment)


def latest(pairs: Array, users: Array, times: Array, pair_hashes: Hashes, count: int) -> Array:
    """Hold out each user's `count` latest pairs, by their first rows, but never the earliest.

    `users` (int64) is equal for the rows of one user. Pairs of one time, such as a basket, are
    ordered by their hashes: ordering by id would always hold out the same causes.
    """
    pair_of_row, first_rows = _first_rows(pairs, times)
    order = np.lexsort([array.take(first_rows) for array in (pair_hashes, times, users)])
    in_time_order = first_rows.take(order)
    starts = np.flatnonzero(run_starts(users.take(in_time_order)))
    lengths = np.diff(starts, append=len(order))
    first_held_out = np.repeat(starts + np.maximum(lengths - count, 1), lengths)

    is_held_out, cut = np.empty(len(order), bool), np.empty(len(order), np.int64)
    is_held_out[order] = np.arange(len(order)) >= first_held_out
    cut[order] = np.where(
        np.repeat(lengths > 1, lengths),
        times.take(in_time_order.take(first_held_out, mode="clip")),
        np.iinfo(np.int64).max,
    )
    return _sides(is_held_out.take(pair_of_row), times > cut.take(pair_of_row))


def _first_rows(pairs: Array, times: Array) -> tuple[Array, Array]:
    """Number the distinct pairs. Returns each row's pair, and each pair's earliest row."""
    order = np.lexsort((times, pairs))
    is_first = run_starts(pairs.take(order))
    pair_of_row = np.empty(len(pairs), np.int64)
    pair_of_row[order] = np.cumsum(is_first) - 1
    return pair_of_row, order[is_first]


def _sides(is_held_out: Array, is_late: Array) -> Array:
    return np.where(is_held_out, TEST, np.where(is_late, NEITHER, TRAIN))
