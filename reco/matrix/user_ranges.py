"""Planning ranges of users. Each shard cuts itself, since the driver does not know the users."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from reco.engine.broadcast import Broadcast
from reco.engine.checkpoints import Checkpoint
from reco.engine.partition_plan import PartitionPlan
from reco.engine.ranges import Range, cut_ranges
from reco.engine.stages import Run
from reco.inputs.columns import LEFT
from reco.kernels.matrices import CELL
from reco.kernels.ragged import sum_by_row
from reco.matrix.index import BUSIEST, Index, highest
from reco.matrix.shuffle import shard_label
from reco.matrix.user_matrix import UserMatrix
from reco.storage import files, keys
from reco.storage.array_files import ArrayFile
from reco.types import Array, IdType, Key, Keys

_BYTES_PER_MEMBERSHIP = 64
_SECONDS_PER_MEMBERSHIP = 2e-8


@dataclass(frozen=True)
class CostModel:
    """What one user's list takes."""

    top: int
    id_bytes: int
    """The width of the ids in one row of the result, besides the user's own."""
    cells_by_cause: Array | None = None
    """Given where a user adds up one padded row for each of their own causes."""
    terms: int = 0
    """To add besides those."""
    memory: int = 0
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


@dataclass(frozen=True)
class PlanTask:
    label: str
    shard: files.Stored
    model: Broadcast[CostModel]
    plan: PartitionPlan
    shards: int
    user_type: IdType


def plan_user_ranges(run: Run, index: Index, user_type: IdType, model: CostModel) -> UserRanges:
    count, broadcast = len(index.shards), Broadcast.write(run.uri("cost-model"), model)
    tasks = [
        PlanTask(shard_label(number, count), shard, broadcast, run.plan, count, user_type)
        for number, shard in enumerate(index.shards)
    ]
    seconds = index.statistics.memberships * _SECONDS_PER_MEMBERSHIP
    facts = [c.facts for c in run.stage("plan", plan_shard, count, lambda: tasks, seconds=seconds)]
    ranges = [
        replace(Range(*span), shard=number)
        for number, each in enumerate(facts)
        for span in each["ranges"]
    ]
    busiest = sorted((tuple(user) for each in facts for user in each["busiest"]), reverse=True)
    return UserRanges(ranges, sum(each["work"] for each in facts), busiest[:BUSIEST])


def plan_shard(task: PlanTask) -> Checkpoint:
    model, matrix = task.model.load(), UserMatrix.read(task.shard.uri)
    active = True if matrix.active is None else matrix.active
    work = np.full(len(matrix.users), model.terms)
    if model.cells_by_cause is not None:
        left = matrix.side(LEFT)
        work += sum_by_row(model.cells_by_cause.take(left.columns), left.offsets) * CELL
    work *= active
    ranges = cut_ranges(
        task.plan,
        matrix.users,
        task.user_type,
        work,
        np.minimum(np.maximum(work, model.top * model.always_full), model.top) * active,
        id_bytes=model.id_bytes,
        other_bytes=model.memory * active + matrix.memberships.lengths * _BYTES_PER_MEMBERSHIP,
        shares=task.shards,
    )
    busiest = highest(work)[: 0 if model.cells_by_cause is None else None]
    names = keys.names(matrix.users, busiest, task.user_type)
    facts = {
        "ranges": list(map(astuple, ranges)),
        "work": int(work.sum()),
        "busiest": list(zip(work.take(busiest).tolist(), names, strict=True)),
    }
    return Checkpoint([], facts)
