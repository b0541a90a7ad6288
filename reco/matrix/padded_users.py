"""Each user's causes as a right matrix, for jobs whose lists add up other users' rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reco.engine.broadcast import Broadcast
from reco.engine.checkpoints import Checkpoint
from reco.engine.stages import Run
from reco.inputs.columns import LEFT
from reco.kernels.matrices import Csr, pad_rows
from reco.matrix.gather import ShardedMatrix
from reco.matrix.index import Index
from reco.matrix.queries import RowPointers
from reco.matrix.shuffle import shard_label
from reco.matrix.user_matrix import UserMatrix
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array, Keys, Mask

First = Literal["newest", "popular"]

_SECONDS_PER_ROW = 2e-8


@dataclass(frozen=True)
class PadTask:
    label: str
    shard: files.Stored
    first: First | None
    causes: Broadcast[tuple[Array, Mask]]
    """Each cause's size, and whether it may be listed."""
    uri: str


def pad_users(run: Run, index: Index, listable: Mask, first: First | None = None) -> ShardedMatrix:
    """Each user's `listable` left causes: in id order, or with the given kind `first`."""
    causes, count = (
        Broadcast.write(run.uri("pad", "causes"), (index.sizes, listable)),
        len(index.shards),
    )
    tasks = [
        PadTask(shard_label(n, count), shard, first, causes, run.uri("pad", str(n)))
        for n, shard in enumerate(index.shards)
    ]
    seconds = index.statistics.memberships * _SECONDS_PER_ROW
    checkpoints = run.stage("pad", pad_shard, count, lambda: tasks, seconds=seconds)
    return ShardedMatrix.of(checkpoints, len(listable))


def pad_shard(task: PadTask) -> Checkpoint:
    matrix, (sizes, listable) = UserMatrix.read(task.shard.uri), task.causes.load()
    kept = listable.take(matrix.memberships.columns) & matrix.attributes.get(LEFT, True)
    if not kept.all():
        matrix = matrix.where(kept)
    rows = Csr(
        matrix.memberships.offsets, matrix.memberships.columns, matrix.attributes.get("weight")
    )
    if task.first:
        merit = matrix.attributes["time"] if task.first == "newest" else sizes.take(rows.columns)
        rows = rows.with_entries(rows.offsets, np.lexsort((-merit, rows.row_of_each())))
    padded = pad_rows(rows, len(listable))
    owners = {"users": matrix.users, "lengths": narrowed(rows.lengths)}
    stored = write_arrays(task.uri, padded.tables() | owners)
    return Checkpoint([stored], ShardedMatrix.facts_of(padded))


def find_users(wanted: Keys, padded: ShardedMatrix, uris: list[str]) -> RowPointers:
    """The rows of the ascending `wanted` in a result of `pad_users`, whose shards are at `uris`."""

    def shards() -> Iterator[tuple[int, Keys, Array]]:
        for start, file in zip(padded.starts.tolist(), map(ArrayFile, uris), strict=False):
            yield start, file.read_keys("users"), file.read("lengths").astype(np.int64)

    return RowPointers.find(wanted, shards())
