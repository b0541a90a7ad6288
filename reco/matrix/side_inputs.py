"""What a job reads besides its input: lists, earlier recommendations and vectors.

Each is rewritten as *chunks* with the job's own id types, sorted by the id that owns the rows. A
task can then read the rows of any range of owners, whatever order or type they came in.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from reco.engine.node_cache import nearby
from reco.engine.stages import Run
from reco.kernels.ragged import offsets_of, spans, stable_order
from reco.matrix import tables
from reco.matrix.tables import Columns
from reco.storage import files, keys
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array, IdType, Key, Keys

_SECONDS_PER_ROW = 6e-8


class SidePiece(Protocol):
    """A share of a side input, for one task."""

    @property
    def label(self) -> str: ...

    @property
    def rows(self) -> int: ...

    def read(self, id_types: dict[str, IdType], batch_bytes: int) -> Iterator[tuple[Keys, Columns]]:
        """Batches of the owner's key and the other columns. `id_types` has "user" and "item"."""


@dataclass(frozen=True)
class RowsByOwner:
    """The `owners` are distinct and ascend, and `columns` is ragged by `lengths`."""

    owners: Keys
    lengths: Array
    columns: Columns

    def of(self, wanted: Keys) -> "RowsByOwner":
        """The rows of just the ascending keys `wanted`, some of which may have none."""
        places = keys.positions(self.owners, wanted)
        lengths = np.append(self.lengths, 0).take(places)
        rows = spans(offsets_of(self.lengths).take(places), lengths)
        return RowsByOwner(wanted, lengths, tables.take(self.columns, rows))


@dataclass(frozen=True)
class Chunk:
    file: files.Stored
    first: Key
    last: Key


@dataclass(frozen=True)
class SideInput:
    chunks: tuple[Chunk, ...]
    key_columns: tuple[str, ...]
    number_columns: tuple[str, ...]
    rows: int
    longest: int
    """The most rows that one owner has in a chunk."""

    def between(self, low: Key | None, high: Key | None) -> RowsByOwner:
        """The rows of the owners from `low` up to, but not including, `high`, in their order."""
        return _joined(list(self.parts_between(low, high)))

    def of(self, wanted: Keys) -> RowsByOwner:
        """The rows of the ascending keys `wanted`. Other owners' are held for one chunk at most."""
        low, high = (
            wanted[end].as_py() if len(wanted) else self.chunks[0].first for end in (0, -1)
        )
        parts = [
            part.of(wanted[keys.overlap(wanted, part.owners)])
            for part in self.parts_between(low, high, inclusive=True)
        ]
        return _joined(parts).of(wanted)

    def parts_between(
        self, low: Key | None, high: Key | None, *, inclusive: bool = False
    ) -> Iterator[RowsByOwner]:
        """The same as `between`, one chunk at a time."""
        needed = [
            chunk.file
            for chunk in self.chunks
            if not _is_below(chunk.last, low) and not _is_below(high, chunk.first)
        ]
        # Even no rows take one chunk, which gives the columns their types.
        for file in map(ArrayFile, nearby(needed or [self.chunks[0].file])):
            owners = file.read_keys("owners")
            begin = 0 if low is None else keys.count_below(owners, low, or_equal=False)
            end = (
                len(owners) if high is None else keys.count_below(owners, high, or_equal=inclusive)
            )
            offsets = file.read("offsets", begin, end + 1).astype(np.int64)
            columns = {n: file.read_keys(n, offsets[0], offsets[-1]) for n in self.key_columns}
            columns |= {n: file.read(n, offsets[0], offsets[-1]) for n in self.number_columns}
            yield RowsByOwner(owners[begin:end], np.diff(offsets), columns)

    def lengths(self) -> Iterator[tuple[Keys, Array]]:
        """Each chunk's owners, and how many rows they have there."""
        for chunk in self.chunks:
            file = ArrayFile(chunk.file.uri)
            yield file.read_keys("owners"), np.diff(file.read("offsets")).astype(np.int64)


def _is_below(key: Key | None, other: Key | None) -> bool:
    """False where either is missing. Both are of one type."""
    return key is not None and other is not None and key < other  # type: ignore[operator]


@dataclass(frozen=True)
class Intake:
    side: SideInput | None
    """None if it has no rows."""
    items: list[Keys]
    """The keys in its column "item"."""
    sample: list[Keys]
    """The owner of every so many rows."""

    @property
    def owners(self) -> list[Keys]:
        return [owners for owners, _ in self.side.lengths()] if self.side else []


@dataclass(frozen=True)
class _Chunked:
    """What one task wrote."""

    chunks: list[files.Stored]
    keys_file: files.Stored
    """Each chunk's first and last owner, the sample, and the distinct items."""
    key_columns: list[str]
    number_columns: list[str]
    rows: int
    longest: int


def take_in(
    run: Run,
    stage: str,
    pieces: Sequence[SidePiece],
    id_types: dict[str, IdType],
    sample_every: int = 1 << 30,
) -> Intake:
    """Rewrite the pieces as chunks in scratch, with the job's `id_types`."""
    write = partial(_write_chunks, id_types, sample_every, run.plan.range_memory // 16)
    seconds = sum(piece.rows for piece in pieces) * _SECONDS_PER_ROW
    written = [each for each in run.map(stage, write, pieces, seconds=seconds) if each.chunks]
    if not written:
        return Intake(None, [], [])
    chunks: list[Chunk] = []
    items: list[Keys] = []
    sample = []
    for each in written:
        found = ArrayFile(each.keys_file.uri)
        sample.append(found.read_keys("sample"))
        if "items" in found:
            items = [keys.distinct(pa.chunked_array([*items, found.read_keys("items")]))]
        ends = (found.read_keys(end).to_pylist() for end in ("first", "last"))
        chunks += map(Chunk, each.chunks, *ends)
    side = SideInput(
        tuple(chunks),
        tuple(written[0].key_columns),
        tuple(written[0].number_columns),
        sum(each.rows for each in written),
        max(each.longest for each in written),
    )
    return Intake(side, items, sample)


def _write_chunks(
    id_types: dict[str, IdType], sample_every: int, chunk_bytes: int, piece: SidePiece, uri: str
) -> _Chunked:
    written: list[files.Stored] = []
    found: dict[str, list[Keys]] = defaultdict(list)
    columns: Columns = {}
    rows = longest = 0
    for owners, columns in piece.read(id_types, chunk_bytes):
        sampled = np.arange(-rows % sample_every, len(owners), sample_every)
        found["sample"].append(keys.take(owners, sampled))
        if "item" in columns:
            found["items"] = [keys.distinct(pa.chunked_array([*found["items"], columns["item"]]))]
        starts = np.flatnonzero(keys.changes(owners))
        chunk = by_owner(keys.take(owners, starts), np.diff(starts, append=len(owners)), columns)
        found["first"].append(keys.take(chunk.owners, np.array([0])))
        found["last"].append(keys.take(chunk.owners, np.array([len(chunk.owners) - 1])))
        arrays = {"owners": chunk.owners, "offsets": narrowed(offsets_of(chunk.lengths))}
        written.append(write_arrays(files.join(uri, str(len(written))), arrays | chunk.columns))
        rows, longest = rows + len(owners), max(longest, int(chunk.lengths.max()))
    numbers = [name for name, column in columns.items() if isinstance(column, np.ndarray)]
    joined = {name: pa.concat_arrays(arrays) for name, arrays in found.items()}
    keys_file = write_arrays(files.join(uri, "found"), joined)
    return _Chunked(
        written, keys_file, [n for n in columns if n not in numbers], numbers, rows, longest
    )


def _joined(parts: Sequence[RowsByOwner]) -> RowsByOwner:
    if len(parts) == 1:
        return parts[0]
    owners = pa.concat_arrays([part.owners for part in parts])
    lengths = np.concatenate([part.lengths for part in parts])
    return by_owner(owners, lengths, tables.concatenate([part.columns for part in parts]))


def by_owner(owners: Keys, lengths: Array, columns: Columns) -> RowsByOwner:
    """From runs of rows whose `owners` may repeat and come in any order."""
    if not len(owners):
        return RowsByOwner(owners, lengths, columns)
    distinct, codes = keys.encode(owners)
    if (codes[1:] < codes[:-1]).any():
        order = stable_order(codes)
        columns = tables.take(columns, spans(offsets_of(lengths).take(order), lengths.take(order)))
    return RowsByOwner(distinct, np.bincount(codes, lengths).astype(np.int64), columns)
