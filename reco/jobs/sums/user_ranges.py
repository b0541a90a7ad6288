"""Planning ranges of users. Each shard cuts itself, since the driver does not know the users."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from reco.jobs import keys
from reco.jobs.grain import Grain
from reco.jobs.machine_cache import nearby
from reco.jobs.receipts import Receipt
from reco.jobs.stages import Run
from reco.jobs.sums.directory import lists_held
from reco.jobs.sums.lookup import Key
from reco.jobs.sums.profiles import Population, read_profiles, shard_labels
from reco.kernels.index import CELL
from reco.kernels.ragged import offsets_of
from reco.storage import files, ids
from reco.storage.bundles import Bundle
from reco.storage.parts import part_name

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
        users, (low, high) = Bundle(self.profiles.uri).read_keys("users"), self.shard_bounds
        return (
            users[self.begin].as_py() if self.begin else low,
            users[self.end].as_py() if self.end < len(users) else high,
        )


@dataclass(frozen=True)
class PlanTask:
    label: str
    profiles: files.Stored
    demand: Demand
    grain: Grain
    shards: int
    user_type_name: str


def extra_width(*arrays: Any) -> int:
    """For `Demand.id_bytes`, from some keys of each id column."""
    return sum(max(array.nbytes // max(len(array), 1) - 8, 0) for array in arrays)


def plan_user_ranges(
    run: Run, population: Population, user_type: Any, demand: Demand
) -> tuple[list[UserRange], int]:
    """At least one range for each shard, and the number of terms that they add in all."""
    shards, type_name = population.shards, ids.type_name(user_type)
    tasks = [
        PlanTask(label, shard, demand, run.grain, len(shards), type_name)
        for label, shard in zip(shard_labels(shards), shards, strict=True)
    ]
    receipts = run.stage("plan", plan_shard, len(tasks), lambda: tasks)
    all_bounds = pairwise([None, *population.splitters.to_pylist(), None])
    ranges: list[UserRange] = []
    for shard, bounds, receipt in zip(shards, all_bounds, receipts, strict=True):
        for label, begin, end, cost in receipt.facts["ranges"]:
            part_uri = files.join(run.staged, part_name(len(ranges)))
            ranges.append(UserRange(label, shard, begin, end, bounds, cost, part_uri))
    return ranges, sum(receipt.facts["work"] for receipt in receipts)


def plan_shard(task: PlanTask) -> Receipt:
    demand, grain, profiles = task.demand, task.grain, read_profiles(task.profiles.uri)
    if not len(profiles.users):
        return Receipt([], {"ranges": [(task.label, 0, 0, 0)], "work": 0})
    work = np.full(len(profiles.users), demand.terms)
    if demand.directory:
        directory = Bundle(*nearby([demand.directory]))
        work += lists_held(directory, profiles.memberships, None).cells_per_row() * CELL
    rows = np.minimum(demand.top if demand.always_full else work, demand.top)
    active = True if profiles.active is None else profiles.active
    costs = offsets_of((work + _WORK_PER_ROW * rows) * active)
    memory = (rows * (_BYTES_PER_ROW + 3 * demand.id_bytes) + demand.memory) * active
    memory = offsets_of(memory + profiles.memberships.lengths * _BYTES_PER_MEMBERSHIP)

    wanted = math.ceil(_RANGES_PER_WORKER * grain.workers / task.shards)
    worthwhile = costs[-1] // (_WORK_PER_ROW * grain.least_rows)
    count = max(min(wanted, worthwhile), math.ceil(costs[-1] / _MOST_WORK), 1)
    # A range may hold one whole share of work, or all the memory, or parts of both.
    load = np.maximum(np.diff(costs) * (count / max(costs[-1], 1)), np.diff(memory) / grain.memory)
    load = np.cumsum(load)
    count = max(math.ceil(load[-1] - 1e-6), 1)
    cuts = load.searchsorted(np.arange(1, count) * (load[-1] / count), side="right")
    user_type, ranges = ids.type_named(task.user_type_name), []
    for begin, end in pairwise(sorted({0, *cuts.tolist(), len(work)})):
        ends = ids.from_keys(keys.take(profiles.users, np.array([begin, end - 1])), user_type)
        label = "ids {} to {}".format(*ids.to_text(ends).to_pylist())
        ranges.append((label, begin, end, int(costs[end] - costs[begin])))
    return Receipt([], {"ranges": ranges, "work": int((work * active).sum())})
