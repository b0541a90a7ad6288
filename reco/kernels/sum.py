"""The summing kernels: add up the weighted rows that a query points at. See docs/summing.md.

`SummingKernel` and `MeasureKernel` differ in what scales a sum, and in what may not be listed.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from reco.kernels.allowed import Allowed
from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, blank_cell
from reco.kernels.ragged import stable_order
from reco.kernels.rank import near_the_top
from reco.kernels.row_sums import Candidates, RowSums
from reco.kernels.totals import SumTuning, Totals, WholeTotals, rounded
from reco.types import Array

__all__ = ["MeasureKernel", "Numbering", "SumTuning", "SummingKernel"]

_TINY = float(np.finfo(float).tiny)
_STRIPES = 16


@dataclass(frozen=True)
class SummingKernel(RowSums):
    """A column's score is the sum of weight × value, and it is listed if that is above `cutoff`.

    Weights and values may be negative. Where the queries have labels, the payload is the label of
    the entry that gave the largest term, and the lowest such label on a tie.
    """

    counted = False
    columns: int
    top: int
    excluded: Csr
    """Row r never lists the columns in its row r, which may repeat and may be blanks."""
    cutoff: float = 0.0
    """Not negative."""
    tuning: SumTuning = field(default_factory=SumTuning)
    factors: Array | None = None
    """(columns,) float64, finite and not negative: each sum is multiplied by its column's."""

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return cells

    def _excluded(self, rows: Array) -> Csr:
        return self.excluded.take(rows)

    def _may_win(self, rows: Array, columns: Array | None, totals: Totals) -> Array:
        factors = None
        if self.factors is not None:
            everything = np.arange(len(totals.sums)) if columns is None else columns.reshape(-1)
            factors = self.factors.take(everything, mode="clip")

        def scaled(sums: Array) -> Array:
            return (sums if factors is None else sums * factors).reshape(len(rows), -1)

        if totals.negatives is None:
            lows = highs = scaled(totals.sums)
        else:  # Terms cancel, so the error may be any share of the sum.
            errors = totals.errors(np.arange(len(totals.sums)), len(rows))
            lows, highs = scaled(totals.sums - errors), scaled(totals.sums + errors)
        return near_the_top(lows, highs, self.top, self.cutoff).reshape(-1)

    def _scales(self, rows: Array, columns: Array) -> tuple[Array, Array | float]:
        return columns.astype(np.int32), 1.0 if self.factors is None else self.factors.take(columns)

    def _least_score(self) -> float:
        return max(float(np.nextafter(rounded(np.array([self.cutoff], float))[0], np.inf)), _TINY)


@dataclass(frozen=True)
class Numbering:
    """`MeasureKernel` adds by an item's *number*, and maps only the candidates back to indexes.

    Items are dealt by size into `_STRIPES` stripes of numbers. So the few that get most terms share
    a few cache lines, and those at one place in every stripe, a *group*, have like divisors.
    Blanks keep their places at the end.
    """

    numbers: Array
    """(items + CELL,) by item index, in the type of a stored cell."""
    items: Array
    """The inverse, as int32."""
    value_bits: int
    """If not 0, a whole-number value is stored in so many bits below its number, in one uint32."""

    @classmethod
    def build(cls, sizes: Array, whole_bits: int = 0) -> Self:
        """`sizes` are int64, and rise with the divisors. `whole_bits` is the length of the
        matrix's largest value, where all values are whole numbers below 2¹⁶, and otherwise 0.
        """
        count = len(sizes) + CELL
        value_bits = whole_bits if count << whole_bits <= 1 << 32 else 0
        items = np.arange(count, dtype=np.int32)
        items[stable_order(items[: len(sizes)] % _groups(len(sizes)))] = stable_order(sizes)
        numbers = np.empty(count, np.uint32 if value_bits else blank_cell(len(sizes)).dtype)
        numbers[items] = np.arange(count)
        return cls(numbers, items, value_bits)


def _groups(items: int) -> int:
    return -(-(items + CELL) // _STRIPES)


@dataclass(frozen=True)
class MeasureKernel(RowSums):
    """A sum of terms that are not negative, over a divisor. The payload is the number of terms.

    rp3beta (Paudel et al., 2016) is S / (a^α · b^β), where S sums 1 / d^α: `own` is a^α, and
    `theirs` b^β. Cosine is P / (√A · √B + h), where P sums the products of the weights.
    """

    counted = True
    numbering: Numbering
    own: Array
    theirs: Array
    """float64 by item index: a pair's divisor is own × theirs + shrink."""
    factors: Array
    """1 / `theirs` by number, and 0 for blanks and for items that no list may hold. It is float32
    where that has the range, to stay in the cache."""
    group_divisors: Array
    """(2, groups): the least and the greatest 1 / `factors` in each."""
    shrink: float
    min_common: int
    min_score: float
    allowed: Allowed
    columns: int
    top: int
    tuning: SumTuning
    value_bits: int = 0

    @classmethod
    def build(
        cls,
        *,
        is_cosine: bool,
        numbering: Numbering,
        own: Array,
        theirs: Array,
        shrink: float,
        top: int,
        min_common: int,
        min_score: float | None,
        allowed: Allowed,
        tuning: SumTuning,
    ) -> Self:
        """For cosine, `own` and `theirs` are A and B: the sums of the squares of the weights."""
        if is_cosine:
            own, theirs = np.sqrt(own), np.sqrt(theirs)
        divisors = np.full(_groups(len(theirs)) * _STRIPES, np.inf)
        listable = np.flatnonzero(allowed.listable & (theirs > 0))
        divisors[numbering.numbers.take(listable)] = finite = theirs.take(listable)
        fits = finite.min(initial=1) > 1e-30 and finite.max(initial=1) < 1e30
        stripes = divisors.reshape(_STRIPES, -1)
        return cls(
            numbering,
            own,
            theirs,
            (1 / divisors).astype(np.float32 if fits else float),
            np.stack([stripes.min(axis=0), stripes.max(axis=0)]),
            shrink if is_cosine else 0.0,
            min(min_common, 2**31 - 1),
            min_score or 0.0,
            allowed,
            columns=len(theirs),
            top=min(top, len(theirs)),
            tuning=tuning,
            value_bits=numbering.value_bits,
        )

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        table = cells.renumbered(self.numbering.numbers)
        if not self.value_bits or cells.values is None:
            return PaddedRows(table, cells.values)
        table <<= self.value_bits
        table |= cells.values
        return PaddedRows(table)

    def _excluded(self, rows: Array) -> None:
        return None

    def _of_whole_row(self, pieces: Pieces, row: int) -> Candidates:
        """Only the groups whose greatest sum might win are looked at one number at a time."""
        [(matrix, entries)], rows = pieces(), np.array([row])
        whole = WholeTotals.of(matrix, entries, len(self.factors), self.value_bits, self.tuning)
        if whole is None:
            return self._of_long_row(pieces, row)
        stripes = whole.packed.reshape(_STRIPES, -1)
        greatest = stripes.max(axis=0)
        divisors = self.group_divisors + self._shrinks(rows) if self.shrink else self.group_divisors
        at_most, at_least = (greatest >> whole.count_bits).astype(float) / divisors
        if self.allowed.differs_by_row:
            at_least.fill(0)
        elif self.min_common > 1:
            at_least *= greatest & ((1 << whole.count_bits) - 1) >= self.min_common
        groups = np.flatnonzero(near_the_top(at_least[None], at_most[None], self.top + 1, 0))
        numbers = (np.arange(_STRIPES)[:, None] * stripes.shape[1] + groups).reshape(1, -1)
        totals = whole.unpacked(whole.packed.take(numbers[0]))
        return self._candidates(rows, numbers, totals, self._may_win(rows, numbers, totals))

    def _shrinks(self, rows: Array) -> Array:
        """(rows, 1): what `shrink` adds to `theirs`, once a divisor is divided by `own`."""
        shrinks: Array = self.shrink / np.maximum(self.own.take(rows), 1e-200)[:, None]
        return shrinks

    def _may_win(self, rows: Array, columns: Array | None, totals: Totals) -> Array:
        """Ranks by the score times the row's `own`, which is the same along a row."""
        assert totals.counts is not None
        if columns is None:
            factors = self.factors[: len(totals.sums)]
        else:
            factors = self.factors.take(columns, mode="wrap")
        if self.shrink:
            with np.errstate(divide="ignore"):
                factors = 1 / (1 / factors + self._shrinks(rows))
        rough = totals.sums.reshape(len(rows), -1) * factors
        if self.min_common > 1:
            rough *= totals.counts.reshape(rough.shape) >= self.min_common
        if self.allowed.differs_by_row:
            items = self.numbering.items
            items = items if columns is None else items.take(columns, mode="clip")
            rough *= self.allowed.pairs(rows[:, None], np.minimum(items, self.columns - 1))
        # One more than asked for, since one of them may be the item itself.
        return near_the_top(rough, rough, self.top + 1, 0).reshape(-1)

    def _scales(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        items = self.numbering.items.take(columns)
        divisors = self.own.take(rows) * self.theirs.take(items) + self.shrink
        return items, ((items != rows) & (divisors >= _TINY)) / np.maximum(divisors, _TINY)

    def _least_score(self) -> float:
        return max(float(rounded(np.array([self.min_score], float))[0]), _TINY)
