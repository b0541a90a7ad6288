"""The kernel of `--measure learned`: a ridge regression of each item on its candidates."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reco.kernels.learned.gram import Margins, Submatrices
from reco.kernels.matrices import CELL, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import offsets_of, sum_by_row
from reco.kernels.rank import ranked
from reco.types import Array

_USERS_AT_RIDGE_ONE = 60
_LEAST_DEFAULT, _MOST_DEFAULT = 1.0, 8.0
_LEAST_THREADED = 100


def default_ridge(sizes: Array) -> float:
    """The fewer users the average item has, the noisier its overlaps, and the more ridge."""
    ridge = _USERS_AT_RIDGE_ONE * int(np.count_nonzero(sizes)) / max(int(sizes.sum()), 1)
    return round(min(max(ridge, _LEAST_DEFAULT), _MOST_DEFAULT), 1)


@dataclass(frozen=True)
class Fit:
    """Each array has one float64 for each candidate."""

    ridge: float
    """The one that was asked for, unless it had to be doubled."""
    weights: Array
    penalties: Array
    residual: float
    """G[i, i] + λ[i] − w · G[K, i]: what the candidates leave unexplained of the item."""

    @property
    def scores(self) -> Array:
        """Before `--beta`. With every item as a candidate, these are row i of EASE's matrix."""
        scores: Array = self.weights * self.penalties / self.residual
        return scores


@dataclass(frozen=True)
class Regression:
    """All of one item's system that no ridge changes, so that it can be solved for several.

    Each system is solved alone and at its own size, so no batch can change its rounding.
    """

    margins: Margins
    item: int
    candidates: Array
    gram: Array
    """G[K, K], as float64."""
    overlaps: Array
    """G[K, i], as float64."""

    def fit(self, ridge: float) -> Fit:
        """Doubles the ridge while the weights are ones that the whole G could never give.

        A cut G need not be positive definite, and an eigenvalue near −λ makes the weights explode.
        """
        own, mean = float(self.margins.diagonal[self.item]), self.margins.mean_diagonal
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
        """Items with the same users must tie, whatever rounding and the cut did to them."""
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


@dataclass(frozen=True)
class LearnedKernel:
    """Implements `Kernel`. The matrix is the kept rows of G, and a query points at its candidates'.

    It holds one system at a time: about 40 bytes × candidates², and 20 for each kept overlap.
    """

    margins: Margins
    candidates: TopN
    """Row r is for item `first_item` + r. Scores are G[K, i], and the payload is passed on."""
    first_item: int
    ridge: float
    beta: float
    top: int
    min_score: float | None = None

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        assert cells.values is not None
        return PaddedRows(cells.columns, cells.values.astype(np.float32, copy=False))

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        regressions = self.regressions(matrix, queries, first_row)
        scores = [regression.fit(self.ridge).scores for regression in regressions]
        return self.lists(scores, slice(first_row, first_row + len(queries)))

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        kept = (_kept_rows(matrix, queries, slice(None)) for matrix, queries in pieces())
        return self.lists([self._regression(row, kept).fit(self.ridge).scores], slice(row, row + 1))

    def regressions(
        self, matrix: PaddedRows, queries: QueryRows, first_row: int
    ) -> Iterator[Regression]:
        """One for each row that has candidates. None depends on the ridge or on beta."""
        offsets = queries.offsets.tolist()
        for row in np.flatnonzero(np.diff(queries.offsets)).tolist():
            entries = slice(offsets[row], offsets[row + 1])
            yield self._regression(first_row + row, [_kept_rows(matrix, queries, entries)])

    def lists(self, scores: Iterable[Array], rows: slice) -> TopN:
        """Rank some rows' candidates, given the `Fit.scores` of those of their `regressions`."""
        found, sizes = self.candidates.take(np.r_[rows]), self.margins.sizes
        own = sizes[self.first_item :][rows].repeat(found.lengths)
        flat = np.concatenate([np.empty(0), *scores])
        flat = final_scores(flat, own, sizes.take(found.columns), self.beta)
        is_listed = (flat > 0) & (flat >= (self.min_score or 0))
        listed = TopN(found.lengths, found.columns, flat, found.payload).with_entries(
            sum_by_row(is_listed, offsets_of(found.lengths)), np.flatnonzero(is_listed)
        )
        order, lengths = ranked(offsets_of(listed.lengths), listed.scores, listed.columns, self.top)
        return listed.with_entries(lengths, order)

    @cached_property
    def _offsets(self) -> Array:
        return offsets_of(self.candidates.lengths)

    @cached_property
    def _submatrices(self) -> Submatrices:
        return Submatrices(self.margins)

    def _regression(self, row: int, kept: Iterable[tuple[Array, Array, Array]]) -> Regression:
        entries = slice(self._offsets[row], self._offsets[row + 1])
        candidates = self.candidates.columns[entries].astype(np.intp)
        gram = self._submatrices.among(candidates, kept)
        overlaps = self.candidates.scores[entries].astype(np.float64)
        return Regression(self.margins, self.first_item + row, candidates, gram, overlaps)


def _kept_rows(
    matrix: PaddedRows, queries: QueryRows, entries: slice
) -> tuple[Array, Array, Array]:
    """The lengths, columns and overlaps of the rows that these entries point at, blanks and all."""
    assert matrix.values is not None
    counts = queries.cell_count[entries].astype(np.intp)
    # As `spans`, whose fixed cost is too high to pay for each item.
    cells = (queries.first_cell[entries].astype(np.intp) + counts - counts.cumsum()).repeat(counts)
    cells += np.arange(len(cells))
    columns, overlaps = (
        t.take(cells, axis=0, mode="clip") for t in (matrix.columns, matrix.values)
    )
    return counts * CELL, columns.ravel(), overlaps.ravel()
