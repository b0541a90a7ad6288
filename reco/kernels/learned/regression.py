"""One cause's ridge regression on its candidates."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from reco.kernels.learned.gram import Margins
from reco.types import Array

_MEMBERS_AT_RIDGE_ONE = 60
_LEAST_DEFAULT, _MOST_DEFAULT = 1.0, 8.0
_LEAST_THREADED = 100


def default_ridge(sizes: Array) -> float:
    """The fewer members the average cause has, the noisier its overlaps, and the more ridge."""
    ridge = _MEMBERS_AT_RIDGE_ONE * int(np.count_nonzero(sizes)) / max(int(sizes.sum()), 1)
    return round(min(max(ridge, _LEAST_DEFAULT), _MOST_DEFAULT), 1)


@dataclass(frozen=True)
class Fit:
    """Each array has one float64 for each candidate."""

    ridge: float
    """The one that was asked for, unless it had to be doubled."""
    weights: Array
    penalties: Array
    residual: float
    """G[i, i] + λ[i] − w · G[K, i]: what the candidates leave unexplained of the cause."""

    @property
    def scores(self) -> Array:
        """Before `--beta`. With every cause as a candidate, these are row i of EASE's matrix."""
        scores: Array = self.weights * self.penalties / self.residual
        return scores


@dataclass(frozen=True)
class Regression:
    """All of one cause's system that no ridge changes, so that it can be solved for several.

    Each system is solved alone and at its own size, so no batch can change its rounding.
    """

    margins: Margins
    cause: int
    candidates: Array
    gram: Array
    """G[K, K], as float64."""
    overlaps: Array
    """G[K, i], as float64."""

    def fit(self, ridge: float) -> Fit:
        """Doubles the ridge while the weights are ones that the whole G could never give.

        A cut G need not be positive definite, and an eigenvalue near −λ makes the weights explode.
        """
        own, mean = float(self.margins.diagonal[self.cause]), self.margins.mean_diagonal
        scales = self.gram.diagonal() + mean
        while True:
            penalties, system = ridge * scales, self.gram.copy()
            system.ravel()[:: len(scales) + 1] += penalties
            with suppress(np.linalg.LinAlgError):
                weights = _solve(system, self.overlaps)
                explained = float(weights @ self.overlaps)
                if penalties @ (weights * weights) <= explained <= own:
                    residual = own - explained + ridge * (own + mean)
                    return Fit(ridge, self._shared_by_twins(weights), penalties, residual)
            ridge *= 2

    def _shared_by_twins(self, weights: Array) -> Array:
        """Causes with the same members must tie, whatever rounding and the cut did to them."""
        twins = self.margins.twins.take(self.candidates)
        if not np.count_nonzero(twins != self.candidates):
            return weights
        groups = np.sort(twins).searchsorted(twins)
        means: Array = np.bincount(groups, weights).take(groups) / np.bincount(groups).take(groups)
        return means


def _solve(system: Array, right: Array) -> Array:
    """`np.linalg.solve`, which at the usual size eliminates the last unknown by hand.

    From 100 unknowns on, OpenBLAS starts threads unless it was told not to before NumPy loaded.
    They take ten times as long on a busy machine, and their number changes the rounding.
    """
    if len(right) != _LEAST_THREADED:
        return np.linalg.solve(system, right)
    edge, corner = system[-1, :-1], system[-1, -1]
    scaled = edge / corner  # The system is symmetric, and its diagonal is positive.
    reduced = system[:-1, :-1] - np.dot(scaled[:, None], edge[None])
    weights = np.empty(len(right))
    weights[:-1] = np.linalg.solve(reduced, right[:-1] - scaled * right[-1])
    weights[-1] = (right[-1] - edge @ weights[:-1]) / corner
    return weights


def final_scores(scores: Array, sizes: Array, neighbour_sizes: Array, beta: float) -> Array:
    """Apply `--beta`, and round to the 24 bits that the overlaps have.

    The solver's last bits depend on a candidate's place, and would otherwise decide ties.
    """
    if beta:
        scores = scores * (sizes / neighbour_sizes) ** beta
    fractions, exponents = np.frexp(scores)  # A large beta can pass the range of a float32.
    rounded: Array = np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)
    return rounded
