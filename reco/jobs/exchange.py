"""The second stage: bring each user's rows together, in shards that are ranges of user ids.

Each task sorts what it reads by shard and writes it as *runs*. A shard is then one slice of every
run. "User" and "cause" here mean the sharded and the catalogued id.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from reco.inputs.source import Piece
from reco.jobs import keys
from reco.jobs.receipts import Receipt
from reco.jobs.scan import BATCH_ROWS, Roles, Scan, Spill, in_groups, read_again
from reco.jobs.stages import Run
from reco.kernels.ragged import Array, offsets_of, stable_order
from reco.storage import buffers, files, ids
from reco.storage.bundles import Bundle, write_bundle

# The peak of the index stage, which needs the most.
_BYTES_PER_ROW = 64


@dataclass(frozen=True)
class Packing:
    """A row as one int64: the user's id less `lowest`, above `cause_bits` of cause index."""

    lowest: int
    cause_bits: int

    def pack(self, users: Array, causes: Array | int) -> Array:
        packed: Array = users - self.lowest
        packed <<= self.cause_bits
        packed |= causes
        return packed


@dataclass(frozen=True)
class ExchangeTask:
    label: str
    sources: tuple[Piece | Spill, ...]
    roles: Roles
    type_names: dict[str, str]
    plan_uri: str
    packing: Packing | None
    run_rows: int
    folder: str


@dataclass(frozen=True)
class Shard:
    """Where one shard's rows are: (uri, start, stop) of each run."""

    slices: tuple[tuple[str, int, int], ...]
    packing: Packing | None
    causes: int
    values: tuple[str, ...]


class Exchange:
    """Planned at once, but run only when `shards` is first asked for."""

    def __init__(self, run: Run, scanned: Scan, name: str = "exchange") -> None:
        self._run, self._scanned, self._name = run, scanned, name
        self._packing = _packing(scanned)
        row_bytes = _BYTES_PER_ROW + 32 * len(scanned.roles.values)
        if not keys.is_integer(scanned.sample):
            row_bytes += 3 * scanned.sample.nbytes // len(scanned.sample)
        self._most_rows = max(run.grain.memory // row_bytes, 1)
        count = self._task_count(self._most_rows)
        places = np.arange(1, count) * len(scanned.sample) // count
        self.splitters = keys.ascending(keys.distinct(keys.take(scanned.sample, places)))
        """Shard i holds the users from splitter i − 1 up to, but not including, splitter i."""
        self.count = len(self.splitters) + 1

    @cached_property
    def shards(self) -> list[Shard]:
        run, scanned = self._run, self._scanned
        plan = {"catalogue": scanned.catalogue, "splitters": self.splitters}
        plan_uri = write_bundle(run.uri(self._name, "plan"), plan).uri
        type_names = {role: ids.type_name(each) for role, each in scanned.id_types.items()}
        groups = in_groups(scanned.sources, self._task_count(self._most_rows))
        tasks = [
            ExchangeTask(
                f"piece {number + 1} of {len(groups)} of the input",
                group,
                scanned.roles,
                type_names,
                plan_uri,
                self._packing,
                self._most_rows * 3 // 2,
                run.uri(self._name, str(number)),
            )
            for number, group in enumerate(groups)
        ]
        receipts = run.stage(self._name, exchange_rows, len(tasks), lambda: tasks)
        runs = [
            (stored.uri, cuts)
            for receipt in receipts
            for stored, cuts in zip(receipt.written, receipt.facts["cuts"], strict=True)
        ]
        return [
            Shard(
                # Even an empty shard keeps one slice, which gives its columns their types.
                tuple(
                    (uri, c[n], c[n + 1]) for uri, c in runs if c[n] < c[n + 1] or c is runs[0][1]
                ),
                self._packing,
                len(scanned.catalogue),
                scanned.roles.values,
            )
            for n in range(self.count)
        ]

    def discard(self) -> None:
        self._run.discard(self._name)

    def _task_count(self, most: int) -> int:
        grain = self._run.grain
        return grain.count(self._scanned.rows, most=most, least=grain.least_rows, per_worker=2)


def _packing(scanned: Scan) -> Packing | None:
    if scanned.roles.values or not keys.is_integer(scanned.sample):
        return None
    lowest, highest = scanned.sample[0].as_py(), scanned.sample[-1].as_py()
    cause_bits = len(scanned.catalogue).bit_length()
    return (
        Packing(lowest, cause_bits) if (highest - lowest).bit_length() + cause_bits < 64 else None
    )


def exchange_rows(task: ExchangeTask) -> Receipt:
    plan = Bundle(task.plan_uri)
    splitters = plan.read_keys("splitters")
    written: list[files.Stored] = []
    all_cuts = []
    for batches in _runs(task, plan.read_keys("catalogue")):
        if task.packing:
            arrays, cuts = _sorted_packed(batches, splitters, task.packing)
        else:
            arrays, cuts = _sorted_by_shard(batches, splitters)
        written.append(write_bundle(files.join(task.folder, f"run-{len(written)}"), arrays))
        all_cuts.append(cuts.tolist())
        del arrays
    return Receipt(written, {"cuts": all_cuts})


def _runs(task: ExchangeTask, catalogue: Any) -> Iterator[list[dict[str, Any]]]:
    """Batches with their causes as indexes, a run's worth at a time."""
    roles, find = task.roles, keys.finder(catalogue)
    id_types = {role: ids.type_named(name) for role, name in task.type_names.items()}
    batches, rows = [], 0
    for source in task.sources:
        for batch in read_again(source, roles, id_types):
            users, causes = batch.pop(roles.sharded), find(batch.pop(roles.catalogued))
            if task.packing:
                batches.append({"packed": task.packing.pack(buffers.to_numpy(users), causes)})
            else:
                batches.append({"users": users, "causes": causes, **batch})
            rows += len(users)
            if rows + BATCH_ROWS > task.run_rows:
                yield batches
                batches, rows = [], 0
    if batches:
        yield batches


def _joined(batches: Sequence[dict[str, Any]], name: str) -> Any:
    """One column of all batches, taken out of them so that it is not held twice."""
    arrays = [batch.pop(name) for batch in batches]
    return np.concatenate(arrays) if isinstance(arrays[0], np.ndarray) else pa.concat_arrays(arrays)


def _sorted_packed(
    batches: Sequence[dict[str, Any]], splitters: Any, packing: Packing
) -> tuple[dict[str, Any], Array]:
    packed = _joined(batches, "packed")
    packed.sort()
    cuts = packed.searchsorted(packing.pack(buffers.to_numpy(splitters), 0))
    return {"packed": packed}, np.concatenate([[0], cuts, [len(packed)]])


def _sorted_by_shard(
    batches: Sequence[dict[str, Any]], splitters: Any
) -> tuple[dict[str, Any], Array]:
    shards = np.concatenate([keys.interval_of(batch["users"], splitters) for batch in batches])
    order = stable_order(shards)
    arrays = {"users": keys.take(_joined(batches, "users"), order)}
    arrays |= {name: _joined(batches, name).take(order) for name in list(batches[0])}
    return arrays, offsets_of(np.bincount(shards, minlength=len(splitters) + 1))
