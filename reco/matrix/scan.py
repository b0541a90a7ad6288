"""The first stage: read the input into spill files, and learn its id types, items and users.

Each row has a *catalogued* id, of which the driver holds the full sorted list, and a *sharded* id,
of which it holds only a sample. They are the item and the user, except under `--of users`.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from reco.engine.partition_plan import refuse_large_catalogue
from reco.engine.stages import Run
from reco.inputs.batches import Batch, Observations
from reco.inputs.columns import LEFT
from reco.inputs.source import Input, Piece
from reco.limits import limits
from reco.matrix.found_keys import DistinctKeys, FoundKeys, merged_keys
from reco.matrix.spill_files import write_spill_file
from reco.matrix.tables import Columns
from reco.storage import buffers, files, ids, keys
from reco.types import Array, IdType, Keys

_ROWS_PER_TASK = 32_000_000
_SAMPLES_PER_SHARD = 200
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
class PieceGroup:
    """Consecutive pieces of the input, which one task reads."""

    pieces: list[Piece]

    @property
    def label(self) -> str:
        uris = self.pieces[0].uris
        return f"reading {files.shown(uris[0]) if uris else 'the table'}"

    def batches(self) -> Iterator[Batch]:
        return (batch for piece in self.pieces for batch in piece.read(limits().batch_rows))


@dataclass(frozen=True)
class ScannedGroup:
    """What one task of the scan wrote and learned."""

    found: FoundKeys
    spill_files: list[files.Stored]
    observed: dict[str, Any]
    key_bytes: int
    newest_past: int | None
    newest: int | None
    future_rows: int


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
    """The present, by the rows: the latest time of a left row that is not after the clock."""
    future_rows: int
    groups: list[PieceGroup]
    on_driver: bool
    """Whether the groups must be read in this process."""
    results: list[ScannedGroup]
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
    sample_every, clock = max(rows_per_shard // _SAMPLES_PER_SHARD, 1) | 1, time.time_ns() // 1000
    groups = _grouped(run, source)
    results = run.map(
        "scan",
        partial(_scan_group, roles, sample_every, spill_bytes(run), clock),
        groups,
        seconds=reading_seconds(source.estimated_rows),
        on_driver=source.on_driver,
    )
    observed = Observations.merged(each.observed for each in results)
    observed.warn()
    observed.refuse_empty()
    id_types = {role: observed.id_type(role) for role in (roles.catalogued, roles.sharded)}
    catalogued, sharded = id_types[roles.catalogued], id_types[roles.sharded]

    merged, sample = merged_keys(run, [each.found for each in results], catalogued, sharded)
    refuse_large_catalogue(run.workers, len(merged), merged.nbytes, observed.rows)

    settled = [ids.type_name(catalogued)], [ids.type_name(sharded)]
    usable = all(
        each.spill_files and (each.found.catalogued_types, each.found.sharded_types) == settled
        for each in results
        if each.found.catalogued_types
    )
    past = [each.newest_past for each in results if each.newest_past is not None]
    times = past or [each.newest for each in results if each.newest is not None]
    drops_rows = groups[0].pieces[0].spans[0].selection.drops_rows
    return Scan(
        roles=roles,
        id_types=id_types,
        catalogue=merged,
        sample=sample,
        rows=observed.rows,
        skipped=observed.skipped,
        dropped=sum(observed.dropped.values()) if drops_rows else 0,
        key_bytes=sum(each.key_bytes for each in results) // observed.rows,
        newest=max(times, default=None),
        future_rows=sum(each.future_rows for each in results),
        groups=groups,
        on_driver=source.on_driver,
        results=results,
        spill_files=[file.uri for each in results for file in each.spill_files] if usable else [],
    )


def reading_seconds(rows: int) -> float:
    return rows * _SECONDS_PER_ROW


def spill_bytes(run: Run) -> int:
    return run.plan.memory // 4


def _scan_group(
    roles: Roles, sample_every: int, spill_bytes: int, clock: int, group: PieceGroup, uri: str
) -> ScannedGroup:
    found = _Findings(roles, sample_every, clock)
    rows = filter(None, map(found.note, group.batches()))
    spilled = write_spill_files(uri, rows, spill_bytes, None)
    return ScannedGroup(
        FoundKeys.write(files.join(uri, "found"), found.catalogues, found.samples),
        spilled,
        found.observed.to_json(),
        found.key_bytes,
        max((newest for newest in found.newest if newest <= clock), default=None),
        max(found.newest, default=None),
        found.future_rows,
    )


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
    folder: str, batches: Iterator[Columns], spill_bytes: int, splitters: Keys | None
) -> list[files.Stored]:
    written: list[files.Stored] = []
    waiting: list[Columns] = []
    size = 0

    def flush() -> None:
        written.append(
            write_spill_file(files.join(folder, f"spill-{len(written)}"), waiting, splitters)
        )
        waiting.clear()

    for rows in batches:
        if waiting and (size >= spill_bytes or _key_types(rows) != _key_types(waiting[0])):
            flush()
            size = 0
        waiting.append(rows)
        size += sum(array.nbytes for array in rows.values())
    if waiting:
        flush()
    return written


def _key_types(rows: Columns) -> tuple[pa.DataType, pa.DataType]:
    users: Keys = rows["users"]
    items: Keys = rows["causes"]
    return users.type, items.type


@dataclass
class _Findings:
    """What one task learns. Keys are kept apart by the id type that they were read as."""

    roles: Roles
    sample_every: int
    clock: int
    observed: Observations = field(default_factory=Observations)
    key_bytes: int = 0
    newest: list[int] = field(default_factory=list)
    """Of each batch: its latest time, and its latest that is not after the clock."""
    future_rows: int = 0
    catalogues: dict[str, DistinctKeys] = field(default_factory=lambda: defaultdict(DistinctKeys))
    samples: dict[str, list[Keys]] = field(default_factory=lambda: defaultdict(list))

    def note(self, batch: Batch) -> Columns | None:
        roles, every = self.roles, self.sample_every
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
            self.newest.append(int(times.max()))
            if self.newest[-1] > self.clock:
                past = times[times <= self.clock]
                self.newest += [int(past.max())] if len(past) else []
                self.future_rows += len(times) - len(past)
        return rows


def _grouped(run: Run, source: Input) -> list[PieceGroup]:
    """Consecutive pieces for each task, with about equal rows."""
    count = run.plan.count(
        source.estimated_rows, most=_ROWS_PER_TASK, least=run.plan.least_rows, per_worker=8
    )
    rows = np.array([max(piece.estimated_rows, 1) for piece in source.pieces])
    groups = defaultdict(list)
    for middle, piece in zip(np.cumsum(rows) - rows / 2, source.pieces, strict=True):
        groups[middle * count // rows.sum()].append(piece)
    return [PieceGroup(group) for group in groups.values()]
