"""Small rows of like size, laid out as one rectangle so that one NumPy call serves them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from reco.kernels.matrices import CELL, PaddedRows, QueryRows
from reco.kernels.ragged import offsets_of, spans
from reco.types import Array


@dataclass(frozen=True)
class Block:
    """Each row has its entries' cells in order, and then one *filler* entry of blank cells.

    A *slot* is a flat position in the rectangle of columns, whose shape is `shape`.
    """

    matrix: PaddedRows
    rows: Array
    """Absolute row numbers."""
    cells: Array
    """int64 rows of `matrix`, shaped (rows, cells in a row)."""
    offsets: Array
    """Where each row's entries start. The arrays below have one value for each entry."""
    cell_count: Array
    weights: Array | None
    labels: Array | None

    @classmethod
    def of(
        cls, matrix: PaddedRows, queries: QueryRows, rows: Array, fillers: Array, first_row: int
    ) -> Self:
        """These `rows` of `queries`, which so many `fillers` cells each bring to one width."""
        starts = queries.offsets.take(rows).astype(np.int64, copy=False)
        entry_counts = queries.offsets.take(rows + 1).astype(np.int64, copy=False) - starts + 1
        offsets, entries = offsets_of(entry_counts), spans(starts, entry_counts)
        # A filler starts as a copy of whichever entry follows its row.
        chosen = {name: a.take(entries, mode="clip") for name, a in queries.entry_arrays().items()}
        first_cell = chosen["first_cell"].astype(np.int64, copy=False)
        cell_count = chosen["cell_count"].astype(np.int64, copy=False)
        last_entries, blank = offsets[1:] - 1, len(matrix) - 1
        first_cell[last_entries], cell_count[last_entries] = blank, fillers
        cells = spans(first_cell, cell_count).reshape(len(rows), -1)
        np.minimum(cells, blank, out=cells)
        weights, labels = chosen.get("weights"), chosen.get("labels")
        return cls(matrix, rows + first_row, cells, offsets, cell_count, weights, labels)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), self.cells.shape[1] * CELL

    def tiles(self, tile_cells: int) -> Iterator[tuple[slice, "Block"]]:
        """Smaller blocks of about `tile_cells`, each with its slice of this one's rows."""
        height = max(tile_cells // self.cells.shape[1], 1)
        for begin in range(0, len(self.rows), height):
            rows = slice(begin, min(begin + height, len(self.rows)))
            offsets = self.offsets[begin : rows.stop + 1]
            entries = slice(offsets[0], offsets[-1])
            yield (
                rows,
                Block(
                    self.matrix,
                    self.rows[rows],
                    self.cells[rows],
                    offsets - offsets[0],
                    self.cell_count[entries],
                    None if self.weights is None else self.weights[entries],
                    None if self.labels is None else self.labels[entries],
                ),
            )

    def by_slot(self, by_entry: Array) -> Array:
        return by_entry.repeat(self.cell_count * CELL)

    def at_slots(self, by_entry: Array, slots: Array) -> Array:
        """The same as `by_slot(by_entry)[slots]`, and faster for a few slots."""
        return by_entry.repeat(self.cell_count).take(slots // CELL, mode="wrap")

    def columns(self) -> Array:
        return gather(self.matrix.columns, self.cells)

    def weights_or_ones(self) -> Array:
        return np.ones(len(self.cell_count)) if self.weights is None else self.weights

    def terms(self) -> Array:
        """weight × value in float64, by slot. Without values, a blank has its entry's weight."""
        if self.matrix.values is None:
            return self.by_slot(self.weights_or_ones())
        terms = gather(self.matrix.values, self.cells).astype(np.float64, copy=False)
        if self.weights is not None:
            terms *= self.by_slot(self.weights)
        return terms

    def terms_at(self, slots: Array) -> Array:
        """The same as `terms()[slots]`, without reading the other values."""
        if self.matrix.values is None:
            return self.at_slots(self.weights_or_ones(), slots)
        positions = self.cells.take(slots // CELL, mode="wrap")
        positions *= CELL
        positions += slots & (CELL - 1)
        terms = self.matrix.values.reshape(-1).take(positions, mode="wrap")
        terms = terms.astype(np.float64, copy=False)
        if self.weights is not None:
            terms *= self.at_slots(self.weights, slots)
        return terms


def gather(table: Array, cells: Array) -> Array:
    """These rows of a (cells, CELL) table, flat and end to end."""
    if table.itemsize * CELL > 32:
        # NumPy copies wider rows by `memcpy`, one cache miss after another. Reading one value of
        # each first lets the misses overlap.
        table.reshape(-1).take(cells * CELL, mode="wrap")
    # No index is out of range, and "wrap" is the fastest mode.
    return table.take(cells, axis=0, mode="wrap").reshape(-1)


def split_off_values(columns: Array, value_bits: int) -> Array:
    """The values that ride in the low bits of `columns`, which are left without them."""
    values = columns & ((1 << value_bits) - 1)
    columns >>= value_bits
    return values


def slices_of_like_width(widths: Array, begin: int, end: int, block_cells: int) -> Iterator[slice]:
    """Cut the ascending `widths[begin:end]` into blocks of about `block_cells`."""
    while begin < end:
        narrowest = int(widths[begin])
        like = int(widths.searchsorted(narrowest * 9 // 8 + 1, "right"))
        stop = min(end, like, begin + max(block_cells // narrowest, 1))
        yield slice(begin, stop)
        begin = stop
