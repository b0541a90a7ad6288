"""Scoring candidates from their features, and learning to.

A user's candidates compete in a softmax. Its margins are a linear function of the features' logs,
which a few hundred users suffice for, and boosted trees then correct that as far as the data allow.
"""

import atexit
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from reco.kernels.ragged import offsets_of
from reco.types import Array

if TYPE_CHECKING:
    import xgboost

_BINS = 64
# One thread, so that any cluster gives the same trees.
_TREES = {"max_depth": 4, "eta": 0.15, "min_child_weight": 20, "reg_lambda": 50, "base_score": 0}
_TREES |= {"max_bin": _BINS, "nthread": 1}
_RIDGE = 3
_NEWTON_STEPS = 8
_LINEAR_USERS = 3_000
_WIDEST_MARGIN = 60


@dataclass(frozen=True)
class Ranker:
    """Scores by `weights` and `trees`, or by one `feature` alone. With neither, all score 0."""

    feature: int | None = None
    scales: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    """A margin is the sum of weight × ln(1 + feature ÷ scale), and of the trees' leaves."""
    trees: bytes | None = None

    def scores(self, features: Array) -> Array:
        """A score for each row of `features`: above 0, or 0 where there is nothing to go by."""
        if self.feature is not None:
            return features[:, self.feature].astype(np.float64)
        if not (self.weights and len(features)):
            return np.zeros(len(features))
        margins = self._linear_terms(features).sum(axis=1)
        if self.trees:
            booster = _booster(self.trees)
            margins += booster.inplace_predict(
                features, predict_type="margin", validate_features=False
            )
        scores: Array = np.exp(margins.clip(-_WIDEST_MARGIN, _WIDEST_MARGIN)).astype(np.float64)
        return scores

    def contributions(self, features: Array) -> Array:
        """Each feature's term in each margin. The trees' correction belongs to no one feature."""
        if not self.weights:
            return np.where(np.arange(features.shape[1]) == self.feature, features, 0)
        return self._linear_terms(features)

    def _linear_terms(self, features: Array) -> Array:
        terms: Array = features / np.array(self.scales, np.float32)
        np.log1p(terms, out=terms)
        terms *= np.array(self.weights, np.float32)
        return terms

    def first_trees(self, count: int) -> "Ranker":
        assert self.trees
        trees = bytes(_booster(self.trees)[:count].save_raw("json")) if count else None
        return Ranker(None, self.scales, self.weights, trees)


@lru_cache(maxsize=4)
def _booster(trees: bytes) -> "xgboost.Booster":
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(trees))


atexit.register(_booster.cache_clear)  # A booster that outlives its library fails noisily.


def learn(features: Array, gains: Array, lengths: Array, rounds: int) -> Ranker:
    """From users' candidates, ragged by `lengths`. Each user has one whose gain is above 0."""
    import xgboost

    few = lengths[:_LINEAR_USERS]
    linear = _learn_linear(features[: few.sum()], _Softmax(gains[: few.sum()], few))
    blocks = np.array_split(features, len(features) // 100_000 + 1)
    margins = np.concatenate([linear._linear_terms(block).sum(axis=1) for block in blocks])
    data = xgboost.QuantileDMatrix(features, base_margin=margins, max_bin=_BINS, nthread=1)
    loss = _Softmax(gains, lengths)

    def derivatives(margins: Array, _data: object) -> tuple[Array, Array]:
        chances = loss.chances(margins)
        expected = loss.totals * chances
        return expected - loss.gains, np.maximum(expected * (1 - chances), 1e-9)

    booster = xgboost.train(_TREES, data, rounds, obj=derivatives)
    return Ranker(None, linear.scales, linear.weights, bytes(booster.save_raw("json")))


class _Softmax:
    """The cross-entropy between each user's gains and the softmax of their margins."""

    def __init__(self, gains: Array, lengths: Array) -> None:
        self.gains, self.lengths, self.starts = gains, lengths, offsets_of(lengths)[:-1]
        self.totals = np.add.reduceat(gains, self.starts).repeat(lengths)

    def chances(self, margins: Array) -> Array:
        odds = np.exp(margins - np.maximum.reduceat(margins, self.starts).repeat(self.lengths))
        chances: Array = odds / np.add.reduceat(odds, self.starts).repeat(self.lengths)
        return chances


def _learn_linear(features: Array, loss: _Softmax) -> Ranker:
    """By Newton's method, with steps that are halved until they help.

    `einsum` in place of `@` keeps BLAS and its threads out of the workers' way.
    """
    means = features.sum(axis=0, dtype=np.float64) / np.maximum((features > 0).sum(axis=0), 1)
    scales = _rounded(np.where(means > 1e-30, means / 2, 1))
    logs, weights = np.log1p(features / np.array(scales)), np.zeros(len(scales))

    def cost(weights: Array) -> float:
        surprise = -np.log(np.maximum(loss.chances(np.einsum("ij,j", logs, weights)), 1e-300))
        return float((loss.gains * surprise).sum() + _RIDGE / 2 * weights @ weights)

    for _ in range(_NEWTON_STEPS):
        expected = loss.totals * loss.chances(np.einsum("ij,j", logs, weights))
        weighted = logs * expected[:, None]
        sums = np.add.reduceat(weighted, loss.starts)
        hessian = np.einsum("ij,ik", weighted, logs)
        hessian -= np.einsum("ij,ik", sums / loss.totals[loss.starts, None], sums)
        gradient = np.einsum("ij,i", logs, expected - loss.gains) + _RIDGE * weights
        step, before = (
            np.linalg.solve(hessian + _RIDGE * np.eye(len(scales)), gradient),
            cost(weights),
        )
        tried = (weights - step / 2**halvings for halvings in range(10))
        weights = next((each for each in tried if cost(each) < before), weights)
    return Ranker(None, scales, _rounded(weights))


def _rounded(values: Array) -> tuple[float, ...]:
    """To four digits, since the last digits of a sum differ from one processor to another."""
    return tuple(float(f"{value:.3e}") for value in values)
