"""Adding up the terms of a sparse product by column, in one pass. See docs/summing.md.

A *term* is an entry's weight × one value of the row that the entry points at. Terms are added in
float64 in any order, and `Totals.errors` bounds what that order can have changed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, QueryRows
from reco.kernels.ragged import slices_within, spans
from reco.types import Array

_SPARE_BITS = (1 << 29) - 1
"""The low bits of a float64, which a float32 lacks."""
_ROUNDING_OFFSET = (1 << 28) + 0x9E377
"""A little over half a step. Sums of float32 values often lie exactly halfway between two steps,
and each would need `exact_sums` to say which way it rounds."""
_SLOTS_PER_CALL = 8192


@dataclass(frozen=True)
class SumTuning:
    """Changes speed and memory, and never results."""

    block_cells: int = 1 << 16
    """Cells laid out at once: enough to spread the cost of NumPy's calls over many rows."""
    tile_cells: int = 8000
    """Cells gathered and added at once: few enough to stay in the processor's cache."""
    dense_share: float = 0.17
    dense_cells: tuple[int, int] = (1 << 11, 1 << 17)
    """A row gets a total for every column once its terms are `dense_share` of the columns. That
    threshold, in cells, is held between these bounds."""
    lookup_size: int = 1 << 20
    """Rows × columns that `shared_slots` looks up at once."""
    ranked_at_once: int = 1 << 16
    """Candidates ranked together."""


class Cells(NamedTuple):
    """Stretches of the right matrix: each one's first cell, and its entry's weight and label.

    The arrays have one shape.
    """

    indexes: Array
    weights: Array | None
    labels: Array | None
    stretch: int = 1
    """The cells in each."""

    @classmethod
    def of(cls, queries: QueryRows, entries: slice) -> Self:
        """Flat, with one for each cell of these entries."""
        counts = queries.cell_count[entries].astype(np.int64, copy=False)
        return cls(
            spans(queries.first_cell[entries].astype(np.int64, copy=False), counts),
            None if queries.weights is None else queries.weights[entries].repeat(counts),
            None if queries.labels is None else queries.labels[entries].repeat(counts),
        )

    def part(self, some: slice | None) -> "Cells":
        indexes, weights, labels, stretch = self
        return Cells(
            indexes[some],
            None if weights is None else weights[some],
            None if labels is None else labels[some],
            stretch,
        )

    def terms(
        self, matrix: PaddedRows, value_bits: int, dtype: type = float
    ) -> tuple[Array, Array]:
        """The column and the term of each of the cells' slots, as two new flat arrays.

        Without values, a blank's term is its entry's weight. For `value_bits`, see `Numbering`.
        """
        columns, values = self._gather(matrix.columns), None
        if value_bits:
            values = columns & ((1 << value_bits) - 1)
            columns >>= value_bits
        elif matrix.values is not None:
            values = self._gather(matrix.values)
        if self.weights is None:
            return columns, np.ones(len(columns)) if values is None else np.asarray(values, float)
        terms: Array = self.weights.astype(dtype, copy=False).repeat(CELL * self.stretch)
        if values is not None:
            terms *= values
        return columns, terms

    def _gather(self, table: Array) -> Array:
        """The stretches of a (cells, CELL) table, flat and end to end."""
        cell_bytes = table.itemsize * CELL
        if self.stretch > 1:
            count, kind = len(table) - self.stretch + 1, f"V{cell_bytes * self.stretch}"
            stretches: Array = np.ndarray(count, kind, table, strides=(cell_bytes,))
            return stretches[self.indexes.reshape(-1)].view(table.dtype)
        if cell_bytes > 32:
            # NumPy copies wider rows by `memcpy`, one cache miss after another. Reading one value
            # of each first lets the misses overlap.
            table.reshape(-1).take(self.indexes * CELL, mode="wrap")
        # No index is out of range, and "wrap" is the fastest mode.
        return table.take(self.indexes, axis=0, mode="wrap").reshape(-1)


def tiles_of_row(pieces: Pieces, tuning: SumTuning) -> Iterator[tuple[PaddedRows, Cells]]:
    """The cells of one row of any length, `tile_cells` at a time."""
    for matrix, row in pieces():
        for some in slices_within(row.cell_count, tuning.block_cells):
            cells = Cells.of(row, some)
            for begin in range(0, len(cells.indexes), tuning.tile_cells):
                yield matrix, cells.part(slice(begin, begin + tuning.tile_cells))


def shared_slots(
    columns: Array, column_count: int, excluded: Csr | None, lookup_size: int
) -> Array:
    """For each slot of (rows, width) `columns`, one slot that its row's equal columns all share.

    Slots are flat positions, and the result is flat intp: [[7, 3, 7]] gives [2, 1, 2]. A row's
    `excluded` columns get the position after the last. Each slot writes its position into a lookup
    by column, and reads back whichever write stayed. Only what was just written is read, so the
    lookup is never cleared, and its size costs no time.
    """
    height, width = columns.shape
    together = max(min(_SLOTS_PER_CALL // width, lookup_size // column_count, height), 1)
    shifts = np.arange(height) % together * column_count
    keys = columns.astype(np.intp)
    if together > 1:
        keys += shifts[:, None]
    keys, count = keys.reshape(-1), columns.size
    slots = _positions()[:count].copy() if count < 1 << 16 else np.arange(count, dtype=np.uint32)
    lookup = np.empty(together * column_count, slots.dtype)
    if excluded is not None:
        banned, bounds = shifts.repeat(excluded.lengths), excluded.offsets.tolist()
        np.add(banned, excluded.columns, out=banned, casting="unsafe")
    for begin in range(0, height, together):
        end = min(begin + together, height)
        some, own = keys[begin * width : end * width], slots[begin * width : end * width]
        lookup[some] = own
        if excluded is not None:
            lookup[banned[bounds[begin] : bounds[end]]] = count
        lookup.take(some, None, own, "wrap")
    keys[:] = slots
    return keys


@cache
def _positions() -> Array:
    """`arange` of a narrow type is many times slower than a copy."""
    return np.arange(1 << 16, dtype=np.uint16)


class Totals:
    """Running totals in `size` places. Each array has one value for each place."""

    def __init__(self, sums: Array, counts: Array | None) -> None:
        self.sums, self.counts = sums, counts
        self.negatives: Array | None = None
        """The sums of the negative terms alone, once there is one. Counted terms have none."""
        self._largest: Array | None = None
        """The bits of the largest `rounded` term, and its inverted label in the spare bits."""
        self._added = 0

    @classmethod
    def zeros(cls, size: int, counted: bool) -> Self:
        return cls(np.zeros(size), np.zeros(size, np.int32) if counted else None)

    def add(self, places: Array, terms: Array) -> None:
        """Add float64 `terms` at intp `places`."""
        np.add.at(self.sums, places, terms)
        self._added += len(terms)
        if self.counts is not None:
            np.add.at(self.counts, places, np.int32(1))  # It is only fast when the dtypes match.
        elif terms.min() < 0:
            if self.negatives is None:
                self.negatives = np.zeros(len(self.sums))
            np.add.at(self.negatives, places, np.minimum(terms, 0))

    def note_largest(self, places: Array, terms: Array, labels: Array) -> None:
        """Keep the label of each place's largest term. Labels are from 0 and below 2²⁹."""
        if self._largest is None:
            self._largest = np.zeros(len(self.sums) + 1, np.int64)
        assert labels.max(initial=0) <= _SPARE_BITS
        keys = terms.view(np.int64) + _ROUNDING_OFFSET
        keys |= _SPARE_BITS
        keys -= labels
        np.maximum.at(self._largest, places, keys)

    def drop_last(self) -> None:
        """Forget the last place. `note_largest` may still be given it."""
        self.sums = self.sums[:-1]
        if self.counts is not None:
            self.counts = self.counts[:-1]
        if self.negatives is not None:
            self.negatives = self.negatives[:-1]

    def clear(self, places: Array | slice) -> None:
        self.sums[places] = 0
        if self.negatives is not None:
            self.negatives[places] = 0

    def payload(self, places: Array) -> Array:
        """The counts, or else the lowest label among the largest terms, or else −1."""
        if self.counts is not None:
            return self.counts.take(places)
        if self._largest is None:
            return np.full(len(places), -1)
        labels: Array = ~self._largest.take(places) & _SPARE_BITS
        return labels

    def errors(self, places: Array, rows: int) -> Array:
        """How far the sums in these places can be from the exact ones, with room to spare.

        n additions are off by at most n · 2⁻⁵³ of the sum of the terms' magnitudes.
        """
        magnitudes: Array = self.sums.take(places)
        if self.negatives is not None:
            magnitudes -= 2 * self.negatives.take(places)
        additions: Array | int = self._added // rows
        if self.counts is not None and additions:
            additions = self.counts.take(places)
        magnitudes *= additions * 2.0**-52
        return magnitudes


class WholeTotals(NamedTuple):
    """One row's totals as int64, each a sum in whole units above `count_bits` bits of its count.

    One `np.add.at` then adds and counts, with half the cache misses, and no sum has an error.
    """

    packed: Array
    unit: float
    count_bits: int

    @classmethod
    def of(
        cls, matrix: PaddedRows, row: QueryRows, size: int, value_bits: int, tuning: SumTuning
    ) -> Self | None:
        """In `size` places, or None unless every term is whole in a unit that leaves room."""
        if matrix.values is not None or row.weights is None:
            return None
        count_bits, weights = len(row.weights).bit_length(), row.weights.astype(float, copy=False)
        room = 62 - count_bits - value_bits - math.frexp(weights.sum())[1]
        units = np.ldexp(weights, room)
        whole = units.astype(np.int64)
        if not 0 <= room < 500 or (whole != units).any():
            return None
        whole <<= count_bits
        whole += not value_bits
        packed = np.zeros(size, np.int64)
        for _, tile in tiles_of_row([(matrix, replace(row, weights=whole))].copy, tuning):
            columns, terms = tile.terms(matrix, value_bits, np.int64)
            if value_bits:
                terms += 1
            np.add.at(packed, columns.astype(np.intp), terms)
        return cls(packed, 2.0**-room, count_bits)

    def unpacked(self, some: Array) -> Totals:
        """Values of `packed`, taken apart."""
        return Totals((some >> self.count_bits) * self.unit, some & ((1 << self.count_bits) - 1))


def rounded(scores: Array) -> Array:
    """Finite float64 `scores` to float32's 24 significant bits. They keep float64's range."""
    bits: Array = scores.view(np.int64) + _ROUNDING_OFFSET
    bits &= ~_SPARE_BITS
    return bits.view(np.float64)


def exact_sums(wanted: Array, pieces: Pieces, value_bits: int, tuning: SumTuning) -> list[float]:
    """One row's correctly rounded sums in the `wanted` columns. Slow, and seldom needed."""
    found: dict[int, list[float]] = defaultdict(list)
    for matrix, cells in tiles_of_row(pieces, tuning):
        columns, terms = cells.terms(matrix, value_bits)
        chosen = np.isin(columns, wanted)
        for column, term in zip(columns[chosen].tolist(), terms[chosen].tolist(), strict=True):
            found[column].append(term)
            if len(found[column]) > 256:
                found[column] = _condensed(found[column])
    return [math.fsum(found[column]) for column in wanted.tolist()]


def _condensed(terms: list[float]) -> list[float]:
    """A few floats with exactly the same sum."""
    parts: list[float] = []
    while rest := math.fsum([*terms, *(-part for part in parts)]):
        parts.append(rest)
    return parts
