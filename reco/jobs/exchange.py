"""Bringing each user's rows together, in shards that are ranges of user ids.

A shard is one slice of every run. The scan's runs usually serve. They do not where a column's id
types differ, or where text ids start alike; then a second pass writes runs in order of shard.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from reco.engine.checkpoints import Checkpoint, Task
from reco.engine.partition_plan import memory_remedy
from reco.engine.stages import Run
from reco.errors import InputError
from reco.jobs import keys
from reco.jobs.runs import Outline, Packing, Slice
from reco.jobs.scan import BATCH_ROWS, Scan, ScanTask, holds_frame, rows_of, write_runs
from reco.storage import ids
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array

# The peak of the index stage, which needs the most.
_BYTES_PER_ROW = 64
# A second pass costs about as much as reading the runs this many times.
_MOST_READS_PER_ROW = 1.5
# Splitters come from a sample, so a shard may be somewhat larger than planned.
_MOST_OVER_PLAN = 1.5

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class Shard:
    number: int
    plan_uri: str
    """A bundle of the `catalogue` and the `splitters`."""
    slices: tuple[Slice, ...]
    """Their ends may hold other shards' users."""
    packing: Packing | None
    """Where every run is packed, and user ids can serve as their own codes."""
    causes: int
    values: tuple[str, ...]
    repeats: int
    """The first shard answers for all rows that the scan has merged."""


@dataclass(frozen=True)
class ExchangeTask:
    reading: ScanTask
    type_names: dict[str, str]
    plan_uri: str

    @property
    def label(self) -> str:
        return self.reading.label


class Exchange:
    """Planned at once, but run only when `shards` is first asked for."""

    def __init__(self, run: Run, scanned: Scan) -> None:
        self._run, self._scanned = run, scanned
        self._row_bytes = _BYTES_PER_ROW + 32 * len(scanned.roles.values)
        for array in (scanned.sample, scanned.catalogue):
            self._row_bytes += 0 if keys.is_integer(array) else 2 * array.nbytes // len(array)
        most, least = max(run.plan.memory // self._row_bytes, 1), run.plan.least_rows
        count = run.plan.count(scanned.rows, most=most, least=least, per_worker=4)
        places = np.arange(1, count) * len(scanned.sample) // count
        self.splitters = keys.ascending(keys.distinct(keys.take(scanned.sample, places)))
        """Shard i holds the users from splitter i − 1 up to, but not including, splitter i."""
        self.count = len(self.splitters) + 1

    def stage(
        self, name: str, function: Callable[[T], Checkpoint], task: Callable[[str, Shard, str], T]
    ) -> list[Checkpoint]:
        """Run one task per shard, made from its label, the shard and a URI to write to."""

        def tasks() -> list[T]:
            return [
                task(f"shard {n + 1} of {self.count}", shard, self._run.uri(name, str(n)))
                for n, shard in enumerate(self.shards)
            ]

        return self._run.stage(name, function, self.count, tasks)

    def discard(self) -> None:
        """Should a later stage need rebuilding, a second pass gives the same shards again."""
        self._run.discard("exchange")
        self._run.keep_first_files("scan", self._scanned.checkpoints)

    @cached_property
    def shards(self) -> list[Shard]:
        scanned = self._scanned
        plan = {"catalogue": scanned.catalogue, "splitters": self.splitters}
        plan_uri = write_arrays(self._run.uri("exchange", "plan"), plan).uri
        runs = list(map(Outline.read, scanned.runs))
        heads, extremes = keys.heads(self.splitters), np.iinfo(np.int64)
        bounds = _bounds(runs, np.insert(heads, 0, extremes.min), np.append(heads, extremes.max))
        if not runs or np.diff(bounds, axis=1).sum() > _MOST_READS_PER_ROW * scanned.rows:
            self._run.keep_first_files("scan", scanned.checkpoints)
            runs = list(map(Outline.read, self._second_pass(plan_uri)))
            bounds = _bounds(runs, np.arange(self.count), np.arange(self.count))
        self._refuse_giant_user(int(np.diff(bounds, axis=1).sum(axis=0).max()))

        causes, packing = len(scanned.catalogue), None
        if all(run.packing for run in runs):
            users = min(int(run.lows[0]) for run in runs), max(int(run.highs[-1]) for run in runs)
            packing = Packing.fitting(users, (0, causes - 1))
        shards = []
        for number in range(self.count):
            rows = zip(runs, bounds[..., number].tolist(), strict=True)
            slices = [run.slice(start, stop) for run, (start, stop) in rows]
            # Even an empty shard keeps one slice, which gives its columns their types.
            needed = tuple(each for each in slices if each.start < each.stop) or (slices[0],)
            repeats = 0 if number else sum(run.repeats for run in runs)
            shards.append(
                Shard(number, plan_uri, needed, packing, causes, scanned.roles.values, repeats)
            )
        return shards

    def _refuse_giant_user(self, largest_shard_rows: int) -> None:
        """One user's rows cannot be split between shards."""
        scanned, needed = self._scanned, largest_shard_rows * self._row_bytes
        if needed > _MOST_OVER_PLAN * max(self._run.workers.memory, self._run.plan.memory):
            _, codes = keys.encode(pa.chunked_array([scanned.sample]), ordered=False)
            place = np.flatnonzero(codes == np.bincount(codes).argmax())[:1]
            id_type = scanned.id_types[scanned.roles.sharded]
            [name] = keys.names(scanned.sample, place, id_type)
            raise InputError(
                f"The id {name!r} has up to {largest_shard_rows:,} rows, which one task must hold. "
                f"Leave it out of the input, or {memory_remedy(self._run.workers, needed)}."
            )

    def _second_pass(self, plan_uri: str) -> list[str]:
        run, scanned = self._run, self._scanned
        type_names = {role: ids.type_name(each) for role, each in scanned.id_types.items()}
        tasks = [
            ExchangeTask(replace(task, folder=run.uri("exchange", str(n))), type_names, plan_uri)
            for n, task in enumerate(scanned.tasks)
        ]
        if holds_frame(run, scanned.tasks):
            checkpoints = list(map(exchange_rows, tasks))
        else:
            checkpoints = run.stage("exchange", exchange_rows, len(tasks), lambda: tasks)
        return [stored.uri for checkpoint in checkpoints for stored in checkpoint.written]


def _bounds(runs: list[Outline], lowest_heads: Array, highest_heads: Array) -> Array:
    """Shaped (runs, start and stop, shards)."""
    return np.array([run.bounds(lowest_heads, highest_heads) for run in runs])


def exchange_rows(task: ExchangeTask) -> Checkpoint:
    reading = task.reading
    id_types: dict[str, Any] = {role: ids.type_named(n) for role, n in task.type_names.items()}
    batches = (batch for piece in reading.pieces for batch in piece.read(BATCH_ROWS) if batch.rows)
    rows = (rows_of(batch, reading.roles, id_types) for batch in batches)
    return Checkpoint(
        write_runs(reading, rows, ArrayFile(task.plan_uri).read_keys("splitters")), {}
    )
