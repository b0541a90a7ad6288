"""The first stage: read the input once, to learn its id types, its causes and its users' spread.

Each row has a *catalogued* id, of which the driver holds the full sorted list, and a *sharded* id,
of which it holds only a sample. They are the cause and the user, except under `--of users`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.id_types import Seen, seen, settle
from reco.inputs.source import Input, Piece
from reco.jobs import keys
from reco.jobs.receipts import Receipt
from reco.jobs.stages import Run
from reco.storage import buffers, files, ids
from reco.storage.bundles import Bundle, write_bundle

BATCH_ROWS = 1 << 18
MAX_CATALOGUE = 100_000_000
_ROWS_PER_TASK = 32_000_000
_SAMPLES_PER_SHARD = 200


@dataclass(frozen=True)
class Roles:
    catalogued: str
    sharded: str
    values: tuple[str, ...] = ()
    """Numeric columns that travel with each row."""


@dataclass(frozen=True)
class Spill:
    """Parsed rows of text or of a frame, kept so that the next stage need not parse them again."""

    uri: str
    rows: int
    type_names: dict[str, str]

    @property
    def estimated_rows(self) -> int:
        return self.rows


@dataclass(frozen=True)
class ScanTask:
    label: str
    pieces: tuple[Piece, ...]
    roles: Roles
    sample_every: int
    folder: str


@dataclass(frozen=True)
class Scan:
    roles: Roles
    id_types: dict[str, Any]
    catalogue: Any
    """Every catalogued key, ascending."""
    sample: Any
    """Sharded keys, ascending, each as frequent as in the rows. It holds integers' extremes."""
    sources: list[Piece | Spill]
    """Where to read the rows again."""
    rows: int
    skipped: int


def scan(run: Run, source: Input, roles: Roles, name: str = "scan") -> Scan:
    groups = _grouped(run, source)
    rows_per_shard = min(run.grain.memory // 500, source.estimated_rows // (2 * run.grain.workers))
    tasks = [
        ScanTask(
            f"reading {files.shown(group[0].uris[0]) if group[0].uris else 'the table'}",
            group,
            roles,
            max(rows_per_shard // _SAMPLES_PER_SHARD, 1) | 1,
            run.uri(name, str(number)),
        )
        for number, group in enumerate(groups)
    ]
    if source.pieces[0].frame is not None and not run.workers.in_process:
        receipts = [scan_pieces(task) for task in tasks]  # A frame reaches workers by storage.
    else:
        receipts = run.stage(name, scan_pieces, len(tasks), lambda: tasks)

    rows, skipped = (sum(r.facts[count] for r in receipts) for count in ("rows", "skipped"))
    if not rows:
        reason = f"all {skipped:,} rows have a missing id" if skipped else "it has no rows"
        raise InputError(f"The input is empty: {reason}.")
    id_types = {
        role: settle(Seen(**each) for r in receipts for each in r.facts["seen"][role])
        for role in (roles.catalogued, roles.sharded)
    }
    catalogue = _Catalogue()
    for found in _found(receipts, "catalogue", id_types[roles.catalogued]):
        catalogue.add(found)
    sample = pa.concat_arrays(list(_found(receipts, "sample", id_types[roles.sharded])))
    sources: list[Piece | Spill] = []
    for task, receipt in zip(tasks, receipts, strict=True):
        sources += [piece for piece in task.pieces if not _spills(piece)]
        sources += [Spill(**spill) for spill in receipt.facts["spills"]]
    merged = keys.ascending(catalogue.merged())
    return Scan(roles, id_types, merged, keys.ascending(sample), sources, rows, skipped)


def read_again(source: Piece | Spill, roles: Roles, id_types: dict[str, Any]) -> Iterator[Any]:
    """Batches by role: keys for the two ids, NumPy arrays for the values."""
    if isinstance(source, Spill):
        bundle = Bundle(source.uri)
        batch = {
            role: _retyped(bundle.read_keys(role), source.type_names[role], id_type)
            for role, id_type in id_types.items()
        }
        yield batch | {role: bundle.read(role) for role in roles.values}
        return
    for read in source.read(BATCH_ROWS):
        if read.rows:
            batch = {role: ids.to_keys(read.arrays[role], to) for role, to in id_types.items()}
            yield batch | _values(read, roles)


def scan_pieces(task: ScanTask) -> Receipt:
    roles, written, spills = task.roles, [], []
    sightings: dict[str, set[Seen]] = {roles.catalogued: set(), roles.sharded: set()}
    catalogues: dict[str, _Catalogue] = defaultdict(_Catalogue)
    samples: dict[str, list[Any]] = defaultdict(list)
    rows = skipped = 0
    for piece in task.pieces:
        for batch in piece.read(BATCH_ROWS):
            skipped += batch.skipped
            if not batch.rows:
                continue
            own, type_names = {}, {}
            for role, sighted in sightings.items():
                array = batch.arrays[role]
                sighted.add(seen(batch, role))
                own[role], type_names[role] = (
                    ids.to_keys(array, array.type),
                    ids.type_name(array.type),
                )
            catalogues[type_names[roles.catalogued]].add(own[roles.catalogued])
            sampled = _sampled(own[roles.sharded], rows, task.sample_every)
            samples[type_names[roles.sharded]].append(sampled)
            rows += batch.rows
            if _spills(piece):
                uri = files.join(task.folder, f"rows-{len(spills)}")
                written.append(write_bundle(uri, own | _values(batch, roles)))
                spills.append(asdict(Spill(uri, batch.rows, type_names)))

    found = {f"catalogue {name}": each.merged() for name, each in catalogues.items()}
    found |= {f"sample {name}": pa.concat_arrays(each) for name, each in samples.items()}
    facts = {
        "rows": rows,
        "skipped": skipped,
        "seen": {role: [asdict(s) for s in sighted] for role, sighted in sightings.items()},
        "catalogue": list(catalogues),
        "sample": list(samples),
        "spills": spills,
    }
    return Receipt([write_bundle(files.join(task.folder, "found"), found), *written], facts)


class _Catalogue:
    """The distinct keys of many arrays, merged whenever those waiting outweigh the rest."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []

    def add(self, array: Any) -> None:
        self._arrays.append(keys.distinct(array))
        if sum(map(len, self._arrays)) > 2 * len(self._arrays[0]) + 4 * BATCH_ROWS:
            self.merged()

    def merged(self) -> Any:
        if len(self._arrays) > 1:
            self._arrays = [keys.distinct(pa.concat_arrays(self._arrays))]
        if len(self._arrays[0]) > MAX_CATALOGUE:
            raise InputError(
                f"The input has more than {MAX_CATALOGUE:,} distinct ids to compare, which is the "
                "limit. Check that --user-column and --item-column are the right way round."
            )
        return self._arrays[0]


def _grouped(run: Run, source: Input) -> list[tuple[Piece, ...]]:
    count = run.grain.count(
        source.estimated_rows, most=_ROWS_PER_TASK, least=run.grain.least_rows, per_worker=3
    )
    return in_groups(source.pieces, count)


def in_groups(sources: Sequence[Any], count: int) -> list[tuple[Any, ...]]:
    """At most `count` runs of consecutive sources, with about equal rows."""
    rows = np.array([max(source.estimated_rows, 1) for source in sources])
    numbers = (np.cumsum(rows) - rows / 2) * count // rows.sum()
    groups = defaultdict(list)
    for number, source in zip(numbers, sources, strict=True):
        groups[number].append(source)
    return [tuple(group) for group in groups.values()]


def _spills(piece: Piece) -> bool:
    return piece.parses_text or piece.frame is not None


def _values(batch: Batch, roles: Roles) -> dict[str, Any]:
    return {role: buffers.to_numpy(batch.arrays[role]) for role in roles.values}


def _sampled(array: Any, rows_before: int, every: int) -> Any:
    positions = np.arange(-rows_before % every, len(array), every)
    if keys.is_integer(array):
        values = buffers.to_numpy(array)
        positions = np.append(positions, [values.argmin(), values.argmax()])
    return keys.take(array, positions)


def _found(receipts: Sequence[Receipt], what: str, id_type: Any) -> Iterator[Any]:
    for receipt in receipts:
        bundle = Bundle(receipt.written[0].uri)
        for type_name in receipt.facts[what]:
            yield _retyped(bundle.read_keys(f"{what} {type_name}"), type_name, id_type)


def _retyped(array: Any, type_name: str, id_type: Any) -> Any:
    """Keys of one batch's id type as keys of the whole column's."""
    own_type = ids.type_named(type_name)
    return array if own_type == id_type else ids.to_keys(ids.from_keys(array, own_type), id_type)
