"""Planning ranges of users. Each shard cuts itself, since the driver does not know the users."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reco.engine.partition_plan import PartitionPlan
from reco.engine.ranges import Range, cut_ranges, widest_ids
from reco.engine.stages import Run
from reco.inputs.columns import LEFT
from reco.kernels.matrices import CELL
from reco.kernels.ragged import sum_by_row
from reco.matrix.index import BUSIEST, Index, highest
from reco.matrix.user_matrix import UserMatrix
from reco.storage import files, keys
from reco.storage.array_files import ArrayFile
from reco.types import Array, IdType, Key, Keys

_BYTES_PER_MEMBERSHIP = 64
_SECONDS_PER_MEMBERSHIP = 2e-8


@dataclass(frozen=True)
class Cost:
    """What one user's list takes."""

    cells_by_item: Array | None = None
    """Given where a user adds up one padded row for each of their own items."""
    terms: int = 0
    """To add besides those."""
    memory: int = 0
    """Bytes to hold besides the history and the list."""
    because_bytes: int = 0
    """The width of a row's `because`."""
    always_full: bool = False


@dataclass(frozen=True)
class UserRanges:
    """At least one range for each shard."""

    ranges: list[Range]
    work: int
    """The terms that they add in all."""
    busiest: list[tuple[int, str]]
    """The work and ids of the users with the most, where that differs between users."""

    def describe_busiest(self) -> list[str]:
        lines = [f"  {name!r}: {work / self.work:.1%} of the work" for work, name in self.busiest]
        return ["Most work comes from the lists of:", *lines] if lines else []


@dataclass(frozen=True)
class UserShards:
    """What a range task needs of the index to find its users."""

    files: tuple[files.Stored, ...]
    splitters: Keys

    def read(self, span: Range) -> UserMatrix:
        return UserMatrix.read(self.files[span.shard].uri, span.begin, span.end)

    def bounds(self, span: Range) -> tuple[Key | None, Key | None]:
        """From which key up to which, such that the ranges leave no gaps between them."""
        file, number = ArrayFile(self.files[span.shard].uri), span.shard
        low = self.splitters[number - 1].as_py() if number else None
        high = self.splitters[number].as_py() if number < len(self.splitters) else None
        if span.begin:
            low = file.read_keys("users", span.begin, span.begin + 1)[0].as_py()
        if span.end < len(file.map("offsets")) - 1:
            high = file.read_keys("users", span.end, span.end + 1)[0].as_py()
        return low, high


def plan_user_ranges(run: Run, index: Index, cost: Cost, top: int) -> UserRanges:
    """Ranges over the index's users, for lists of up to `top`."""
    id_bytes = widest_ids(index.catalogue, top) + cost.because_bytes
    cut = partial(_cut_shard, run.plan, len(index.shards), index.user_type, cost, top, id_bytes)
    seconds = index.statistics.memberships * _SECONDS_PER_MEMBERSHIP
    shards = run.map("plan", cut, index.shards, seconds=seconds)
    return UserRanges(
        [replace(span, shard=number) for number, each in enumerate(shards) for span in each.ranges],
        sum(each.work for each in shards),
        sorted((user for each in shards for user in each.busiest), reverse=True)[:BUSIEST],
    )


def _cut_shard(
    plan: PartitionPlan,
    shards: int,
    user_type: IdType,
    cost: Cost,
    top: int,
    id_bytes: int,
    shard: files.Stored,
    uri: str,
) -> UserRanges:
    matrix = UserMatrix.read(shard.uri)
    active = True if matrix.active is None else matrix.active
    work = np.full(len(matrix.users), cost.terms)
    if cost.cells_by_item is not None:
        left = matrix.side(LEFT)
        work += sum_by_row(cost.cells_by_item.take(left.columns), left.offsets) * CELL
    work *= active
    ranges = cut_ranges(
        plan,
        matrix.users,
        user_type,
        work,
        np.minimum(np.maximum(work, top * cost.always_full), top) * active,
        id_bytes=id_bytes,
        other_bytes=cost.memory * active + matrix.memberships.lengths * _BYTES_PER_MEMBERSHIP,
        shares=shards,
    )
    busiest = highest(work)[: 0 if cost.cells_by_item is None else None]
    names = keys.names(matrix.users, busiest, user_type)
    return UserRanges(
        ranges, int(work.sum()), list(zip(work.take(busiest).tolist(), names, strict=True))
    )
