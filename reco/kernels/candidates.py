"""The kernels of a blend: one proposes candidates, and one finds the terms that concern them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import offsets_of, spans
from reco.types import Array


@dataclass(frozen=True)
class TermsKernel:
    """Each row's stored values in the order of its entries, with their entries' labels as payload.

    With `wanted`, only those in the row's own columns there. A term's column is then its position
    in `wanted.columns`.
    """

    columns: int
    wanted: Csr | None = None

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return cells

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        assert matrix.values is not None and queries.labels is not None
        counts, cells, columns, bounds = _laid_out(matrix, queries)
        if self.wanted is None:
            slots = np.flatnonzero(columns < self.columns)
            columns = columns.take(slots)
        else:
            places, found = (
                np.zeros(self.columns + CELL, np.int32),
                np.empty(len(columns), np.int32),
            )
            ends = pairwise(self.wanted.offsets[first_row:].tolist())
            for (begin, end), (first, last) in zip(pairwise(bounds.tolist()), ends, strict=False):
                own = self.wanted.columns[first:last]
                places[own] = np.arange(first + 1, last + 1)
                places.take(columns[begin:end], out=found[begin:end], mode="clip")
                places[own] = 0
            slots = np.flatnonzero(found != 0)
            columns = found.take(slots) - 1
        cell_of_slot = slots >> 3
        values = matrix.values.reshape(-1).take(
            cells.take(cell_of_slot) * CELL + (slots & CELL - 1)
        )
        labels = queries.labels.repeat(counts).take(cell_of_slot)
        return TopN(np.diff(slots.searchsorted(bounds)), columns, values, labels)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        terms = TopN.concatenate([self.top_n(matrix, piece, row) for matrix, piece in pieces()])
        return TopN(terms.lengths.sum(keepdims=True), terms.columns, terms.scores, terms.payload)


@dataclass(frozen=True)
class ProposingKernel:
    """Each row's `top` columns by the sum of weight × value, unranked and without their sums.

    It adds in float32 in the order of the entries, which makes it several times as quick as the
    exact kernel at this length of list. That order is fixed, so its choice is too.
    """

    columns: int
    top: int
    excluded: Csr

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return cells

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        columns, terms, bounds = self._terms(matrix, queries)
        return self._leaders(columns, terms, bounds, first_row)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        found = (self._terms(matrix, piece)[:2] for matrix, piece in pieces())
        columns, terms = map(np.concatenate, zip(*found, strict=True))
        return self._leaders(columns, terms, np.array([0, len(terms)]), row)

    def _terms(self, matrix: PaddedRows, queries: QueryRows) -> tuple[Array, Array, Array]:
        assert matrix.values is not None and queries.weights is not None
        counts, cells, columns, bounds = _laid_out(matrix, queries)
        terms = matrix.values.take(cells, axis=0).astype(np.float32, copy=False).reshape(-1)
        terms *= queries.weights.astype(np.float32).repeat(counts * CELL)
        return columns, terms, bounds

    def _leaders(self, columns: Array, terms: Array, bounds: Array, first_row: int) -> TopN:
        sums, found = np.zeros(self.columns + CELL, np.float32), []
        last, slots = (
            np.empty(len(sums), np.int32),
            np.arange(np.diff(bounds).max(), dtype=np.int32),
        )
        for row, (begin, end) in enumerate(pairwise(bounds.tolist()), first_row):
            own = columns[begin:end].astype(np.intp)
            np.add.at(sums, own, terms[begin:end])
            sums[self.excluded.columns[slice(*self.excluded.offsets[row : row + 2])]] = 0
            sums[self.columns :] = 0
            last[own] = slots[: len(own)]
            own = own.compress(last.take(own) == slots[: len(own)])
            # A positive float sorts as its bits do, and below them the lower column wins a tie.
            keys = sums.take(own).view(np.int32).astype(np.int64) << 32 | ~own & 0xFFFFFFFF
            sums[own] = 0
            if len(keys) > self.top:
                keys = np.partition(keys, -self.top)[-self.top :]
            found.append(keys[keys >> 32 > 0])
        best = (~np.concatenate(found)).astype(np.uint32)
        return TopN(np.array(list(map(len, found))), best, np.ones(len(best)), best)


def _laid_out(matrix: PaddedRows, queries: QueryRows) -> tuple[Array, Array, Array, Array]:
    """Each entry's number of cells, those cells, their columns end to end, and the rows' bounds."""
    counts = queries.cell_count.astype(np.int64)
    cells = spans(queries.first_cell.astype(np.int64), counts)
    columns = matrix.columns.take(cells, axis=0).reshape(-1)
    return counts, cells, columns, offsets_of(counts).take(queries.offsets) * CELL
