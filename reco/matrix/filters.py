"""`--max-memberships` and then `--min-members`. Both count the memberships of either side."""

from dataclasses import dataclass, replace

import numpy as np

from reco.engine.broadcast import Broadcast
from reco.engine.checkpoints import Checkpoint
from reco.inputs.columns import LEFT
from reco.kernels.ragged import sum_by_row
from reco.matrix.shards import Shard
from reco.matrix.shuffle import Shuffle
from reco.matrix.totals import add_up_shards
from reco.matrix.user_matrix import UserMatrix, Weighing, load_user_matrix
from reco.storage.array_files import narrowed, write_arrays
from reco.types import Array, Mask


@dataclass(frozen=True)
class Filters:
    """Cause filters run before or after the user filter. Users with no rows left are dropped."""

    kept_before: Broadcast[Mask] | None = None
    least_memberships: int = 1
    most_memberships: int | None = None
    kept_after: Broadcast[Mask] | None = None
    needs_left_row: bool = False
    """Whether a user with only right rows is dropped."""

    def apply(self, matrix: UserMatrix) -> UserMatrix:
        if self.kept_before:
            matrix = matrix.where(self.kept_before.load().take(matrix.memberships.columns))
        lengths = matrix.memberships.lengths
        passing = lengths >= self.least_memberships
        if self.most_memberships:
            passing &= lengths <= self.most_memberships
        if self.needs_left_row and LEFT in matrix.attributes:
            passing &= sum_by_row(matrix.attributes[LEFT], matrix.memberships.offsets) > 0
        matrix = matrix.of_users(passing)
        if self.kept_after:
            matrix = matrix.where(self.kept_after.load().take(matrix.memberships.columns))
        return matrix


@dataclass(frozen=True)
class SizesTask:
    shard: Shard
    filters: Filters
    uri: str

    @property
    def label(self) -> str:
        return self.shard.label


def plan_filters(shuffle: Shuffle, min_members: int, max_memberships: int | None) -> Filters:
    """A filter on the catalogued ids needs every shard's counts, so it costs a stage."""
    uri = shuffle.run.uri("kept")
    if shuffle.scanned.roles.catalogued == "user":  # Users and causes have traded places.
        filters = Filters(least_memberships=min_members)
        if max_memberships is None:
            return filters
        kept = _sizes(shuffle, Filters()) <= max_memberships
        return replace(filters, kept_before=Broadcast.write(uri, kept))
    filters = Filters(most_memberships=max_memberships)
    if min_members == 1:
        return filters
    kept = _sizes(shuffle, filters) >= min_members
    return replace(filters, kept_after=Broadcast.write(uri, kept))


def _sizes(shuffle: Shuffle, filters: Filters) -> Array:
    checkpoints = shuffle.stage("filter", count_sizes, lambda s, uri: SizesTask(s, filters, uri))
    shards, causes = [c.written[0] for c in checkpoints], len(shuffle.scanned.catalogue)
    return add_up_shards(shuffle.run, "sizes", shards, ["sizes"], causes)["sizes"]


def count_sizes(task: SizesTask) -> Checkpoint:
    matrix = task.filters.apply(load_user_matrix(task.shard, Weighing())[0])
    sizes = np.bincount(matrix.memberships.columns, minlength=task.shard.causes)
    return Checkpoint([write_arrays(task.uri, {"sizes": narrowed(sizes)})], {})
