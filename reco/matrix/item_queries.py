"""Each item's users in the index: the left matrix of `reco similar`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reco.engine.node_cache import nearby
from reco.engine.stages import Run
from reco.kernels.indexing import user_lengths
from reco.kernels.matrices import CELL, QueryRows
from reco.kernels.ragged import slices_within, sum_by_row
from reco.kernels.totals import rounded
from reco.matrix.gather import ShardedMatrix
from reco.matrix.index import Index
from reco.storage import files
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array

_USERS_PER_TASK = 10_000_000
_SECONDS_PER_USER = 1e-8


@dataclass(frozen=True)
class ItemQueries:
    """Implements `Queries`, with one part for each shard, and so in order of user id."""

    padded: ShardedMatrix
    entries: Array
    cells: Array
    one_sided: bool
    alpha: float | None
    """If given, a user with d items weighs d^−alpha. Otherwise its own weight, if it has one."""

    @classmethod
    def of(cls, index: Index, alpha: float | None = None) -> "ItemQueries":
        return cls(index.padded, index.sizes, index.user_cells, not index.has_two_sides, alpha)

    @property
    def has_whole_weights(self) -> bool:
        """On one side, the users' weights are the padded rows' values."""
        return self.alpha is None and self.one_sided and self.padded.whole_bits > 0

    def parts(self, rows: slice) -> Iterator[QueryRows]:
        starts = self.padded.starts
        starts = starts.astype(np.uint32 if starts[-1] < 1 << 32 else np.int64)
        for uri, start in zip(nearby(self.padded.shards), starts, strict=False):
            file = ArrayFile(uri)
            offsets = file.read("member_offsets", rows.start, rows.stop + 1).astype(np.int64)
            users = offsets[0], offsets[-1]
            pointers, cells = file.read("pointers", *users), file.read("cell_count", *users)
            weights = None
            if self.alpha is not None:
                weights = _powers(user_lengths(pointers, cells), -self.alpha)
            elif "member_weights" in file:
                dtype = self.padded.value_type if self.has_whole_weights else np.float64
                weights = file.read("member_weights", *users).astype(dtype, copy=False)
            first_cell = pointers // CELL + start
            labels = file.read("labels", *users).astype(np.int64) if "labels" in file else None
            yield QueryRows(
                offsets - offsets[0], first_cell, cells.astype(np.uint32), weights, labels
            )


def _powers(lengths: Array, exponent: float) -> Array:
    """To 24 bits, so that the kernel can add them as integers."""
    powers: Array
    if (longest := int(lengths.max(initial=0))) > len(lengths):
        powers = rounded(lengths.astype(np.float64) ** exponent)
    else:
        powers = rounded(np.maximum(np.arange(longest + 1.0), 1) ** exponent).take(lengths)
    return powers


def sum_user_weights(run: Run, stage: str, users: ItemQueries, power: int) -> Array:
    """For each item, the sum of its users' weights, each to this power.

    Tasks take ranges of items, since totals of shards would round differently as shards change.
    """
    unsized = replace(users, entries=np.empty(0), cells=np.empty(0))
    total = int(users.entries.sum())
    count = run.plan.count(total, most=5 * _USERS_PER_TASK, least=_USERS_PER_TASK)
    ranges = list(slices_within(users.entries, total // count + 1))
    add = partial(_add_weights, unsized, power)
    written = run.map(stage, add, ranges, seconds=total * _SECONDS_PER_USER)
    return np.concatenate([ArrayFile(file.uri).read("sums") for file in written])


def _add_weights(users: ItemQueries, power: int, items: slice, uri: str) -> files.Stored:
    sums = np.zeros(items.stop - items.start, np.int64 if users.has_whole_weights else float)
    for part in users.parts(items):
        assert part.weights is not None
        powers = part.weights.astype(sums.dtype) ** power
        if users.has_whole_weights:
            sums += sum_by_row(powers, part.offsets)
        else:  # One user after another, wherever the shards are cut.
            np.add.at(sums, np.repeat(np.arange(len(sums)), np.diff(part.offsets)), powers)
    return write_arrays(uri, {"sums": sums.astype(float)})
