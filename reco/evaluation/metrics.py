"""Recall, NDCG, precision, hit rate and reciprocal rank, for each user. Gains are binary."""

from typing import NamedTuple

import numpy as np

from reco.kernels.by_row import is_in
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, slices_within, sorted_distinct
from reco.models.protocol import Histories, Model
from reco.types import Array

STANDARD_ERRORS = 1.96
"""A mean's 95% interval reaches this far to either side."""

_ENTRIES_AT_ONCE = 1 << 18


class Accuracy(NamedTuple):
    """One float64 for each user. A figure for many users is the mean of theirs."""

    recall: Array
    ndcg: Array
    precision: Array
    hit_rate: Array
    mrr: Array


def accuracy(lists: Csr, test: Csr, at: int) -> Accuracy:
    """How well the first `at` entries of each row of `lists` foresee the same row of `test`.

    A row of `lists` is best first, and may be empty. A row of `test` is not empty, and has
    distinct columns in any order. Columns are from 0 to 2³² − 1.
    """
    users = lists.row_of_each()
    ranks = np.arange(len(users)) - lists.offsets.take(users) + 1
    hits = (ranks <= at) & is_in(lists, test)
    return accuracy_of_hits(users[hits], ranks[hits], test.lengths, at)


def accuracy_of_hits(hit_users: Array, hit_ranks: Array, test_sizes: Array, at: int) -> Accuracy:
    """The same, from each hit's user and rank (1 to `at`), and each user's number of test rows."""
    hits = np.bincount(hit_users, minlength=len(test_sizes))
    gains = np.bincount(hit_users, 1 / np.log2(hit_ranks + 1), minlength=len(test_sizes))
    ideal_gains = np.cumsum(1 / np.log2(np.arange(test_sizes.max(initial=0)) + 2))
    reciprocal_ranks = np.zeros(len(test_sizes))
    np.maximum.at(reciprocal_ranks, hit_users, 1 / hit_ranks)
    return Accuracy(
        recall=hits / test_sizes,
        ndcg=gains / ideal_gains.take(np.minimum(test_sizes, at) - 1),
        precision=hits / at,
        hit_rate=(hits > 0).astype(np.float64),
        mrr=reciprocal_ranks,
    )


def try_model(
    model: Model, histories: Histories, test: Csr, top: int, at: int
) -> tuple[Accuracy, Array]:
    """The accuracy of the model's lists of `top`, and the distinct items that they hold."""
    found, offered = [], np.empty(0, np.int64)
    for users in list(slices_within(top + histories.seen.lengths, _ENTRIES_AT_ONCE)) or [
        slice(0, 0)
    ]:
        best = model.best(histories.take(np.r_[users]), top)
        found.append(accuracy(Csr(offsets_of(best.lengths), best.columns), test.rows(users), at))
        offered = sorted_distinct(np.concatenate([offered, best.columns]))
    return Accuracy(*map(np.concatenate, zip(*found, strict=True))), offered
