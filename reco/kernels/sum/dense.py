"""Large rows: add each term into one total for every column, a tile of cells at a time."""

from collections.abc import Iterator

import numpy as np

from reco.kernels.matrices import CELL, Pieces
from reco.kernels.ragged import slices_within, spans
from reco.kernels.sum.blocks import gather
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array


def add_up(totals: Array, pieces: Pieces, tuning: SumTuning) -> None:
    """Overwrite `totals`, which has one place for each column and each blank, with a row's sums.

    Complex `totals` also count the terms, in their imaginary parts: one cache miss serves both.
    """
    totals.view(np.uint8).fill(0)
    for columns, terms, _ in _tiles(pieces, tuning, counted=totals.dtype.kind == "c"):
        np.add.at(totals, columns, terms)


def labels_of_largest(wanted: Array, width: int, pieces: Pieces, tuning: SumTuning) -> Array:
    """For each of the `wanted` columns, the label of the first entry that gave its largest term.

    `wanted` ascends, and is below `width`. Queries without labels give −1.
    """
    largest, found = np.full(width, np.inf), np.full(len(wanted), -1)
    largest[wanted] = 0
    for columns, terms, labels in _tiles(pieces, tuning, counted=False):
        if labels is None:
            break
        slots = np.flatnonzero(terms > largest.take(columns))
        columns, terms = columns.take(slots), terms.take(slots)
        np.maximum.at(largest, columns, terms)
        is_largest = terms == largest.take(columns)
        improved, firsts = np.unique(columns[is_largest], return_index=True)
        found[wanted.searchsorted(improved)] = labels.take(slots[is_largest].take(firsts) // CELL)
    return found


def _tiles(
    pieces: Pieces, tuning: SumTuning, *, counted: bool
) -> Iterator[tuple[Array, Array, Array | None]]:
    """A row's columns (intp) and terms in the order of adding, and the label of each cell."""
    for matrix, row in pieces():
        for some in slices_within(row.cell_count, tuning.block_cells):
            cell_count = row.cell_count[some].astype(np.int64, copy=False)
            cells = spans(row.first_cell[some].astype(np.int64, copy=False), cell_count)
            weights = np.ones(len(cell_count)) if row.weights is None else row.weights[some]
            weights = np.repeat(weights + 1j if counted else weights, cell_count)
            labels = None if row.labels is None else row.labels[some].repeat(cell_count)
            for begin in range(0, len(cells), tuning.tile_cells):
                tile = slice(begin, begin + tuning.tile_cells)
                terms = weights[tile].repeat(CELL)
                if matrix.values is not None:
                    np.multiply(terms.real, gather(matrix.values, cells[tile]), out=terms.real)
                columns = gather(matrix.columns, cells[tile]).astype(np.intp)
                yield columns, terms, None if labels is None else labels[tile]
