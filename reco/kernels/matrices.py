"""What both kernels read and return.

Every job is one sparse product, of which each row's best N columns are kept. The left matrix is
`QueryRows`, whose entries point at rows of the right one, `PaddedRows`. The result is `TopN`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol, Self

import numpy as np

from reco.kernels.ragged import offsets_of, slices_within, spans, sum_by_row
from reco.types import Array, Mask

CELL = 8
"""Columns in one cell. NumPy copies rows of up to 32 bytes without calling `memcpy`, which lets
the processor overlap their cache misses: a third of the time of wider rows."""
LARGEST_WEIGHT = 1e50
"""Keeps every sum, and cosine's squares of sums of products, finite."""
MOST_HALF_LIVES = 500
"""Older rows decay no further: a weight that rounded to 0 would cost its user their list."""
_ENTRIES_AT_ONCE = 1 << 16
_RENUMBERED_AT_ONCE = 1 << 12


@dataclass(frozen=True)
class Csr:
    """Row i holds `columns[offsets[i]:offsets[i + 1]]`. `offsets` is int64 and starts at 0."""

    offsets: Array
    columns: Array
    values: Array | None = None
    """float64 or a narrower type that holds them exactly, or None where every entry is 1."""

    @classmethod
    def empty(cls, rows: int) -> "Csr":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.uint32))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def row_of_each(self) -> Array:
        return np.repeat(np.arange(len(self)), self.lengths)

    def rows(self, some: slice) -> "Csr":
        offsets = self.offsets[some.start : some.stop + 1]
        return self.with_entries(offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def take(self, rows: Array) -> "Csr":
        starts = self.offsets.take(rows)
        lengths = self.offsets.take(rows + 1) - starts
        return self.with_entries(offsets_of(lengths), spans(starts, lengths))

    def where(self, kept: Mask) -> "Csr":
        """The same rows, with only the entries that are `kept`."""
        return self.with_entries(offsets_of(kept).take(self.offsets), np.flatnonzero(kept))

    def with_entries(self, offsets: Array, entries: Array | slice) -> "Csr":
        values = None if self.values is None else self.values[entries]
        return Csr(offsets, self.columns[entries], values)


@dataclass(frozen=True)
class PaddedRows:
    """A sparse matrix whose rows lie in consecutive *cells*: rows of tables shaped (cells, CELL).

    A row's last cell is padded with blanks, whose columns are past the last real one and whose
    values are 0. The last cell of the whole table is all blanks. A kernel's `prepare` may recode
    the tables, and then only that kernel can read them.
    """

    columns: Array
    """uint16 or uint32: see `blank_cell`."""
    values: Array | None = None
    """float64 or a narrower type that holds them exactly, or None where every entry is 1."""

    def __len__(self) -> int:
        return len(self.columns)

    def tables(self) -> dict[str, Array]:
        """The tables that it has, by the names of their fields."""
        return _arrays_of(self)

    def renumbered(self, numbers: Array) -> Array:
        """A new table of `numbers[columns]`."""
        table = np.empty(self.columns.shape, numbers.dtype)
        for begin in range(0, len(table), _RENUMBERED_AT_ONCE):  # `take` widens indexes to int64.
            some = slice(begin, begin + _RENUMBERED_AT_ONCE)
            numbers.take(self.columns[some], out=table[some], mode="clip")
        return table

    def take(self, cells: Array | slice) -> Self:
        if isinstance(cells, slice):
            return type(self)(**{name: table[cells] for name, table in self.tables().items()})
        tables = self.tables().items()
        return type(self)(**{name: t.take(cells, axis=0, mode="clip") for name, t in tables})


@dataclass(frozen=True)
class QueryRows:
    """The rows of `PaddedRows` that each row of the product combines, in the order of adding.

    Row i has the entries from `offsets[i]` to `offsets[i + 1]`. The other arrays have one value
    for each entry. The integers may be of any width, signed or not.
    """

    offsets: Array
    first_cell: Array
    cell_count: Array
    weights: Array | None = None
    """Not negative, and float64 unless the values are whole too. None where all weigh 1."""
    labels: Array | None = None
    """What `because` reports of the entry that gave a sum's largest term."""
    quotas: Array | None = None
    """How many columns the entry may pass on: see `kernels.quota`."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def entry_arrays(self) -> dict[str, Array]:
        """The arrays that it has with one value for each entry, by the names of their fields."""
        return {name: array for name, array in _arrays_of(self).items() if name != "offsets"}

    def cells_per_row(self) -> Array:
        return sum_by_row(self.cell_count, self.offsets)

    def rows(self, some: slice) -> "QueryRows":
        offsets = self.offsets[some.start : some.stop + 1]
        return self._with_entries(offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def rectangle(
        self, rows: Array, fillers: Array, matrix_cells: int
    ) -> tuple[Array, Array | None, Array | None]:
        """The cells of `rows` as int64, and each cell's weight and label, all (len(rows), width).

        Row i ends in `fillers[i]` times the matrix's blank cell, which must make all equally wide.
        """
        starts = self.offsets.take(rows).astype(np.int64, copy=False)
        sizes = self.offsets.take(rows + 1).astype(np.int64, copy=False) - starts + 1
        # The fillers are one more entry, which starts as a copy of whichever follows the row.
        entries, last_entries = spans(starts, sizes), sizes.cumsum() - 1
        first_cell = self.first_cell.take(entries, mode="clip").astype(np.int64, copy=False)
        counts = self.cell_count.take(entries, mode="clip").astype(np.int64, copy=False)
        first_cell[last_entries], counts[last_entries] = matrix_cells - 1, fillers
        cells = spans(first_cell, counts).reshape(len(rows), -1)

        def by_cell(array: Array | None) -> Array | None:
            if array is None:
                return None
            return array.take(entries, mode="clip").repeat(counts).reshape(cells.shape)

        np.minimum(cells, matrix_cells - 1, out=cells)
        return cells, by_cell(self.weights), by_cell(self.labels)

    def as_one_row(self, entries: slice) -> "QueryRows":
        return self._with_entries(np.array([0, entries.stop - entries.start]), entries)

    def _with_entries(self, offsets: Array, entries: slice) -> "QueryRows":
        return QueryRows(offsets, **{n: array[entries] for n, array in self.entry_arrays().items()})


@dataclass(frozen=True)
class TopN:
    """Each row's list, by score descending and then column ascending.

    `lengths` (int64) has one value for each row, and the other arrays one for each entry.
    """

    lengths: Array
    columns: Array
    scores: Array
    payload: Array
    """One integer: the users in common, or the label behind `because`. −1 for none."""

    @classmethod
    def empty(cls, rows: int) -> "TopN":
        nothing = np.empty(0, np.int32)
        return cls(np.zeros(rows, np.int64), nothing, np.empty(0), nothing)

    @classmethod
    def concatenate(cls, blocks: Sequence["TopN"]) -> "TopN":
        if len(blocks) <= 1:
            return blocks[0] if blocks else cls.empty(0)
        return cls(*(np.concatenate([getattr(b, f.name) for b in blocks]) for f in fields(cls)))

    def row_of_each(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def take(self, rows: Array) -> "TopN":
        lengths = self.lengths.take(rows)
        return self.with_entries(lengths, spans(offsets_of(self.lengths).take(rows), lengths))

    def where(self, kept: Mask) -> "TopN":
        """The same rows, with only the entries that are `kept`."""
        return self.with_entries(sum_by_row(kept, offsets_of(self.lengths)), np.flatnonzero(kept))

    def with_entries(self, lengths: Array, entries: Array) -> "TopN":
        return TopN(lengths, *(a.take(entries) for a in (self.columns, self.scores, self.payload)))


Pieces = Callable[[], Iterable[tuple[PaddedRows, QueryRows]]]
"""Gives one row's entries a few at a time, in order, each time with the cells they point at."""


class Kernel(Protocol):
    """One way to turn rows of the product into lists. Its arrays may be read-only."""

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        """Stored cells as the other methods want them. Each cell is converted on its own."""

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        """The lists of the rows numbered from `first_row`."""

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        """The same list as `top_n` would give, for a row too large to hold whole."""


def cells_for(lengths: Array) -> Array:
    """How many cells rows of these lengths fill. The dtype is kept, and cannot overflow."""
    counts: Array = lengths // CELL + (lengths & (CELL - 1) > 0)
    return counts


def blank_cell(columns: int) -> Array:
    """Values past the last column. They differ, so that counting them is not one serial chain."""
    dtype = np.uint16 if columns + CELL <= 1 << 16 else np.uint32
    return np.arange(columns, columns + CELL, dtype=dtype)


def blank_table(cells: int, columns: int) -> Array:
    return np.repeat(blank_cell(columns)[None], cells, axis=0)


def pad_rows(matrix: Csr, columns: int, left_out: Mask | None = None) -> PaddedRows:
    """The rows in their order. Each fills `cells_for` its length, or no cells if `left_out`."""
    lengths = matrix.lengths
    cell_count = cells_for(lengths)
    first_cell = offsets_of(cell_count if left_out is None else cell_count * ~left_out)
    blank, first_cell = first_cell[-1], first_cell[:-1]
    spare = 0
    if left_out is not None:  # They are written past the end, which is cheaper than a filter.
        first_cell[left_out], spare = blank + 1, cell_count[left_out].max(initial=0)
    table = blank_table(blank + 1 + spare, columns)
    values = None if matrix.values is None else np.zeros(table.shape, matrix.values.dtype)
    for rows in slices_within(lengths, _ENTRIES_AT_ONCE):
        places, some = spans(first_cell[rows] * CELL, lengths[rows]), matrix.rows(rows)
        table.ravel()[places] = some.columns.astype(table.dtype, copy=False)
        if values is not None:
            values.ravel()[places] = some.values
    return PaddedRows(table, values).take(slice(blank + 1))


def _arrays_of(record: PaddedRows | QueryRows) -> dict[str, Array]:
    named = ((field.name, getattr(record, field.name)) for field in fields(record))
    return {name: array for name, array in named if array is not None}
