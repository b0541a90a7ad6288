"""Adding up the counts that every shard has for each cause."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.engine.stages import Run
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

_COUNTS_PER_ROW = 40
"""Adding this many counts takes as long as indexing one row."""


@dataclass(frozen=True)
class TotalsTask:
    label: str
    shards: tuple[files.Stored, ...]
    names: tuple[str, ...]
    causes: range
    uri: str


def add_up_shards(
    run: Run, stage: str, shards: Sequence[files.Stored], names: Sequence[str], causes: int
) -> dict[str, Array]:
    """The int64 sum over all shards of each named array, which has one value for each cause.

    Many are added by tasks, in ranges of causes, so that none waits for the driver.
    """
    counts, least = len(shards) * causes * len(names), run.plan.least_rows * _COUNTS_PER_ROW
    count = min(counts // least, run.plan.workers, causes)
    if count <= 1:
        return _totals(shards, names, range(causes))
    tasks = [
        TotalsTask(
            f"totals {n + 1} of {count}",
            tuple(shards),
            tuple(names),
            range(n * causes // count, (n + 1) * causes // count),
            run.uri(stage, str(n)),
        )
        for n in range(count)
    ]
    parts = [ArrayFile(c.written[0].uri) for c in run.stage(stage, add_up, count, lambda: tasks)]
    return {n: np.concatenate([part.read(n) for part in parts], dtype=np.int64) for n in names}


def add_up(task: TotalsTask) -> Checkpoint:
    totals = _totals(task.shards, task.names, task.causes)
    return Checkpoint([write_arrays(task.uri, {n: narrowed(t) for n, t in totals.items()})], {})


def _totals(
    shards: Sequence[files.Stored], names: Sequence[str], causes: range
) -> dict[str, Array]:
    totals = {name: np.zeros(len(causes), np.int64) for name in names}
    for shard in shards:
        file = ArrayFile(shard.uri)
        for name, total in totals.items():
            total += file.read(name, causes.start, causes.stop)
    return totals
