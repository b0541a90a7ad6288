"""The left matrix of a product, as the gather reads it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Protocol

import numpy as np

from reco.kernels.matrices import Csr, QueryRows, cells_for
from reco.kernels.ragged import offsets_of, spans
from reco.storage import keys
from reco.types import Array, Keys, Mask


class Queries(Protocol):
    @property
    def entries(self) -> Array:
        """How many entries each row has, as int64."""

    @property
    def cells(self) -> Array:
        """How many cells each row's entries point at, as int64."""

    def parts(self, rows: slice) -> Iterator[QueryRows]:
        """These rows at least once, each time with their next entries, in the same dtypes."""


@dataclass(frozen=True)
class QueriesInMemory:
    whole: QueryRows

    @cached_property
    def entries(self) -> Array:
        return np.diff(self.whole.offsets)

    @cached_property
    def cells(self) -> Array:
        return self.whole.cells_per_row()

    def parts(self, rows: slice) -> Iterator[QueryRows]:
        yield self.whole.rows(rows)


@dataclass(frozen=True)
class OnlyWanted:
    """Implements `Queries`. The other rows have no entries, and so cost a kernel nothing."""

    whole: Queries
    wanted: Mask

    @cached_property
    def entries(self) -> Array:
        return np.where(self.wanted, self.whole.entries, 0)

    @cached_property
    def cells(self) -> Array:
        return np.where(self.wanted, self.whole.cells, 0)

    def parts(self, rows: slice) -> Iterator[QueryRows]:
        for part in self.whole.parts(rows):
            lengths = np.diff(part.offsets) * self.wanted[rows]
            kept = spans(part.offsets[:-1], lengths)
            arrays = {name: array.take(kept) for name, array in part.entry_arrays().items()}
            yield QueryRows(offsets_of(lengths), **arrays)


def merge_parts(parts: Iterator[QueryRows], entries: Array) -> QueryRows:
    """The parts of some rows as one, given how many `entries` each row has in all."""
    leading = list(islice(parts, 2))
    if len(leading) == 1:
        return leading[0]
    offsets = offsets_of(entries)
    merged = {n: np.empty(offsets[-1], a.dtype) for n, a in leading[0].entry_arrays().items()}
    next_place = offsets[:-1].copy()
    for part in chain(leading, parts):
        lengths = np.diff(part.offsets)
        places = spans(next_place, lengths)
        for name, array in part.entry_arrays().items():
            merged[name][places] = array
        next_place += lengths
    return QueryRows(offsets, **merged)


@dataclass(frozen=True)
class RowPointers:
    """Where the padded row of each of some ids is. An id without one has no cells."""

    first_cell: Array
    cell_count: Array

    @classmethod
    def find(cls, wanted: Keys, shards: Iterable[tuple[int, Keys, Array]]) -> "RowPointers":
        """For the ascending `wanted`. A shard is its first cell, and its rows' keys and lengths."""
        first_cell, cell_count = np.zeros(len(wanted), np.int64), np.zeros(len(wanted), np.int32)
        for start, owners, lengths in shards:
            among, counts = keys.overlap(wanted, owners), cells_for(lengths)
            places = keys.positions(owners, wanted[among])
            found = np.flatnonzero(places >= 0)
            first_cell[among][found] = offsets_of(counts).take(places.take(found)) + start
            cell_count[among][found] = counts.take(places.take(found))
        return cls(first_cell, cell_count)

    def queries(self, rows: Csr) -> QueryRows:
        """Each entry points at the row of its column, and weighs its value."""
        pointers = self.first_cell.take(rows.columns), self.cell_count.take(rows.columns)
        return QueryRows(rows.offsets, *pointers, rows.values)
