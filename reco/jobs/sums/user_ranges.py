"""Planning ranges of users. Each shard cuts itself, since the driver does not know the users."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.engine.dry_run import print_projection
from reco.engine.node_cache import nearby
from reco.engine.partition_plan import PartitionPlan
from reco.engine.stages import Run
from reco.jobs import keys
from reco.jobs.indexing import BUSIEST
from reco.jobs.sums.directory import lists_held
from reco.jobs.sums.lookup import Key
from reco.jobs.sums.profiles import Population, read_profiles, shard_labels
from reco.kernels.index import CELL
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile
from reco.storage.parts import part_name
from reco.types import Array

_WORK_PER_ROW = 20
"""Ranking and writing one row of a list costs as much as adding this many terms."""
_MOST_WORK = 300_000_000
_RANGES_PER_WORKER = 4
_BYTES_PER_ROW = 160
_BYTES_PER_MEMBERSHIP = 48


@dataclass(frozen=True)
class Demand:
    """What one user's list takes."""

    top: int
    id_bytes: int
    """The width of the ids in one row of the result, beyond 8 bytes each."""
    directory: files.Stored | None = None
    """Given where the user adds up the lists of their own causes."""
    terms: int = 0
    """To add besides those."""
    memory: int = 0
    always_full: bool = False


@dataclass(frozen=True)
class UserRange:
    """Users `begin` up to `end` of one shard."""

    label: str
    profiles: files.Stored
    begin: int
    end: int
    shard_bounds: tuple[Key | None, Key | None]
    cost: int
    part_uri: str

    def bounds(self) -> tuple[Key | None, Key | None]:
        """From which key up to which, such that the ranges leave no gaps between them."""
        users, (low, high) = ArrayFile(self.profiles.uri).read_keys("users"), self.shard_bounds
        return (
            users[self.begin].as_py() if self.begin else low,
            users[self.end].as_py() if self.end < len(users) else high,
        )


@dataclass(frozen=True)
class UserRanges:
    """At least one range for each shard."""

    ranges: list[UserRange]
    work: int
    """The terms that they add in all."""
    busiest: list[tuple[int, str]]
    """The work and ids of the users with the most, where that differs between users."""

    def print_projection(self, run: Run, counts: dict[str, int], shared_bytes: int) -> None:
        print_projection(run, counts, len(self.ranges), shared_bytes)
        if self.busiest:
            print("Most work comes from the lists of:")
        for work, name in self.busiest:
            print(f"  {name!r}: {work / self.work:.1%} of the work")


@dataclass(frozen=True)
class PlanTask:
    label: str
    profiles: files.Stored
    demand: Demand
    grain: PartitionPlan
    shards: int
    user_type_name: str


def extra_width(*arrays: Any) -> int:
    """For `Demand.id_bytes`, from some keys of each id column."""
    return sum(max(array.nbytes // max(len(array), 1) - 8, 0) for array in arrays)


def plan_user_ranges(
    run: Run, population: Population, user_type: Any, demand: Demand
) -> UserRanges:
    shards, type_name = population.shards, ids.type_name(user_type)
    tasks = [
        PlanTask(label, shard, demand, run.plan, len(shards), type_name)
        for label, shard in zip(shard_labels(shards), shards, strict=True)
    ]
    checkpoints = run.stage("plan", plan_shard, len(tasks), lambda: tasks)
    all_bounds = pairwise([None, *population.splitters.to_pylist(), None])
    ranges: list[UserRange] = []
    for shard, bounds, checkpoint in zip(shards, all_bounds, checkpoints, strict=True):
        for label, begin, end, cost in checkpoint.facts["ranges"]:
            part_uri = files.join(run.staged, part_name(len(ranges)))
            ranges.append(UserRange(label, shard, begin, end, bounds, cost, part_uri))
    busiest = [(work, name) for r in checkpoints for work, name in r.facts["busiest"] if work]
    total = sum(checkpoint.facts["work"] for checkpoint in checkpoints)
    return UserRanges(ranges, total, sorted(busiest, reverse=True)[:BUSIEST])


def plan_shard(task: PlanTask) -> Checkpoint:
    demand, profiles = task.demand, read_profiles(task.profiles.uri)
    if not len(profiles.users):
        return Checkpoint([], {"ranges": [(task.label, 0, 0, 0)], "work": 0, "busiest": []})
    active = True if profiles.active is None else profiles.active
    work = np.full(len(profiles.users), demand.terms)
    if demand.directory:
        directory = ArrayFile(*nearby([demand.directory]))
        work += lists_held(directory, profiles.memberships, None).cells_per_row() * CELL
    work *= active
    rows = np.minimum(demand.top if demand.always_full else work, demand.top) * active
    costs = work + _WORK_PER_ROW * rows
    memory = rows * (_BYTES_PER_ROW + 3 * demand.id_bytes) + demand.memory * active
    memory += profiles.memberships.lengths * _BYTES_PER_MEMBERSHIP

    def names(users: Array) -> list[str]:
        return keys.names(profiles.users, users, ids.type_named(task.user_type_name))

    ranges = [
        (f"ids {' to '.join(names(np.array([a, b - 1])))}", a, b, int(costs[a:b].sum()))
        for a, b in pairwise(_cuts(costs, memory, task.grain, task.shards))
    ]
    busiest = np.argpartition(work, -min(BUSIEST, len(work)))[-BUSIEST:]
    named = list(zip(work.take(busiest).tolist(), names(busiest), strict=True))
    facts = {
        "ranges": ranges,
        "work": int(work.sum()),
        "busiest": named if demand.directory else [],
    }
    return Checkpoint([], facts)


def _cuts(costs: Array, memory: Array, grain: PartitionPlan, shards: int) -> list[int]:
    """Cut one of so many `shards` by equal cost, and more finely where memory would run out."""
    total, wanted = int(costs.sum()), math.ceil(_RANGES_PER_WORKER * grain.workers / shards)
    worthwhile = total // (_WORK_PER_ROW * grain.least_rows)
    count = max(min(wanted, worthwhile), math.ceil(total / _MOST_WORK), 1)
    # The share of one range that each user fills.
    load = np.cumsum(np.maximum(costs * (count / max(total, 1)), memory / grain.memory))
    count = max(math.ceil(load[-1] - 1e-3), 1)
    cuts = load.searchsorted(np.arange(1, count) * (load[-1] / count), side="right")
    return sorted({0, *cuts.tolist(), len(costs)})
