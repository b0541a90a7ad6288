"""Bringing each user's rows together, in shards that are ranges of user ids.

A shard is one slice of every run. The scan's runs usually serve. They do not where a column's id
types differ, or where text ids start alike; then a second pass writes runs in order of shard.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from reco.jobs import keys
from reco.jobs.receipts import Receipt
from reco.jobs.runs import heads_of, slices_of
from reco.jobs.scan import BATCH_ROWS, Scan, ScanTask, holds_frame, rows_of, write_runs
from reco.jobs.stages import Run
from reco.kernels.ragged import Array
from reco.storage import ids
from reco.storage.bundles import Bundle, write_bundle

# The peak of the index stage, which needs the most.
_BYTES_PER_ROW = 64
# A second pass costs about as much as reading the runs this many times.
_MOST_READS_PER_ROW = 1.5


@dataclass(frozen=True)
class Shard:
    number: int
    plan_uri: str
    """A bundle of the `catalogue` and the `splitters`."""
    slices: tuple[tuple[str, int, int], ...]
    """The (uri, start, stop) in each run. Their ends may hold other shards' users."""
    causes: int
    values: tuple[str, ...]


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

    def __init__(self, run: Run, scanned: Scan, name: str = "exchange") -> None:
        self._run, self._scanned, self._name = run, scanned, name
        row_bytes = _BYTES_PER_ROW + 32 * len(scanned.roles.values)
        for array in (scanned.sample, scanned.catalogue):
            row_bytes += 0 if keys.is_integer(array) else 2 * array.nbytes // len(array)
        most, least = max(run.grain.memory // row_bytes, 1), run.grain.least_rows
        count = run.grain.count(scanned.rows, most=most, least=least, per_worker=4)
        places = np.arange(1, count) * len(scanned.sample) // count
        self.splitters = keys.ascending(keys.distinct(keys.take(scanned.sample, places)))
        """Shard i holds the users from splitter i − 1 up to, but not including, splitter i."""
        self.count = len(self.splitters) + 1

    @cached_property
    def shards(self) -> list[Shard]:
        scanned = self._scanned
        plan = {"catalogue": scanned.catalogue, "splitters": self.splitters}
        plan_uri = write_bundle(self._run.uri(self._name, "plan"), plan).uri
        runs = scanned.runs or []
        heads, extremes = heads_of(self.splitters, None), np.iinfo(np.int64)
        bounds = _bounds(runs, np.insert(heads, 0, extremes.min), np.append(heads, extremes.max))
        if not runs or np.diff(bounds, axis=1).sum() > _MOST_READS_PER_ROW * scanned.rows:
            runs = self._second_pass(plan_uri)
            bounds = _bounds(runs, np.arange(self.count), np.arange(self.count))
        shards = []
        for number in range(self.count):
            slices = [
                (uri, *rows) for uri, rows in zip(runs, bounds[..., number].tolist(), strict=True)
            ]
            # Even an empty shard keeps one slice, which gives its columns their types.
            needed = tuple(each for each in slices if each[1] < each[2]) or (slices[0],)
            shards.append(
                Shard(number, plan_uri, needed, len(scanned.catalogue), scanned.roles.values)
            )
        return shards

    def discard(self) -> None:
        self._run.discard(self._name)

    def _second_pass(self, plan_uri: str) -> list[str]:
        run, scanned = self._run, self._scanned
        type_names = {role: ids.type_name(each) for role, each in scanned.id_types.items()}
        tasks = [
            ExchangeTask(replace(task, folder=run.uri(self._name, str(n))), type_names, plan_uri)
            for n, task in enumerate(scanned.tasks)
        ]
        if holds_frame(run, scanned.tasks):
            receipts = list(map(exchange_rows, tasks))
        else:
            receipts = run.stage(self._name, exchange_rows, len(tasks), lambda: tasks)
        return [stored.uri for receipt in receipts for stored in receipt.written]


def _bounds(runs: list[str], lowest_heads: Array, highest_heads: Array) -> Array:
    """Shaped (runs, start and stop, shards)."""
    return np.array([slices_of(uri, lowest_heads, highest_heads) for uri in runs])


def exchange_rows(task: ExchangeTask) -> Receipt:
    reading = task.reading
    id_types: dict[str, Any] = {role: ids.type_named(n) for role, n in task.type_names.items()}
    batches = (batch for piece in reading.pieces for batch in piece.read(BATCH_ROWS) if batch.rows)
    rows = (rows_of(batch, reading.roles, id_types) for batch in batches)
    return Receipt(write_runs(reading, rows, Bundle(task.plan_uri).read_keys("splitters")), {})
