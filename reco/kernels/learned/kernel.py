"""From candidates and the kept rows of G to lists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reco.kernels.learned.gram import Margins, Submatrices
from reco.kernels.learned.regression import Regression, final_scores
from reco.kernels.matrices import CELL, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import offsets_of, sum_by_row
from reco.kernels.rank import ranked
from reco.types import Array


@dataclass(frozen=True)
class LearnedKernel:
    """Implements `Kernel`. The matrix is the kept rows of G, and a query points at its candidates'.

    It holds one system at a time: about 40 bytes × candidates², and 20 for each kept overlap.
    """

    margins: Margins
    candidates: TopN
    """Row r is for cause `first_cause` + r. Scores are G[K, i], and the payload is passed on."""
    first_cause: int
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
        own = sizes[self.first_cause :][rows].repeat(found.lengths)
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
        return Regression(self.margins, self.first_cause + row, candidates, gram, overlaps)


def _kept_rows(
    matrix: PaddedRows, queries: QueryRows, entries: slice
) -> tuple[Array, Array, Array]:
    """The lengths, columns and overlaps of the rows that these entries point at, blanks and all."""
    assert matrix.values is not None
    counts = queries.cell_count[entries].astype(np.intp)
    # As `spans`, whose fixed cost is too high to pay for each cause.
    cells = (queries.first_cell[entries].astype(np.intp) + counts - counts.cumsum()).repeat(counts)
    cells += np.arange(len(cells))
    columns, overlaps = (
        t.take(cells, axis=0, mode="clip") for t in (matrix.columns, matrix.values)
    )
    return counts * CELL, columns.ravel(), overlaps.ravel()
