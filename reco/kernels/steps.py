"""What follows what: users' rows as steps, and the kernel of `--measure after` and `before`.

A *step* is the set of a user's items at one time. All steps lie end to end in one table, so what
follows a row within the window is one run of that table, and nothing is stored twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reco.kernels.matrices import (
    CELL,
    Csr,
    Kernel,
    PaddedRows,
    Pieces,
    QueryRows,
    TopN,
    blank_table,
    cells_for,
    pad_rows,
)
from reco.kernels.narrow import sort_with
from reco.kernels.ragged import offsets_of, run_starts, slices_within, stable_order
from reco.types import Array, Mask

_STEP_BITS = 10
"""Step numbers are stored modulo 2¹⁰, which is more than the widest window."""
_STEP_MASK = (1 << _STEP_BITS) - 1
_TERMS_AT_ONCE = 1 << 22
"""Enough that rows of like length fill the rectangles of the summing kernel."""
_TERMS_IN_CACHE = 1 << 15


def _moments(lengths: Array, times: Array) -> Array:
    """For ragged int64 `times`: new int64 values from 0 that sort as (row, time) does."""
    moments = (times - (times.min() if len(times) else 0)).view(np.uint64)
    if np.array_equal((seconds := moments // 10**6) * 10**6, moments):
        moments = seconds  # Which leaves room to sort other values along with them.
    if (bits := int(moments.max(initial=0)).bit_length()) + len(lengths).bit_length() > 63:
        return _moments(lengths, np.unique(times, return_inverse=True)[1])
    rows: Array = np.repeat(np.arange(len(lengths)) << bits, lengths)
    rows |= moments.view(np.int64)
    return rows


def step_numbers(lengths: Array, times: Array) -> Array:
    """For ragged int64 `times`: each one's place among the distinct (row, time) pairs, in order."""
    moments = _moments(lengths, times)
    order, numbers = stable_order(moments), np.empty(len(times), np.int64)
    numbers[order] = run_starts(moments.take(order)).cumsum() - 1
    return numbers


@dataclass(frozen=True)
class Followers:
    """One shard's two matrices. The other arrays have an entry for each row that something follows.

    They are in order of item, and ragged by `offsets`.
    """

    table: PaddedRows
    """The items that may be listed, step by step. A value is the step's size above its number."""
    offsets: Array
    pointers: Array
    """Where the followers start in the flattened table."""
    cell_count: Array
    step_sizes: Array
    labels: Array
    """The number of followers, the row's step and the start within a cell, packed."""


def find_followers(
    rows: Csr, times: Array, sides: dict[str, Mask], window: int, items: int
) -> Followers:
    """`rows` has each user's items. `sides` may flag the only rows that "lead" or that "follow"."""
    moments, bits = _moments(rows.lengths, times), items.bit_length()
    if int(moments.max(initial=0)).bit_length() + bits > 63:
        moments = step_numbers(rows.lengths, times)
    packed, sides = sort_with(moments << bits | rows.columns, sides)
    steps = run_starts(packed >> bits).cumsum(dtype=np.int32) - 1
    user_ends = steps.take(rows.offsets[1:] - 1) + 1
    if not (is_new := run_starts(packed)).all():
        sides = {n: np.logical_or.reduceat(f, np.flatnonzero(is_new)) for n, f in sides.items()}
        packed, steps = packed[is_new], steps[is_new]
    columns = packed.astype(np.uint32) & (1 << bits) - 1
    sizes, listed = np.bincount(steps).astype(np.uint32), sides.get("follow", ...)
    numbers = np.arange(len(sizes), dtype=np.uint32) & _STEP_MASK
    codes = (sizes << _STEP_BITS | numbers).take(steps[listed])
    table = Csr(np.array([0, len(codes)]), columns[listed], codes)

    # The rest is worked out for each step, and then copied to its rows in order of item.
    starts = offsets_of(sizes if listed is ... else np.bincount(steps[listed], None, len(sizes)))
    ends = np.arange(window + 1, window + 1 + len(sizes), dtype=np.int32)
    np.minimum(ends, user_ends.repeat(np.diff(user_ends, prepend=0)), out=ends)
    lengths, starts = starts.take(ends) - starts[1:], starts[1:]
    by_step = np.column_stack([starts, lengths, sizes, numbers]).astype(np.uint32)
    leads = (lengths > 0).take(steps) & sides.get("lead", True)
    leading = np.sort(columns[leads].astype(np.int64) << 32 | steps[leads])
    offsets = leading.searchsorted(np.arange(items + 1) << 32)
    starts, lengths, sizes, numbers = by_step.take(leading & 0xFFFFFFFF, axis=0).T
    skipped = starts & CELL - 1
    labels = (lengths.astype(np.int64) << _STEP_BITS | numbers) * CELL + skipped
    cell_count = cells_for(skipped + lengths)
    return Followers(pad_rows(table, items), offsets, starts, cell_count, sizes, labels)


@dataclass(frozen=True)
class StepKernel:
    """A `Kernel` over `Followers`. It lays out each item's terms for `inner` to add up."""

    inner: Kernel
    items: int

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return PaddedRows(self.inner.prepare(PaddedRows(cells.columns)).columns, cells.values)

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        lists, terms = [], queries.cells_per_row() * CELL
        for rows in slices_within(terms, _TERMS_AT_ONCE):
            some, first = queries.rows(rows), first_row + rows.start
            if terms[rows.start] > _TERMS_AT_ONCE:
                lists.append(self.top_n_in_pieces([(matrix, some)].copy, first))
            else:
                lists.append(self.inner.top_n(*self._laid_out(matrix, some), first))
        return TopN.concatenate(lists)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        def laid_out() -> Iterator[tuple[PaddedRows, QueryRows]]:
            for matrix, piece in pieces():
                for entries in slices_within(piece.cell_count, _TERMS_AT_ONCE // CELL):
                    yield self._laid_out(matrix, piece.as_one_row(entries))

        return self.inner.top_n_in_pieces(laid_out, row)

    def _laid_out(self, matrix: PaddedRows, queries: QueryRows) -> tuple[PaddedRows, QueryRows]:
        """The terms 1 / ((t − s)·√(|s|·|t|)), as one padded row and one entry for each query."""
        assert not (matrix.values is None or queries.labels is None or queries.weights is None)
        lengths = queries.labels >> _STEP_BITS + 3
        counts = np.diff(offsets_of(lengths).take(queries.offsets))
        cells = cells_for(counts)
        first_cell = offsets_of(cells)
        table = blank_table(first_cell[-1] + 1, self.items).astype(matrix.columns.dtype, copy=False)
        values = np.zeros(table.shape)
        shifts = (first_cell[:-1] * CELL - offsets_of(counts)[:-1]).repeat(np.diff(queries.offsets))
        targets = offsets_of(lengths)[:-1] + shifts
        sources = queries.first_cell * np.int64(CELL) + (queries.labels & CELL - 1)
        for some in slices_within(lengths, _TERMS_IN_CACHE):
            own = lengths[some]
            entries = np.arange(len(own)).repeat(own)
            places = (sources[some] - offsets_of(own)[:-1]).take(entries) + np.arange(len(entries))
            codes = matrix.values.reshape(-1).take(places)
            columns = matrix.columns.reshape(-1).take(places)
            divisors = np.sqrt((codes >> _STEP_BITS) * queries.weights[some].take(entries))
            codes -= (queries.labels[some] >> 3).astype(np.uint32).take(entries)
            divisors *= codes & _STEP_MASK
            places += (targets[some] - sources[some]).take(entries)
            table.reshape(-1)[places] = columns
            values.reshape(-1)[places] = np.reciprocal(divisors, out=divisors)
        rows = QueryRows(np.arange(len(cells) + 1), first_cell[:-1], cells)
        return PaddedRows(table, values), rows
