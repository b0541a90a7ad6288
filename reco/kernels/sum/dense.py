"""Large rows: add each term into one total for every column, a tile of cells at a time."""

from collections.abc import Iterator

import numpy as np

from reco.kernels.matrices import CELL, Pieces
from reco.kernels.ragged import slices_within, spans
from reco.kernels.sum.blocks import gather, split_off_values
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array


def sums(width: int, pieces: Pieces, tuning: SumTuning) -> Array:
    """A row's float64 sums. `width` has one place for each column and each blank."""
    totals = np.zeros(width)
    for columns, terms, _ in _tiles(pieces, tuning):
        np.add.at(totals, columns, terms)
    return totals


def sums_and_counts(
    width: int, pieces: Pieces, tuning: SumTuning, value_bits: int
) -> tuple[Array, Array]:
    """Like `sums`, with the number of terms in each. For `value_bits`, see `Numbering`."""
    totals, counts = np.zeros(width), np.zeros(width, np.int32)
    for columns, terms, _ in _tiles(pieces, tuning, value_bits):
        np.add.at(totals, columns, terms)
        np.add.at(counts, columns, np.int32(1))  # It is only fast when the dtypes match.
    return totals, counts


def whole_sums_and_counts(
    width: int, pieces: Pieces, tuning: SumTuning, value_bits: int
) -> tuple[Array, Array]:
    """The same for sums that fit in int32. Each has its count above it, and one pass adds both."""
    totals = np.zeros(width, "<i8")
    for columns, terms, _ in _tiles(pieces, tuning, value_bits, np.uint32):
        np.add.at(totals, columns, terms + np.int64(1 << 32))
    return totals.astype(np.int32), totals.view("<i4")[1::2]


def labels_of_largest(wanted: Array, width: int, pieces: Pieces, tuning: SumTuning) -> Array:
    """For each of the `wanted` columns, the label of the first entry that gave its largest term.

    `wanted` ascends, and is below `width`. Queries without labels give −1.
    """
    largest, found = np.full(width, np.inf), np.full(len(wanted), -1)
    largest[wanted] = 0
    for columns, terms, labels in _tiles(pieces, tuning):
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
    pieces: Pieces, tuning: SumTuning, value_bits: int = 0, dtype: type[np.number] = np.float64
) -> Iterator[tuple[Array, Array, Array | None]]:
    """A row's columns (intp) and terms in the order of adding, and the label of each cell."""
    for matrix, row in pieces():
        for some in slices_within(row.cell_count, tuning.block_cells):
            cell_count = row.cell_count[some].astype(np.int64, copy=False)
            cells = spans(row.first_cell[some].astype(np.int64, copy=False), cell_count)
            weights = np.ones(len(cell_count)) if row.weights is None else row.weights[some]
            weights = weights.astype(dtype, copy=False).repeat(cell_count)
            labels = None if row.labels is None else row.labels[some].repeat(cell_count)
            for begin in range(0, len(cells), tuning.dense_tile_cells):
                tile = slice(begin, begin + tuning.dense_tile_cells)
                columns, terms = gather(matrix.columns, cells[tile]), weights[tile].repeat(CELL)
                if value_bits:
                    terms *= split_off_values(columns, value_bits)
                elif matrix.values is not None:
                    terms *= gather(matrix.values, cells[tile])
                yield columns.astype(np.intp), terms, None if labels is None else labels[tile]
