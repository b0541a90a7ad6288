"""Bringing each user's rows together, in shards that are ranges of user ids.

A shard is one slice of every spill file. The scan's files usually serve. They do not where a
column's id types differ, or where text ids start alike; then a second pass over the input writes
new ones in order of shard.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from reco.engine.broadcast import Broadcast
from reco.engine.checkpoints import Checkpoint, Task
from reco.engine.partition_plan import memory_remedy
from reco.engine.stages import Run
from reco.errors import InputError
from reco.limits import limits
from reco.matrix.scan import (
    Scan,
    ScanTask,
    reading_seconds,
    rows_of,
    write_spill_files,
)
from reco.matrix.shards import RowChoice, Shard
from reco.matrix.spill_files import BlockIndex, Packing
from reco.storage import keys
from reco.storage.concurrently import concurrently
from reco.types import Array, IdType, Keys

# The peak of the index stage, which needs the most.
_BYTES_PER_ROW, _BYTES_PER_VALUE = 64, 32
_SECONDS_PER_ROW = 8e-8
# A second pass costs about as much as reading the spill files this many times.
_MOST_READS_PER_ROW = 1.5
# Splitters come from a sample, so a shard may be somewhat larger than planned.
_MOST_OVER_PLAN = 1.5

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class SecondPassTask:
    reading: ScanTask
    id_types: dict[str, IdType]
    splitters: Keys

    @property
    def label(self) -> str:
        return self.reading.label


class Shuffle:
    """Planned at once, but run only when a stage first has a shard to work on."""

    def __init__(self, run: Run, scanned: Scan) -> None:
        self.run, self.scanned = run, scanned
        values = len(scanned.roles.values)
        self._row_bytes = _BYTES_PER_ROW + _BYTES_PER_VALUE * values + 3 * scanned.key_bytes
        most, least = max(run.plan.memory // self._row_bytes, 1), run.plan.least_rows
        count = run.plan.count(scanned.rows, most=most, least=least, per_worker=4)
        places = np.arange(1, count) * len(scanned.sample) // count
        self.splitters = keys.union([keys.take(scanned.sample, places)])
        """Shard i holds the users from splitter i − 1 up to, but not including, splitter i."""
        self.count = len(self.splitters) + 1
        self.choose_rows: RowChoice | None = None
        """Once set, later stages read only the rows that it keeps."""

    def stage(
        self, name: str, function: Callable[[T], Checkpoint], task: Callable[[Shard, str], T]
    ) -> list[Checkpoint]:
        """Run one task for each shard, made from the shard and a URI to write to."""

        def tasks() -> list[T]:
            shards = (replace(shard, choose_rows=self.choose_rows) for shard in self._shards)
            return [task(shard, self.run.uri(name, str(shard.number))) for shard in shards]

        seconds = self.scanned.rows * _SECONDS_PER_ROW
        return self.run.stage(name, function, self.count, tasks, seconds=seconds)

    def discard(self) -> None:
        """Free the disk. Should a stage need rebuilding, a second pass gives the same shards."""
        self.run.discard("shuffle")
        self.run.keep_first_files("scan", self.scanned.checkpoints)

    @cached_property
    def _shards(self) -> list[Shard]:
        scanned = self.scanned
        indexes, bounds = self._sliced()
        self._refuse_giant_user(int(np.diff(bounds, axis=1).sum(axis=0).max()))
        catalogue = Broadcast.write(self.run.uri("shuffle", "catalogue"), scanned.catalogue)
        packings = self._packings(indexes)
        shards = []
        for number in range(self.count):
            rows = zip(indexes, bounds[..., number].tolist(), strict=True)
            # Even an empty shard keeps one slice, which gives its columns their types.
            slices = [index.slice(start, stop) for index, (start, stop) in rows if start < stop]
            beside = np.arange(max(number - 1, 0), min(number + 1, len(self.splitters)))
            shard = Shard(
                number,
                shard_label(number, self.count),
                catalogue,
                len(scanned.catalogue),
                keys.take(self.splitters, beside),
                tuple(slices or [indexes[0].slice(0, 0)]),
                packings[number],
                scanned.roles.values,
                0 if number else sum(index.repeats for index in indexes),
            )
            shards.append(shard)
        return shards

    def _sliced(self) -> tuple[list[BlockIndex], Array]:
        """The spill files, and the shards' rows in them, shaped (files, start and stop, shards)."""
        indexes = concurrently(BlockIndex.read, self.scanned.spill_files)
        prefixes, extremes = keys.prefixes(self.splitters), np.iinfo(np.int64)
        ranges = np.insert(prefixes, 0, extremes.min), np.append(prefixes, extremes.max)
        bounds = np.array([index.bounds(*ranges) for index in indexes])
        if indexes and np.diff(bounds, axis=1).sum() <= _MOST_READS_PER_ROW * self.scanned.rows:
            return indexes, bounds
        self.run.keep_first_files("scan", self.scanned.checkpoints)
        indexes = concurrently(BlockIndex.read, self._second_pass())
        numbers = np.arange(self.count)
        return indexes, np.array([index.bounds(numbers, numbers) for index in indexes])

    def _packings(self, indexes: list[BlockIndex]) -> list[Packing | None]:
        """For each shard. Its users are counted from its own lowest, which leaves more bits."""
        if not all(index.packing for index in indexes):
            return [None] * self.count
        lows = [min(int(index.lows[0]) for index in indexes), *self.splitters.to_pylist()]
        highs = [*lows[1:], max(int(index.highs[-1]) for index in indexes)]
        causes = 0, len(self.scanned.catalogue) - 1
        return [Packing.fitting(users, causes) for users in zip(lows, highs, strict=True)]

    def _refuse_giant_user(self, largest_shard_rows: int) -> None:
        """One user's rows cannot be split between shards."""
        run, scanned, needed = self.run, self.scanned, largest_shard_rows * self._row_bytes
        run.workers.make_room(int(needed / _MOST_OVER_PLAN) + 1)
        if needed > _MOST_OVER_PLAN * max(run.workers.memory, run.plan.memory):
            users, codes = keys.encode(scanned.sample)
            id_type = scanned.id_types[scanned.roles.sharded]
            [name] = keys.names(users, np.array([np.bincount(codes).argmax()]), id_type)
            raise InputError(
                f"The id {name!r} has up to {largest_shard_rows:,} rows, which one task must hold. "
                f"Leave it out of the input, or {memory_remedy(run.workers, needed)}."
            )

    def _second_pass(self) -> list[str]:
        run, scanned = self.run, self.scanned
        readings = (
            replace(task, folder=run.uri("shuffle", str(number)))
            for number, task in enumerate(scanned.tasks)
        )
        tasks = [SecondPassTask(each, scanned.id_types, self.splitters) for each in readings]
        checkpoints = run.stage(
            "shuffle",
            spill_by_shard,
            len(tasks),
            lambda: tasks,
            seconds=reading_seconds(scanned.rows),
            on_driver=scanned.on_driver,
        )
        return [stored.uri for checkpoint in checkpoints for stored in checkpoint.written]


def shard_label(number: int, count: int) -> str:
    return f"shard {number + 1} of {count}"


def spill_by_shard(task: SecondPassTask) -> Checkpoint:
    reading = task.reading
    batches = (batch for piece in reading.pieces for batch in piece.read(limits().batch_rows))
    rows = (rows_of(batch, reading.roles, task.id_types) for batch in batches if batch.rows)
    return Checkpoint(write_spill_files(reading, rows, task.splitters), {})
