"""The steps that both summing kernels share: lay rows out, add them up, cut, and rank.

A score is `rounded(exact sum × scale)`, whichever path its row takes and whatever the order of its
terms. See docs/summing.md.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np

from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import offsets_of, slices_of_like_size, stable_order
from reco.kernels.rank import ranked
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

_MOST_EVEN = 48
"""Rows with more entries are too seldom equally long to fill a rectangle."""


class Candidates(NamedTuple):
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


class RowSums(ABC):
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

        widths, (least, most) = queries.cells_per_row() * (self.top > 0), self.tuning.dense_cells
        dense_cells = min(max(int(self.columns * self.tuning.dense_share / CELL), least), most)
        if len(queries) == 1 and 0 < widths[0] <= dense_cells:  # As for a live answer: few calls.
            block = Cells.of(queries, slice(None)).part(np.newaxis)
            [found] = self._of_short_rows(matrix, block, np.array([first_row]))
            return self._ranked(found, pieces_of)
        idle, long = np.flatnonzero(widths == 0), np.flatnonzero(widths > dense_cells)
        order = [idle]

        def short_rows() -> Iterator[Candidates]:
            for rows, block in self._blocks(queries, widths * (widths <= dense_cells), len(matrix)):
                order.append(rows)
                yield from self._of_short_rows(matrix, block, rows + first_row)

        long_rows = (self._of_whole_row(pieces_of(row), row) for row in (long + first_row).tolist())
        batches = _batched(chain(short_rows(), long_rows), self.tuning.ranked_at_once)
        lists = [self._ranked(batch, pieces_of) for batch in batches]
        places = np.empty(len(queries), np.int64)
        places[np.concatenate([*order, long])] = np.arange(len(queries))
        return TopN.concatenate([TopN.empty(len(idle)), *lists]).take(places)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        if not self.top:
            return TopN.empty(1)
        return self._ranked(self._of_long_row(pieces, row), lambda _: pieces)

    def _blocks(
        self, queries: QueryRows, widths: Array, matrix_cells: int
    ) -> Iterator[tuple[Array, Cells]]:
        """The rows that have a width, in rectangles of like ones.

        Item lists are mostly full, and so equally long. Rows that point only at such are copied a
        list at a time, which is three times as fast as a cell at a time.
        """
        stretch, limit = int(queries.cell_count.max(initial=0)), self.tuning.block_cells
        lengths = np.diff(queries.offsets)
        even = lengths * ((widths == lengths * stretch) & (widths > 0) & (lengths <= _MOST_EVEN))
        for length in np.flatnonzero(np.bincount(even)[1:]) + 1:
            rows = np.flatnonzero(even == length)
            entries = queries.offsets.take(rows).astype(np.int64)[:, None] + np.arange(length)
            arrays = queries.weights, queries.labels
            weights, labels = (None if each is None else each.take(entries) for each in arrays)
            yield rows, Cells(queries.first_cell.take(entries), weights, labels, stretch)
        rest = np.flatnonzero((even == 0) & (widths > 0))
        rest = rest.take(stable_order(widths.take(rest)))
        widths = widths.take(rest)
        for some in slices_of_like_size(widths, 0, len(rest), limit):
            fillers = widths[some.stop - 1] - widths[some]
            yield rest[some], Cells(*queries.rectangle(rest[some], fillers, matrix_cells))

    def _of_short_rows(self, matrix: PaddedRows, block: Cells, rows: Array) -> Iterator[Candidates]:
        """Each column of a row is added up in one of the slots that hold it."""
        width, excluded = block.indexes.shape[1] * block.stretch * CELL, self._excluded(rows)
        height = max(self.tuning.tile_cells * CELL // width, 1)
        for begin in range(0, len(rows), height):
            some = slice(begin, min(begin + height, len(rows)))
            tile, own = block.part(some), None if excluded is None else excluded.rows(some)
            columns, terms = tile.terms(matrix, self.value_bits)
            if own is not None and matrix.values is None:
                terms *= columns < self.columns
            columns = columns.reshape(-1, width)
            places = shared_slots(columns, self.columns + CELL, own, self.tuning.lookup_size)
            totals = Totals.zeros(len(terms) + 1, self.counted)
            totals.add(places, terms)
            totals.drop_last()
            may_win = self._may_win(rows[some], columns, totals)
            if tile.labels is not None:
                slots = may_win.take(places, mode="clip").nonzero()[0]
                labels = tile.labels.take(slots // (CELL * tile.stretch), mode="wrap")
                totals.note_largest(places.take(slots), terms.take(slots), labels)
            yield self._candidates(rows[some], columns, totals, may_win)

    def _of_whole_row(self, pieces: Pieces, row: int) -> Candidates:
        """`_of_long_row`, for a row that is one piece."""
        return self._of_long_row(pieces, row)

    def _of_long_row(self, pieces: Pieces, row: int) -> Candidates:
        """Every column has a total of its own."""
        rows, totals = np.array([row]), Totals.zeros(self.columns + CELL, self.counted)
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
    ) -> Candidates:
        places = may_win.nonzero()[0]
        ends = places.searchsorted(np.arange(len(rows) + 1) * (len(totals.sums) // len(rows)))
        found = places if columns is None else columns.take(places)
        sums, errors = totals.sums.take(places), totals.errors(places, len(rows))
        return Candidates(rows, ends[1:] - ends[:-1], found, sums, errors, totals.payload(places))

    def _ranked(self, found: Candidates, pieces_of: Callable[[int], Pieces]) -> TopN:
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


def _batched(found: Iterable[Candidates], limit: int) -> Iterator[Candidates]:
    """Join neighbours while their rows × their longest row, which ranking needs, is in `limit`."""
    batch: list[Candidates] = []
    rows = longest = 0
    for more in found:
        more_longest = max(int(more.lengths.max()), 1)
        rows, longest = rows + len(more.rows), max(longest, more_longest)
        if batch and rows * longest > limit:
            yield Candidates(*map(np.concatenate, zip(*batch, strict=True)))
            batch, rows, longest = [], len(more.rows), more_longest
        batch.append(more)
    if batch:
        yield Candidates(*map(np.concatenate, zip(*batch, strict=True)))
