"""Figures for each item, combined from those of every shard of users."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from reco.engine.stages import Run
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

_COUNTS_PER_ROW = 40
"""Adding this many counts takes as long as indexing one row."""


def add_up_shards(
    run: Run,
    stage: str,
    shards: Sequence[files.Stored],
    names: Sequence[str],
    items: int,
    combine: np.ufunc = np.add,
) -> dict[str, Array]:
    """The int64 sum over all shards of each named array, which has one integer for each item.

    Many are added by tasks, in ranges of items, so that none waits for the driver.
    """
    counts, least = len(shards) * items * len(names), run.plan.least_rows * _COUNTS_PER_ROW
    count = min(counts // least, run.plan.workers, items)
    if count <= 1:
        return _totals(shards, names, combine, slice(0, items))
    ranges = [slice(n * items // count, (n + 1) * items // count) for n in range(count)]
    written = run.map(stage, partial(_write_totals, shards, names, combine), ranges)
    parts = [ArrayFile(file.uri) for file in written]
    return {n: np.concatenate([part.read(n) for part in parts], dtype=np.int64) for n in names}


def _write_totals(
    shards: Sequence[files.Stored], names: Sequence[str], combine: np.ufunc, items: slice, uri: str
) -> files.Stored:
    totals = _totals(shards, names, combine, items)
    return write_arrays(uri, {name: narrowed(total) for name, total in totals.items()})


def _totals(
    shards: Sequence[files.Stored], names: Sequence[str], combine: np.ufunc, items: slice
) -> dict[str, Array]:
    totals: dict[str, Array] = {}
    for shard in shards:
        file = ArrayFile(shard.uri)
        for name in names:
            own = file.read(name, items.start, items.stop)
            if name in totals:
                combine(totals[name], own, out=totals[name])
            else:
                totals[name] = own.astype(np.int64)
    return totals
