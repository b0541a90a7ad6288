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
from reco.kernels.ragged import offsets_of, run_starts, slices_within, spans, stable_order
from reco.types import Array, Mask

_STEP_BITS = 10
"""Step numbers are stored modulo 2¹⁰, which is more than the widest window."""
_STEP_MASK = (1 << _STEP_BITS) - 1
_TERMS_AT_ONCE = 1 << 18


def step_numbers(lengths: Array, times: Array) -> Array:
    """For ragged int64 `times`: each one's place among the distinct (row, time) pairs, in order."""
    if not len(times):
        return np.empty(0, np.int64)
    earliest = int(times.min())
    bits = (int(times.max()) - earliest).bit_length()
    if bits + len(lengths).bit_length() < 64:
        ranks = times - earliest
    else:
        ranks, bits = np.unique(times, return_inverse=True)[1], len(times).bit_length()
    ranks |= np.repeat(np.arange(len(lengths)) << bits, lengths)
    order, numbers = stable_order(ranks), np.empty(len(times), np.int64)
    numbers[order] = run_starts(ranks.take(order)).cumsum() - 1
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
    rows: Csr, times: Array, leads: Mask, follows: Mask, window: int, items: int
) -> Followers:
    """`rows` has each user's items. A row that `leads` is followed by later ones that `follows`."""
    steps, bits = step_numbers(rows.lengths, times), items.bit_length()
    user_ends = np.maximum.reduceat(steps, rows.offsets[:-1]) + 1
    packed, flags = sort_with(steps << bits | rows.columns, {"leads": leads, "follows": follows})
    is_new = run_starts(packed)
    if not is_new.all():
        flags = {n: np.logical_or.reduceat(f, np.flatnonzero(is_new)) for n, f in flags.items()}
        packed = packed[is_new]
    steps, columns = packed >> bits, (packed & (1 << bits) - 1).astype(np.uint32)
    sizes, listed = np.bincount(steps), np.flatnonzero(flags["follows"])
    codes = (sizes << _STEP_BITS | np.arange(len(sizes)) & _STEP_MASK).astype(np.uint32)
    table = Csr(np.array([0, len(listed)]), columns.take(listed), codes.take(steps.take(listed)))

    # The rest is worked out for each step, and then copied to its rows.
    starts = offsets_of(np.bincount(steps.take(listed), minlength=len(sizes)))
    ends = np.arange(window + 1, window + 1 + len(sizes))
    np.minimum(ends, user_ends.repeat(np.diff(user_ends, prepend=0)), out=ends)
    lengths, starts = starts.take(ends) - starts[1:], starts[1:]
    leading = np.flatnonzero(flags["leads"] & (lengths > 0).take(steps))
    leading = np.sort(columns.take(leading).astype(np.int64) << 32 | steps.take(leading))
    offsets, steps = leading.searchsorted(np.arange(items + 1) << 32), leading & 0xFFFFFFFF
    starts, lengths = starts.take(steps), lengths.take(steps)
    labels = (lengths << _STEP_BITS | steps & _STEP_MASK) * CELL + starts % CELL
    cell_count = cells_for(starts % CELL + lengths)
    return Followers(pad_rows(table, items), offsets, starts, cell_count, sizes.take(steps), labels)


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
        labels, skipped = np.divmod(queries.labels, CELL)
        lengths = labels >> _STEP_BITS
        places = spans(queries.first_cell * np.int64(CELL) + skipped, lengths)
        codes = matrix.values.reshape(-1).take(places)
        divisors = np.sqrt((codes >> _STEP_BITS) * queries.weights.repeat(lengths))
        codes -= labels.astype(np.uint32).repeat(lengths)
        divisors *= codes & _STEP_MASK

        counts = np.diff(offsets_of(lengths).take(queries.offsets))
        cells = cells_for(counts)
        first_cell = offsets_of(cells)
        table = blank_table(first_cell[-1] + 1, self.items).astype(matrix.columns.dtype, copy=False)
        values, targets = np.zeros(table.shape), spans(first_cell[:-1] * CELL, counts)
        table.reshape(-1)[targets] = matrix.columns.reshape(-1).take(places)
        values.reshape(-1)[targets] = np.reciprocal(divisors, out=divisors)
        return PaddedRows(table, values), QueryRows(
            np.arange(len(cells) + 1), first_cell[:-1], cells
        )
