"""The summing kernels: add up the weighted rows that a query points at. See docs/summing.md.

A score is `rounded(exact sum × scale)`, whichever path its row takes and whatever the order of its
terms. `SummingKernel` and `MeasureKernel` differ in the scale, and in what may not be listed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import ClassVar, NamedTuple, Self

import numpy as np

from reco.kernels.allowed import Allowed
from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, QueryRows, TopN, blank_cell
from reco.kernels.ragged import offsets_of, slices_of_like_size, spans, stable_order
from reco.kernels.rank import cuts_below, ranked
from reco.kernels.totals import (
    Cells,
    SumTuning,
    Totals,
    exact_sums,
    rounded,
    shared_slots,
    tiles_of_row,
)
from reco.types import Array, Mask

__all__ = ["MeasureKernel", "Numbering", "SumTuning", "SummingKernel"]

_TINY = float(np.finfo(float).tiny)


class _Candidates(NamedTuple):
    """For each of `rows`, every column that makes its list and a few that do not, unranked.

    `rows` are absolute row numbers. The last four arrays are ragged by `lengths`.
    """

    rows: Array
    lengths: Array
    columns: Array
    """As the prepared matrix has them."""
    sums: Array
    errors: Array
    payload: Array


class _RowSums(ABC):
    """A `Kernel`. Beyond the result, its memory is a few blocks and one row of totals."""

    counted: ClassVar[bool]
    """Whether the payload is the number of terms."""
    columns: int
    top: int
    tuning: SumTuning
    value_bits = 0

    @abstractmethod
    def _excluded(self, rows: Array) -> Csr | None:
        """The columns that each of these rows may not list."""

    @abstractmethod
    def _may_win(self, rows: Array, columns: Array | None, totals: Totals) -> Array:
        """For each of the totals, whether it may be listed.

        `columns` is (rows, width), or None for one row whose places are its columns.
        """

    @abstractmethod
    def _scales(self, rows: Array, columns: Array) -> tuple[Array, Array | float]:
        """For pairs of a row and a prepared column: the real column, and the sum's factor."""

    @abstractmethod
    def _least_score(self) -> float:
        """The lowest score to list. It is above 0."""

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        def pieces_of(row: int) -> Pieces:
            return [(matrix, queries.rows(slice(row - first_row, row - first_row + 1)))].copy

        filled = queries.cells_per_row()
        widths = (filled + self._spare_cells(first_row, len(queries))) * (filled * self.top > 0)
        order = stable_order(np.minimum(widths, 1 << 30))
        widths, (least, most) = widths.take(order), self.tuning.dense_cells
        dense_cells = min(max(self.columns // (4 * CELL), least), most)
        idle, short = widths.searchsorted([0, dense_cells], side="right").tolist()

        def short_rows() -> Iterator[_Candidates]:
            for some in slices_of_like_size(widths, idle, short, self.tuning.block_cells):
                rows = order[some]
                block = queries.rectangle(rows, widths[some.stop - 1] - filled[rows], len(matrix))
                yield from self._of_short_rows(matrix, Cells(*block), rows + first_row)

        long_rows = (self._of_long_row(pieces_of(row), row) for row in order[short:] + first_row)
        batches = _batched(chain(short_rows(), long_rows), self.tuning.ranked_at_once)
        lists = [self._ranked(batch, pieces_of) for batch in batches]
        if len(order) == len(lists) == 1:
            return lists[0]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return TopN.concatenate([TopN.empty(idle), *lists]).take(places)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        if not self.top:
            return TopN.empty(1)
        return self._ranked(self._of_long_row(pieces, row), lambda _: pieces)

    def _spare_cells(self, first_row: int, count: int) -> Array | int:
        """The blank cells that each row needs at its end, to hold its `_excluded` columns."""
        return 0

    def _of_short_rows(
        self, matrix: PaddedRows, block: Cells, rows: Array
    ) -> Iterator[_Candidates]:
        """Each column of a row is added up in one of the slots that hold it."""
        width, excluded = block.indexes.shape[1] * CELL, self._excluded(rows)
        if excluded is not None:
            lengths = excluded.lengths
            excluded_slots = spans(np.arange(1, len(rows) + 1) * width - lengths, lengths)
        height = max(self.tuning.tile_cells * CELL // width, 1)
        for begin in range(0, len(rows), height):
            some = slice(begin, min(begin + height, len(rows)))
            tile = block.part(some)
            columns, terms = tile.terms(matrix, self.value_bits)
            if excluded is not None:
                if matrix.values is None:
                    terms *= columns < self.columns
                entries = slice(excluded.offsets[begin], excluded.offsets[some.stop])
                banned = excluded_slots[entries] - begin * width
                columns[banned] = excluded.columns[entries]
            columns = columns.reshape(-1, width)
            places = shared_slots(columns, self.columns + CELL, self.tuning.lookup_size)
            totals = Totals(len(terms), self.counted)
            totals.add(places, terms)
            if excluded is not None:
                totals.clear(places.take(banned))
            may_win = self._may_win(rows[some], columns, totals)
            if tile.labels is not None:
                slots = may_win.take(places, mode="wrap").nonzero()[0]
                labels = tile.labels.take(slots >> 3, mode="wrap")
                totals.note_largest(places.take(slots), terms.take(slots), labels)
            yield self._candidates(rows[some], columns, totals, may_win)

    def _of_long_row(self, pieces: Pieces, row: int) -> _Candidates:
        """Every column has a total of its own."""
        rows, totals = np.array([row]), Totals(self.columns + CELL, self.counted)
        for matrix, tile in tiles_of_row(pieces, self.tuning):
            columns, terms = tile.terms(matrix, self.value_bits)
            places = columns.astype(np.intp)
            totals.add(places, terms)
            if tile.labels is not None:
                totals.note_largest(places, terms, tile.labels.repeat(CELL))
        totals.clear(slice(self.columns, None))
        if (excluded := self._excluded(rows)) is not None:
            totals.clear(excluded.columns)
        return self._candidates(rows, None, totals, self._may_win(rows, None, totals))

    def _candidates(
        self, rows: Array, columns: Array | None, totals: Totals, may_win: Mask
    ) -> _Candidates:
        places = may_win.nonzero()[0]
        ends = places.searchsorted(np.arange(len(rows) + 1) * (len(totals.sums) // len(rows)))
        found = places if columns is None else columns.take(places)
        sums, errors = totals.sums.take(places), totals.errors(places, len(rows))
        return _Candidates(rows, ends[1:] - ends[:-1], found, sums, errors, totals.payload(places))

    def _ranked(self, found: _Candidates, pieces_of: Callable[[int], Pieces]) -> TopN:
        rows, payload = found.rows.repeat(found.lengths), found.payload
        columns, scales = self._scales(rows, found.columns)
        scores = rounded((found.sums + found.errors) * scales)
        # Where both ends of the error round alike, so does the exact sum between them.
        if (unsure := scores != rounded((found.sums - found.errors) * scales)).any():
            sums, places = found.sums.copy(), unsure.nonzero()[0]
            for own in np.split(places, np.diff(rows[places]).nonzero()[0] + 1):
                pieces = pieces_of(int(rows[own[0]]))
                sums[own] = exact_sums(found.columns[own], pieces, self.value_bits, self.tuning)
            scores = rounded(sums * scales)
        offsets, listed = offsets_of(found.lengths), scores >= self._least_score()
        if not listed.all():
            offsets -= np.flatnonzero(~listed).searchsorted(offsets)
            scores, columns, payload = scores[listed], columns[listed], payload[listed]
        chosen, lengths = ranked(offsets, scores, columns, self.top)
        payload = payload.take(chosen).astype(np.int64, copy=False)
        return TopN(lengths, columns.take(chosen), scores.take(chosen), payload)


def _batched(found: Iterable[_Candidates], limit: int) -> Iterator[_Candidates]:
    """Join neighbours while their rows × their longest row, which ranking needs, is in `limit`."""
    batch: list[_Candidates] = []
    rows = longest = 0
    for more in found:
        more_longest = max(int(more.lengths.max()), 1)
        rows, longest = rows + len(more.rows), max(longest, more_longest)
        if batch and rows * longest > limit:
            yield _Candidates(*map(np.concatenate, zip(*batch, strict=True)))
            batch, rows, longest = [], len(more.rows), more_longest
        batch.append(more)
    if batch:
        yield _Candidates(*map(np.concatenate, zip(*batch, strict=True)))


@dataclass(frozen=True)
class SummingKernel(_RowSums):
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

    def _spare_cells(self, first_row: int, count: int) -> Array:
        offsets = self.excluded.offsets[first_row : first_row + count + 1]
        cells: Array = (offsets[1:] - offsets[:-1] + CELL - 1) // CELL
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
        return (highs > cuts_below(lows, self.top, self.cutoff)).reshape(-1)

    def _scales(self, rows: Array, columns: Array) -> tuple[Array, Array | float]:
        return columns.astype(np.int32), 1.0 if self.factors is None else self.factors.take(columns)

    def _least_score(self) -> float:
        return max(float(np.nextafter(rounded(np.array([self.cutoff], float))[0], np.inf)), _TINY)


@dataclass(frozen=True)
class Numbering:
    """`MeasureKernel` adds by an item's *number*, and maps only the candidates back to indexes.

    Numbers rise with size, so the few items that get most terms share a few cache lines. Blanks
    keep their places at the end.
    """

    numbers: Array
    """(items + CELL,) by item index, in the type of a stored cell."""
    items: Array
    """The inverse, as int32."""
    value_bits: int
    """If not 0, a whole-number value is stored in so many bits below its number, in one uint32."""

    @classmethod
    def build(cls, sizes: Array, whole_bits: int = 0) -> Self:
        """`sizes` are int64. `whole_bits` is the length of the matrix's largest value, where all
        values are whole numbers below 2¹⁶, and otherwise 0.
        """
        count = len(sizes) + CELL
        value_bits = whole_bits if count << whole_bits <= 1 << 32 else 0
        items = np.append(stable_order(sizes), np.arange(len(sizes), count)).astype(np.int32)
        numbers = np.empty(count, np.uint32 if value_bits else blank_cell(len(sizes)).dtype)
        numbers[items] = np.arange(count)
        return cls(numbers, items, value_bits)


@dataclass(frozen=True)
class MeasureKernel(_RowSums):
    """A sum of terms that are not negative, over a divisor. The payload is the number of terms.

    rp3beta (Paudel et al., 2016) is S / (a^α · b^β), where S sums 1 / d^α: `own` is a^α, and
    `theirs` b^β. Cosine is P / (√A · √B + h), where P sums the products of the weights.
    """

    counted = True
    numbering: Numbering
    own: Array
    theirs: Array
    """float64 by item index: a pair's divisor is own × theirs + shrink."""
    divisors: Array
    """`theirs` by number, and ∞ for blanks and for items that no list may hold."""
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
        divisors = np.append(np.where(allowed.listable & (theirs > 0), theirs, np.inf), [np.inf])
        return cls(
            numbering,
            own,
            theirs,
            divisors.take(numbering.items, mode="clip"),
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

    def _may_win(self, rows: Array, columns: Array | None, totals: Totals) -> Array:
        """Ranks by the score times the row's `own`, which is the same along a row."""
        assert totals.counts is not None
        divisors = self.divisors if columns is None else self.divisors.take(columns, mode="wrap")
        if self.shrink:
            divisors = divisors + self.shrink / np.maximum(self.own.take(rows), 1e-200)[:, None]
        rough = totals.sums.reshape(len(rows), -1) / divisors
        if self.min_common > 1:
            rough *= totals.counts.reshape(rough.shape) >= self.min_common
        if self.allowed.differs_by_row:
            items = self.numbering.items
            items = items if columns is None else items.take(columns, mode="wrap")
            rough *= self.allowed.pairs(rows[:, None], np.minimum(items, self.columns - 1))
        # One more than asked for, since one of them may be the item itself.
        return (rough > cuts_below(rough, self.top + 1, 0)).reshape(-1)

    def _scales(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        items = self.numbering.items.take(columns)
        divisors = self.own.take(rows) * self.theirs.take(items) + self.shrink
        return items, ((items != rows) & (divisors >= _TINY)) / np.maximum(divisors, _TINY)

    def _least_score(self) -> float:
        return max(float(rounded(np.array([self.min_score], float))[0]), _TINY)
