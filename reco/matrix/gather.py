"""The gather: feeding a kernel from a right matrix in storage, inside the memory budget.

Where the budget allows, a machine joins all the matrix's shards into one file, and maps it once for
all its workers. Otherwise a task takes its rows in batches, and copies just the cells that each
batch points at, one shard at a time. A row too large for a batch goes in pieces.
"""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from reco.cluster.workers import task_resources
from reco.engine.node_cache import has_room, nearby, once_each, write_nearby
from reco.engine.stages import Run
from reco.kernels.matrices import CELL, Kernel, PaddedRows, QueryRows, TopN, blank_table
from reco.kernels.narrow import is_whole
from reco.kernels.ragged import offsets_of, slices_within, spans, stable_order
from reco.limits import limits
from reco.matrix.queries import Queries, QueriesInMemory, merge_parts
from reco.matrix.tables import Columns
from reco.storage import files
from reco.storage.array_files import ArrayFile, serialized
from reco.types import Array

_CELLS_AT_ONCE = 1 << 15
# Linux can cache and map a file in 2 MB pages where one write covers them. Cells are read at
# random, and with small pages nearly every one would miss the TLB as well as the cache.
_BYTES_PER_WRITE = 16 << 20
# Each batch reads through every shard, so batches are as large as is still quick to allocate.
_MOST_COPIED_BYTES = 2_000_000_000
# An entry's own arrays, and the kernel's working copies of them.
_BYTES_PER_ENTRY = 48


@dataclass(frozen=True)
class PaddedShard:
    """Some rows of a `ShardedMatrix`, as one task wrote them."""

    file: files.Stored
    cells: int
    value_type: str | None
    whole_bits: int

    @classmethod
    def write(cls, uri: str, padded: PaddedRows, more: Columns) -> "PaddedShard":
        """The file also holds the arrays `more`."""
        file, values = write_nearby(uri, serialized(padded.tables() | more)), padded.values
        if values is None:
            return cls(file, len(padded), None, 0)
        bits = int(values.max(initial=1)).bit_length() if is_whole(values) else 0
        return cls(file, len(padded), values.dtype.name, bits)


@dataclass(frozen=True)
class ShardedMatrix:
    """`PaddedRows` in CSR shards that may together exceed the budget.

    A row is known by its first cell, counted through all the shards in turn.
    """

    shards: tuple[files.Stored, ...]
    cells: tuple[int, ...]
    """In each shard, the blank one at its end included."""
    columns: int
    value_type: np.dtype[Any] | None
    """One that holds the values of every shard, if they have any."""
    whole_bits: int
    """The length of the largest value, if all are whole numbers. Otherwise 0."""

    @classmethod
    def of(cls, shards: Sequence[PaddedShard], columns: int) -> "ShardedMatrix":
        types = {shard.value_type for shard in shards if shard.value_type}
        bits = [shard.whole_bits for shard in shards]
        return cls(
            tuple(shard.file for shard in shards),
            tuple(shard.cells for shard in shards),
            columns,
            np.result_type(*types) if types else None,
            max(bits, default=0) if all(bits) else 0,
        )

    @property
    def starts(self) -> Array:
        return offsets_of(np.array(self.cells))

    def blank(self) -> PaddedRows:
        values = None if self.value_type is None else np.zeros((1, CELL), self.value_type)
        return PaddedRows(blank_table(1, self.columns), values)

    def map_shard(self, uri: str) -> PaddedRows:
        file = ArrayFile(uri)
        values = None if self.value_type is None else file.map("values")
        return PaddedRows(file.map("columns"), values)

    def take(self, shard: PaddedRows, cells: Array | slice) -> PaddedRows:
        """Some cells of a shard, in the types that all the shards share."""
        some = shard.take(cells)
        if some.values is None:
            return some
        return replace(some, values=some.values.astype(self.value_type, copy=False))


@dataclass(frozen=True)
class Gather:
    """Belongs to one computation, since its joined file holds cells as one kernel wants them."""

    matrix: ShardedMatrix
    working_bytes: int
    """What a task is planned to hold besides the matrix."""
    folder: str
    """Where a local run keeps the joined file."""

    @classmethod
    def plan(cls, run: Run, name: str, matrix: ShardedMatrix, working_bytes: int) -> "Gather":
        folder = run.uri(f"joined-{name}")
        files.remove(folder)  # No checkpoint vouches for an earlier attempt's.
        return cls(matrix, working_bytes, folder)

    @property
    def columns(self) -> int:
        return self.matrix.columns

    def joined_bytes(self, kernel: Kernel) -> int:
        return sum(self.matrix.cells) * _bytes_of(kernel.prepare(self.matrix.blank()))

    def top_n(self, kernel: Kernel, queries: Queries, rows: slice) -> TopN:
        """The lists of these rows of `queries`. Call this inside a task."""
        return TopN.concatenate(list(_Gathering(self, kernel, queries).batches(rows)))

    def top_n_of(self, kernel: Kernel, queries: QueryRows) -> TopN:
        return self.top_n(kernel, QueriesInMemory(queries), slice(0, len(queries)))


@dataclass(frozen=True)
class InMemory:
    """Stands in for a `Gather` in a process that holds the whole matrix."""

    padded: PaddedRows
    columns: int

    def joined_bytes(self, kernel: Kernel) -> int:
        return _bytes_of(self.padded)

    def top_n_of(self, kernel: Kernel, queries: QueryRows) -> TopN:
        return kernel.top_n(self.padded, queries, 0)


class _Gathering:
    """One task's use of a `Gather`, sized by its own worker's memory."""

    def __init__(self, gather: Gather, kernel: Kernel, queries: Queries) -> None:
        self._matrix, self._kernel, self._queries = gather.matrix, kernel, queries
        self._blank = kernel.prepare(gather.matrix.blank())
        resources, most = task_resources(), limits().gather_bytes
        spare = resources.memory - gather.working_bytes

        self._joined, self._cell_bytes = None, 0
        self._write_bytes = min(_BYTES_PER_WRITE, max(gather.working_bytes // 4, mmap.PAGESIZE))
        if gather.joined_bytes(kernel) <= (spare * resources.sharers if most is None else most):
            folder = gather.folder
            if resources.local_folder:
                folder = os.path.join(
                    resources.local_folder, f"{files.checksum([folder.encode()]):08x}"
                )
            self._joined = self._join(folder)
        self._capacity = gather.working_bytes // 2
        if self._joined is None:
            self._cell_bytes = _bytes_of(self._blank)
            # One shard is mapped at a time, beside the one before.
            spare -= 2 * max(self._matrix.cells) * _bytes_of(self._matrix.blank())
            room = max(self._capacity, min(spare, _MOST_COPIED_BYTES))
            self._capacity = room if most is None else most

    def batches(self, rows: slice) -> Iterator[TopN]:
        entries, cells = self._queries.entries[rows], self._queries.cells[rows]
        costs = entries * _BYTES_PER_ENTRY + cells * self._cell_bytes
        for batch in slices_within(costs, self._capacity):
            some = slice(rows.start + batch.start, rows.start + batch.stop)
            if costs[batch.start] > self._capacity:
                yield self._kernel.top_n_in_pieces(partial(self._pieces, some), some.start)
                continue
            matrix, parts = self._joined, self._queries.parts(some)
            if matrix is None:
                matrix = self._with_room(int(cells[batch].sum()))
                parts = self._copied(parts, matrix)
            yield self._kernel.top_n(matrix, merge_parts(parts, entries[batch]), some.start)
            del matrix, parts  # Before the next batch takes as much again.

    def _pieces(self, row: slice) -> Iterator[tuple[PaddedRows, QueryRows]]:
        for part in self._queries.parts(row):
            costs = _BYTES_PER_ENTRY + part.cell_count * np.int64(self._cell_bytes)
            for entries in slices_within(costs, self._capacity):
                matrix, piece = self._joined, part.as_one_row(entries)
                if matrix is None:
                    matrix = self._with_room(int(piece.cell_count.sum()))
                    [piece] = self._copied(iter([piece]), matrix)
                yield matrix, piece

    @cached_property
    def _uris(self) -> list[str]:
        return nearby(self._matrix.shards)

    def _with_room(self, cells: int) -> PaddedRows:
        """So many cells that are yet to be filled, and the blank one."""
        tables = {}
        for name, blank in self._blank.tables().items():
            tables[name] = np.empty((cells + 1, *blank.shape[1:]), blank.dtype)
            tables[name][-1] = blank[0]
        return PaddedRows(**tables)

    def _copied(self, parts: Iterator[QueryRows], into: PaddedRows) -> Iterator[QueryRows]:
        """Copy each entry's cells, end to end, and yield the parts pointing at the copies."""
        filled = 0
        for part in parts:
            places = offsets_of(part.cell_count) + filled
            for shard, start, entries in self._by_shard(part):
                counts = part.cell_count.take(entries)
                for some in slices_within(counts, _CELLS_AT_ONCE):
                    sources = spans(part.first_cell.take(entries[some]) - start, counts[some])
                    targets = spans(places.take(entries[some]), counts[some])
                    cells = self._kernel.prepare(self._matrix.take(shard, sources))
                    for name, table in cells.tables().items():
                        _as_items(into.tables()[name])[targets] = _as_items(table)
            filled = int(places[-1])
            yield replace(part, first_cell=places[:-1].astype(np.min_scalar_type(len(into))))

    def _by_shard(self, part: QueryRows) -> Iterator[tuple[PaddedRows, np.int64, Array]]:
        """Each shard that the part points into, its first cell, and the entries that do."""
        if not len(part.first_cell):
            return
        starts, order = self._matrix.starts, np.arange(len(part.first_cell))
        ends = starts.searchsorted([part.first_cell.min(), part.first_cell.max()], "right") - 1
        bounds = np.where(np.arange(len(starts)) > ends[0], len(order), 0)
        if ends[0] != ends[1]:
            order = stable_order(part.first_cell)
            bounds = part.first_cell.take(order).searchsorted(starts)
        for number in np.flatnonzero(np.diff(bounds)):
            entries = order[bounds[number] : bounds[number + 1]]
            yield self._matrix.map_shard(self._uris[number]), starts[number], entries

    def _join(self, folder: str) -> PaddedRows | None:
        """All the shards' cells as the kernel wants them. None if the disk has no room."""
        starts, blanks = self._matrix.starts, self._blank.tables()
        is_begun = os.path.exists(os.path.join(folder, "columns"))
        if not is_begun and not has_room(folder, int(starts[-1]) * _bytes_of(self._blank)):
            return None
        steps = [
            (f"shard-{number}", partial(self._append, folder, number, int(starts[number])))
            for number in range(len(self._matrix.shards))
        ]
        once_each(folder, steps)
        tables = {}
        for name, blank in blanks.items():
            with open(os.path.join(folder, name), "rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            tables[name] = np.frombuffer(mapping, blank.dtype).reshape(-1, *blank.shape[1:])
        return PaddedRows(**tables)

    def _append(self, folder: str, number: int, start: int) -> None:
        # Only this shard is fetched, so that a machine joins some while it fetches others.
        shard = self._matrix.map_shard(*nearby([self._matrix.shards[number]]))
        with ExitStack() as stack:
            joined = {}
            for name, blank in self._blank.tables().items():
                descriptor = os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT, 0o666)
                joined[name] = stack.enter_context(open(descriptor, "wb", self._write_bytes))
                joined[name].seek(start * blank.nbytes)
            for begin in range(0, len(shard), _CELLS_AT_ONCE):
                cells = self._matrix.take(shard, slice(begin, begin + _CELLS_AT_ONCE))
                for name, table in self._kernel.prepare(cells).tables().items():
                    joined[name].write(table.reshape(-1).data)


def _bytes_of(cells: PaddedRows) -> int:
    return sum(table.nbytes for table in cells.tables().values())


def _as_items(table: Array) -> Array:
    """A view with one item for each cell, which NumPy moves far faster than a row."""
    return table.reshape(-1).view(f"V{table.itemsize * int(np.prod(table.shape[1:]))}")
