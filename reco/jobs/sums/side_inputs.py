"""What `recommend` reads besides its input: lists, earlier recommendations and users' vectors.

Each is rewritten as *chunks* with the job's own id types, sorted by the id that owns the rows. A
task can then read the rows of any range of owners, whatever order or type they came in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from reco.engine.checkpoints import Checkpoint
from reco.engine.node_cache import nearby
from reco.engine.stages import Run
from reco.jobs import keys, mixed
from reco.jobs.sums.lookup import Key, positions, union
from reco.kernels.ragged import offsets_of, spans, stable_order
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

Columns = dict[str, Any]
"""Arrow arrays of keys, and NumPy arrays, all of one length."""


class Source(Protocol):
    """A share of a side input, for one task."""

    @property
    def label(self) -> str: ...

    def read(self, id_types: dict[str, Any]) -> Iterator[tuple[Any, Columns]]:
        """Batches of the owner's key and the other columns. `id_types` has "user" and "item"."""


@dataclass(frozen=True)
class Owned:
    """Rows by owner. The `owners` are distinct and ascend, and `columns` is ragged by `lengths`."""

    owners: Any
    lengths: Array
    columns: Columns

    def of(self, wanted: Any) -> "Owned":
        """The rows of just the ascending keys `wanted`, some of which may have none."""
        places = positions(self.owners, wanted)
        lengths = np.append(self.lengths, 0).take(places)
        rows = spans(offsets_of(self.lengths).take(places), lengths)
        return Owned(wanted, lengths, mixed.taken(self.columns, rows))


@dataclass(frozen=True)
class Chunk:
    file: files.Stored
    first: Key
    last: Key


@dataclass(frozen=True)
class Side:
    chunks: tuple[Chunk, ...]
    key_columns: tuple[str, ...]
    number_columns: tuple[str, ...]
    rows: int
    longest: int
    """The most rows that one owner has in a chunk."""

    def between(self, low: Key | None, high: Key | None) -> Owned:
        """The rows of the owners from `low` up to, but not including, `high`, in their order."""
        chunks: list[Any] = list(self.chunks)
        needed = [
            chunk.file
            for chunk in chunks
            if (low is None or chunk.last >= low) and (high is None or chunk.first < high)
        ]
        # Even no rows take one chunk, which gives the columns their types.
        parts = [
            self._read(ArrayFile(uri), low, high) for uri in nearby(needed or [chunks[0].file])
        ]
        if len(parts) == 1:
            return parts[0]
        columns = mixed.joined_columns([p.columns for p in parts])
        owners = mixed.joined([p.owners for p in parts])
        lengths = mixed.joined([p.lengths for p in parts])
        return _by_owner(owners, lengths, columns)

    def _read(self, bundle: ArrayFile, low: Key | None, high: Key | None) -> Owned:
        owners = bundle.read_keys("owners")
        begin = 0 if low is None else keys.count_below(owners, low, or_equal=False)
        end = len(owners) if high is None else keys.count_below(owners, high, or_equal=False)
        offsets = bundle.read("offsets", begin, end + 1).astype(np.int64)
        columns = {n: bundle.read_keys(n, offsets[0], offsets[-1]) for n in self.key_columns}
        columns |= {n: bundle.read(n, offsets[0], offsets[-1]) for n in self.number_columns}
        return Owned(owners[begin:end], np.diff(offsets), columns)

    def lengths(self) -> Iterator[tuple[Any, Array]]:
        """Each chunk's owners, and how many rows they have there."""
        for chunk in self.chunks:
            bundle = ArrayFile(chunk.file.uri)
            yield bundle.read_keys("owners"), np.diff(bundle.read("offsets")).astype(np.int64)


@dataclass(frozen=True)
class Intake:
    side: Side | None
    """None if it has no rows."""
    causes: list[Any]
    """The keys in its column "cause"."""
    sample: list[Any]
    """The owner of every so many rows."""


@dataclass(frozen=True)
class IntakeTask:
    source: Source
    type_names: dict[str, str]
    sample_every: int
    folder: str

    @property
    def label(self) -> str:
        return self.source.label


def take_in(
    run: Run, name: str, sources: Sequence[Source], id_types: dict[str, Any], sample_every: int
) -> Intake:
    type_names = {role: ids.type_name(each) for role, each in id_types.items()}
    tasks = [
        IntakeTask(source, type_names, sample_every, run.uri(name, str(number)))
        for number, source in enumerate(sources)
    ]
    checkpoints = [r for r in run.stage(name, write_chunks, len(tasks), lambda: tasks) if r.written]
    if not checkpoints:
        return Intake(None, [], [])
    chunks: list[Chunk] = []
    causes: list[Any] = []
    sample = []
    for checkpoint in checkpoints:
        found = ArrayFile(checkpoint.written[-1].uri)
        sample.append(found.read_keys("sample"))
        if "causes" in found:
            causes = [union([*causes, found.read_keys("causes")])]
        ends = (found.read_keys(end).to_pylist() for end in ("first", "last"))
        chunks += map(Chunk, checkpoint.written[:-1], *ends)
    side = Side(
        tuple(chunks),
        tuple(checkpoints[0].facts["keys"]),
        tuple(checkpoints[0].facts["numbers"]),
        sum(checkpoint.facts["rows"] for checkpoint in checkpoints),
        max(checkpoint.facts["longest"] for checkpoint in checkpoints),
    )
    return Intake(side, causes, sample)


def write_chunks(task: IntakeTask) -> Checkpoint:
    id_types = {role: ids.type_named(name) for role, name in task.type_names.items()}
    written: list[files.Stored] = []
    found: dict[str, list[Any]] = {"first": [], "last": [], "sample": []}
    rows = longest = 0
    for owners, columns in task.source.read(id_types):
        sampled = np.arange(-rows % task.sample_every, len(owners), task.sample_every)
        found["sample"].append(keys.take(owners, sampled))
        if "cause" in columns:
            found["causes"] = [union([*found.get("causes", []), keys.distinct(columns["cause"])])]
        starts = np.flatnonzero(keys.changes(owners))
        owned = _by_owner(keys.take(owners, starts), np.diff(starts, append=len(owners)), columns)
        found["first"].append(owned.owners[:1])
        found["last"].append(owned.owners[-1:])
        arrays = {"owners": owned.owners, "offsets": narrowed(offsets_of(owned.lengths))}
        uri = files.join(task.folder, f"chunk-{len(written)}")
        written.append(write_arrays(uri, arrays | owned.columns))
        rows, longest = rows + len(owners), max(longest, int(owned.lengths.max()))
    if not written:
        return Checkpoint([], {})
    numbers = [name for name, column in columns.items() if isinstance(column, np.ndarray)]
    facts = {"rows": rows, "longest": longest, "numbers": numbers}
    facts["keys"] = [name for name in columns if name not in numbers]
    joined = {name: pa.concat_arrays(arrays) for name, arrays in found.items()}
    return Checkpoint([*written, write_arrays(files.join(task.folder, "found"), joined)], facts)


def _by_owner(owners: Any, lengths: Array, columns: Columns) -> Owned:
    """From runs of rows whose `owners` may repeat and come in any order."""
    if not len(owners):
        return Owned(owners, lengths, columns)
    distinct, codes = keys.encode(pa.chunked_array([owners]), ordered=True)
    if (codes[1:] < codes[:-1]).any():
        order = stable_order(codes)
        columns = mixed.taken(columns, spans(offsets_of(lengths).take(order), lengths.take(order)))
    return Owned(distinct, np.bincount(codes, lengths).astype(np.int64), columns)
