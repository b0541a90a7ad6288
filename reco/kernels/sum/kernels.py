"""The two uses of the summing kernel: plain sums, and measures that divide a sum."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from reco.kernels.allowed import Allowed
from reco.kernels.matrices import Csr, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.sum.exact import Goal, sum_one_row, sum_rows
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array


@dataclass(frozen=True)
class SummingKernel:
    """A column's score is the sum of weight × value, and it is listed if that is above `cutoff`.

    Row r never lists the columns in row r of `excluded`. Where the queries have labels, the
    payload is the label of the first entry that gave the largest term.
    """

    columns: int
    top: int
    excluded: Csr
    cutoff: float = 0.0
    tuning: SumTuning = field(default_factory=SumTuning)

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return cells

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        excluded = self.excluded.rows(slice(first_row, first_row + len(queries)))
        return sum_rows(matrix, queries, excluded, self._goal, first_row, self.tuning)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        excluded = self.excluded.rows(slice(row, row + 1)).columns
        return sum_one_row(pieces, excluded, self._goal, row, self.tuning)

    @property
    def _goal(self) -> Goal:
        return Goal(self.columns, self.top, self.cutoff)


@dataclass(frozen=True)
class MeasureKernel:
    """A sum divided by what its two causes give. The payload is the number of terms.

    rp3beta (Paudel et al., 2016) is S / (a^α · b^β), where S sums 1 / d^α: `own` is a^α, and
    `theirs` b^β. Cosine is P / (√(A·B) + h), where P sums the products of the weights, and `own`
    and `theirs` are the sums of their squares.
    """

    is_cosine: bool
    own: Array
    theirs: Array
    shrink: float
    min_common: int
    allowed: Allowed
    goal: Goal
    tuning: SumTuning

    @classmethod
    def build(
        cls,
        *,
        is_cosine: bool,
        own: Array,
        theirs: Array,
        shrink: float,
        top: int,
        min_common: int,
        min_score: float | None,
        allowed: Allowed,
        tuning: SumTuning,
    ) -> Self:
        cutoff = max(float(np.nextafter(min_score or 0, -np.inf)), 0.0)  # It is inclusive.
        goal = Goal(len(theirs), min(top, len(theirs)), cutoff)
        min_common = min(min_common, 2**31 - 1)
        return cls(is_cosine, own, theirs, shrink, min_common, allowed, goal, tuning)

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return cells

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        nothing = Csr(np.zeros(len(queries) + 1, np.int64), np.empty(0, np.int64))
        goal = replace(self.goal, scoring=self)
        return sum_rows(matrix, queries, nothing, goal, first_row, self.tuning)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        goal = replace(self.goal, scoring=self)
        return sum_one_row(pieces, np.empty(0, np.int64), goal, row, self.tuning)

    def score(self, rows: Array, targets: Array, sums: Array, terms: Array) -> Array:
        targets = np.minimum(targets, len(self.theirs) - 1)
        divisor = self.theirs.take(targets) * self.own.take(rows)
        listed = (sums > 0) & (divisor > 0) & (terms >= self.min_common)
        with np.errstate(divide="ignore", invalid="ignore"):
            if not self.is_cosine:
                scores = sums / divisor
            elif self.shrink:
                scores = sums / (np.sqrt(divisor) + self.shrink)
            else:  # In the form that lets equal scores tie, as in `measures`.
                scores = np.sqrt(sums * sums / divisor)
        return np.where(listed & self.allowed.pairs(rows, targets), scores, 0.0)
