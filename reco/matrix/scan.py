"""The first stage: read the input into spill files, and learn its id types, causes and users.

Each row has a *catalogued* id, of which the driver holds the full sorted list, and a *sharded* id,
of which it holds only a sample. They are the cause and the user, except under `--of users`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from reco.engine.checkpoints import Checkpoint
from reco.engine.partition_plan import refuse_large_catalogue
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.columns import LEFT
from reco.inputs.observations import Observations
from reco.inputs.source import Input, Piece
from reco.limits import limits
from reco.matrix.spill_files import write_spill_file
from reco.matrix.tables import Columns
from reco.storage import buffers, files, ids, keys
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array, IdType, Keys

MAX_CATALOGUE = 100_000_000
_ROWS_PER_TASK = 32_000_000
_SAMPLES_PER_SHARD = 200
_WAITING_BYTES = 16_000_000
_SECONDS_PER_ROW = 6e-8


@dataclass(frozen=True)
class Roles:
    catalogued: str
    sharded: str
    values: tuple[str, ...] = ()
    """Columns that travel with each row."""
    wanted_texts: tuple[str, ...] = ()
    """A column of text travels as whether each value is one of these."""


@dataclass(frozen=True)
class ScanTask:
    label: str
    pieces: tuple[Piece, ...]
    roles: Roles
    sample_every: int
    spill_bytes: int
    folder: str


@dataclass(frozen=True)
class Scan:
    roles: Roles
    id_types: dict[str, IdType]
    catalogue: Keys
    """Every catalogued key, ascending."""
    sample: Keys
    """Sharded keys, ascending, each as frequent as in the rows."""
    rows: int
    skipped: int
    dropped: int
    """Rows that the filters removed. Those that they only flagged are among `rows`."""
    key_bytes: int
    """The mean bytes of a row's two keys, beyond eight each."""
    newest: int | None
    """The latest time of a left row, where rows have times."""
    tasks: list[ScanTask]
    on_driver: bool
    """Whether the tasks must run in this process."""
    checkpoints: list[Checkpoint]
    """Each names its findings, and then its spill files."""
    spill_files: list[str]
    """Empty if some are gone, or if id types differ within a column so that keys do not compare."""

    def retyped(self, id_types: dict[str, IdType]) -> "Scan":
        """The scan as if its ids had been of these types, by role, which hold all of its own."""
        if id_types == self.id_types:
            return self

        def converted(array: Keys, role: str) -> Keys:
            own_ids = ids.from_keys(array, self.id_types[role])
            return keys.ascending(ids.to_keys(own_ids, id_types[role]))

        return replace(
            self,
            id_types=id_types,
            catalogue=converted(self.catalogue, self.roles.catalogued),
            sample=converted(self.sample, self.roles.sharded),
            spill_files=[],
        )


def scan(run: Run, source: Input, roles: Roles) -> Scan:
    rows_per_shard = min(run.plan.memory // 500, source.estimated_rows // (2 * run.plan.workers))
    tasks = [
        ScanTask(
            f"reading {files.shown(group[0].uris[0]) if group[0].uris else 'the table'}",
            group,
            roles,
            max(rows_per_shard // _SAMPLES_PER_SHARD, 1) | 1,
            run.plan.memory // 4,
            run.uri("scan", str(number)),
        )
        for number, group in enumerate(_grouped(run, source))
    ]
    checkpoints = run.stage(
        "scan",
        scan_pieces,
        len(tasks),
        lambda: tasks,
        seconds=reading_seconds(source.estimated_rows),
        on_driver=source.on_driver,
    )

    observed = Observations.merged(r.facts["observed"] for r in checkpoints)
    observed.warn()
    observed.refuse_empty()
    rows = observed.rows
    id_types = {role: observed.id_type(role) for role in (roles.catalogued, roles.sharded)}
    catalogue = _Catalogue()
    for found in _found(checkpoints, "catalogue", id_types[roles.catalogued]):
        catalogue.add(found)
    sample = pa.concat_arrays(list(_found(checkpoints, "sample", id_types[roles.sharded])))
    as_settled = all(
        {type_name for r in checkpoints for type_name in r.facts[what]}
        == {ids.type_name(id_types[role])}
        for what, role in (("catalogue", roles.catalogued), ("sample", roles.sharded))
    )
    usable = as_settled and all(
        len(r.written) > 1 for r in checkpoints if r.facts["observed"]["rows"]
    )
    spilled = [stored.uri for r in checkpoints for stored in r.written[1:]] if usable else []
    merged = keys.ascending(catalogue.merged())
    refuse_large_catalogue(run.workers, len(merged), merged.nbytes, rows)
    sample = keys.ascending(sample)
    key_bytes = sum(r.facts["key_bytes"] for r in checkpoints) // rows
    newest = max((time for r in checkpoints for time in r.facts["newest"]), default=None)
    is_flagging = not tasks[0].pieces[0].spans[0].selection.drops_rows
    dropped = 0 if is_flagging else sum(observed.dropped.values())
    found = rows, observed.skipped, dropped, key_bytes, newest
    return Scan(
        roles, id_types, merged, sample, *found, tasks, source.on_driver, checkpoints, spilled
    )


def reading_seconds(rows: int) -> float:
    return rows * _SECONDS_PER_ROW


def scan_pieces(task: ScanTask) -> Checkpoint:
    findings = _Findings(task)
    batches = (batch for piece in task.pieces for batch in piece.read(limits().batch_rows))
    spilled = write_spill_files(task, filter(None, map(findings.note, batches)), None)
    return Checkpoint([findings.write(), *spilled], findings.facts())


def rows_of(batch: Batch, roles: Roles, id_types: dict[str, IdType]) -> Columns:
    return {
        "users": ids.to_keys(batch.arrays[roles.sharded], id_types[roles.sharded]),
        "causes": ids.to_keys(batch.arrays[roles.catalogued], id_types[roles.catalogued]),
        **{role: _as_numbers(batch.arrays[role], roles) for role in roles.values},
    }


def _as_numbers(array: pa.Array, roles: Roles) -> Array:
    if ids.is_text(array.type):
        return keys.is_among(array, buffers.from_texts(roles.wanted_texts))
    return buffers.to_numpy(array)


def write_spill_files(
    task: ScanTask, batches: Iterator[Columns], splitters: Keys | None
) -> list[files.Stored]:
    written: list[files.Stored] = []
    waiting: list[Columns] = []
    size = 0

    def flush() -> None:
        written.append(
            write_spill_file(files.join(task.folder, f"spill-{len(written)}"), waiting, splitters)
        )
        waiting.clear()

    for rows in batches:
        if waiting and (size >= task.spill_bytes or _key_types(rows) != _key_types(waiting[0])):
            flush()
            size = 0
        waiting.append(rows)
        size += sum(array.nbytes for array in rows.values())
    if waiting:
        flush()
    return written


def _key_types(rows: Columns) -> tuple[pa.DataType, pa.DataType]:
    users: Keys = rows["users"]
    causes: Keys = rows["causes"]
    return users.type, causes.type


class _Catalogue:
    """The distinct keys of many arrays, merged whenever those waiting outweigh the rest."""

    def __init__(self) -> None:
        self._arrays: list[Keys] = []
        self._waiting_bytes = 0

    def add(self, array: Keys) -> None:
        self._arrays.append(array)
        self._waiting_bytes += array.nbytes
        if self._waiting_bytes > self._arrays[0].nbytes + _WAITING_BYTES:
            self.merged()

    def merged(self) -> Keys:
        self._arrays, self._waiting_bytes = [keys.distinct(pa.chunked_array(self._arrays))], 0
        if len(self._arrays[0]) > MAX_CATALOGUE:
            raise InputError(
                f"The input has more than {MAX_CATALOGUE:,} distinct ids to compare, which is the "
                "limit. Check that --user-column and --item-column are the right way round."
            )
        return self._arrays[0]


@dataclass
class _Findings:
    """What one task learns. Keys are kept apart by the id type that they were read as."""

    task: ScanTask
    observed: Observations = field(default_factory=Observations)
    key_bytes: int = 0
    newest: list[int] = field(default_factory=list)
    """One time, or none so far."""
    catalogues: dict[str, _Catalogue] = field(default_factory=lambda: defaultdict(_Catalogue))
    samples: dict[str, list[Keys]] = field(default_factory=lambda: defaultdict(list))

    def note(self, batch: Batch) -> Columns | None:
        roles, every = self.task.roles, self.task.sample_every
        rows_before = self.observed.rows
        self.observed.add(batch)
        if not batch.rows:
            return None
        types = {role: batch.arrays[role].type for role in (roles.catalogued, roles.sharded)}
        rows = rows_of(batch, roles, types)
        self.catalogues[ids.type_name(types[roles.catalogued])].add(rows["causes"])
        sampled = keys.take(rows["users"], np.arange(-rows_before % every, batch.rows, every))
        self.samples[ids.type_name(types[roles.sharded])].append(sampled)
        self.key_bytes += rows["users"].nbytes + rows["causes"].nbytes - 16 * batch.rows
        if "time" in rows and len(times := rows["time"][rows.get(LEFT, ...)]):
            self.newest = [max([int(times.max()), *self.newest])]
        return rows

    def write(self) -> files.Stored:
        found = {f"catalogue {name}": each.merged() for name, each in self.catalogues.items()}
        found |= {f"sample {name}": pa.concat_arrays(each) for name, each in self.samples.items()}
        return write_arrays(files.join(self.task.folder, "found"), found)

    def facts(self) -> dict[str, Any]:
        return {
            "observed": self.observed.to_json(),
            "key_bytes": self.key_bytes,
            "newest": self.newest,
            "catalogue": list(self.catalogues),
            "sample": list(self.samples),
        }


def _grouped(run: Run, source: Input) -> list[tuple[Piece, ...]]:
    """Consecutive pieces for each task, with about equal rows."""
    count = run.plan.count(
        source.estimated_rows, most=_ROWS_PER_TASK, least=run.plan.least_rows, per_worker=8
    )
    rows = np.array([max(piece.estimated_rows, 1) for piece in source.pieces])
    groups = defaultdict(list)
    for middle, piece in zip(np.cumsum(rows) - rows / 2, source.pieces, strict=True):
        groups[middle * count // rows.sum()].append(piece)
    return [tuple(group) for group in groups.values()]


def _found(checkpoints: Sequence[Checkpoint], what: str, id_type: IdType) -> Iterator[Keys]:
    """Each task's keys, as keys of the whole column's id type."""
    for checkpoint in checkpoints:
        file = ArrayFile(checkpoint.written[0].uri)
        for type_name in checkpoint.facts[what]:
            found, own_type = file.read_keys(f"{what} {type_name}"), ids.type_named(type_name)
            yield (
                found
                if own_type == id_type
                else ids.to_keys(ids.from_keys(found, own_type), id_type)
            )
