"""A kernel that adds nothing up: it gives the terms of a product as they are."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import offsets_of, spans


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
        counts = queries.cell_count.astype(np.int64)
        cells = spans(queries.first_cell.astype(np.int64), counts)
        columns = matrix.columns.take(cells, axis=0).reshape(-1)
        bounds = offsets_of(counts).take(queries.offsets) * CELL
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
