"""Giving the counting kernel its table and members, from the index shards, inside the budget.

Where the budget allows, a machine joins all shards' tables into one file and maps it once for all
its workers. Otherwise a task reads the shards in turn and keeps only its members' cells.
"""

import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from reco.cluster.task_resources import TaskResources
from reco.engine.node_cache import has_room, once_each
from reco.kernels.index import CELL, Members
from reco.kernels.neighbours import Neighbours
from reco.kernels.ragged import offsets_of, slices_within, spans
from reco.storage.array_files import ArrayFile
from reco.types import Array

BYTES_PER_MEMBER = 8
_CELLS_AT_ONCE = 1 << 15


def fits_mapped(table_bytes: int, working_bytes: int, allowed: TaskResources) -> bool:
    return table_bytes <= (allowed.memory - working_bytes) * allowed.sharers


@dataclass(frozen=True)
class Shards:
    uris: Sequence[str]
    cells: Sequence[int]
    neighbours: Neighbours

    @property
    def cell_bytes(self) -> int:
        return self.neighbours.blank.nbytes

    def joined_table(self, folder: str) -> Array | None:
        """All shards' cells as numbers. None if the disk has no room for it."""
        path, starts = os.path.join(folder, "table"), offsets_of(np.array(self.cells))
        if not os.path.exists(path) and not has_room(folder, starts[-1] * self.cell_bytes):
            return None
        steps = [
            (f"table-{number}", partial(self._copy_table, uri, path, starts[number]))
            for number, uri in enumerate(self.uris)
        ]
        once_each(folder, steps)
        with open(path, "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, self.neighbours.blank.dtype).reshape(-1, CELL)

    def members_in_joined(self, causes: slice, sizes: Array) -> Members:
        """The members of `causes`, pointing into `joined_table`."""
        starts = offsets_of(np.array(self.cells))
        pieces = (
            (start, members)
            for start, (_, members) in zip(starts, self._each(causes), strict=False)
        )
        return _merged(pieces, sizes, starts[-1])

    def collected(self, causes: slice, sizes: Array, cells: int) -> tuple[Array, Members]:
        """A table of just the `cells` cells that the members of `causes` fill."""
        table = np.empty((cells + 1, CELL), self.neighbours.blank.dtype)
        table[-1] = self.neighbours.blank

        def pieces() -> Iterator[tuple[int, Members]]:
            filled = 0
            for bundle, members in self._each(causes):
                members = self._collect(bundle, members, table[filled:])
                yield filled, members
                filled += int(members.cell_count.sum())

        return table, _merged(pieces(), sizes, cells)

    def pieces_of(self, cause: int) -> Iterator[tuple[Array, Members]]:
        """One cause's (table, members), a shard at a time."""
        for bundle, members in self._each(slice(cause, cause + 1)):
            table = np.empty((int(members.cell_count.sum()), CELL), self.neighbours.blank.dtype)
            yield table, self._collect(bundle, members, table)

    def _each(self, causes: slice) -> Iterator[tuple[ArrayFile, Members]]:
        for uri in self.uris:
            bundle = ArrayFile(uri)
            offsets = bundle.read("offsets", causes.start, causes.stop + 1).astype(np.int64)
            arrays = (bundle.read(n, offsets[0], offsets[-1]) for n in ("first_cell", "cell_count"))
            yield bundle, Members(offsets - offsets[0], *arrays)

    def _collect(self, bundle: ArrayFile, members: Members, into: Array) -> Members:
        source, starts = bundle.map("table"), offsets_of(members.cell_count)
        for some in slices_within(members.cell_count, _CELLS_AT_ONCE):
            cells = spans(members.first_cell[some], members.cell_count[some])
            self._renumber(source.take(cells, axis=0), into[starts[some.start] : starts[some.stop]])
        return Members(members.offsets, starts[:-1], members.cell_count)

    def _renumber(self, cells: Array, into: Array) -> None:
        self.neighbours.numbers.take(cells, out=into, mode="clip")

    def _copy_table(self, uri: str, path: str, start: int) -> None:
        source = ArrayFile(uri).map("table")
        table = np.empty(source.shape, self.neighbours.blank.dtype)
        for begin in range(0, len(source), _CELLS_AT_ONCE):
            some = slice(begin, begin + _CELLS_AT_ONCE)
            self._renumber(source[some], table[some])
        _write_at(path, start * self.cell_bytes, table)


def _write_at(path: str, position: int, content: Array) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.seek(position)
        file.write(content.reshape(-1).data)


def _merged(pieces: Iterator[tuple[int, Members]], sizes: Array, cells: int) -> Members:
    """Each cause's members from all shards together. A piece's cells start at its first value."""
    offsets = offsets_of(sizes)
    first_cell = np.empty(offsets[-1], np.uint32 if cells < 1 << 32 else np.int64)
    cell_count = np.empty(offsets[-1], np.uint32)
    next_place = offsets[:-1].copy()
    for start, members in pieces:
        lengths = np.diff(members.offsets)
        places = spans(next_place, lengths)
        first_cell[places] = members.first_cell + first_cell.dtype.type(start)
        cell_count[places] = members.cell_count.astype(np.uint32)
        next_place += lengths
    return Members(offsets, first_cell, cell_count)
