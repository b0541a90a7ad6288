"""Ranges: consecutive ids with about equal work. Each is one task and one part of the result."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from reco.engine.broadcast import Broadcast
from reco.engine.checkpoints import Checkpoint
from reco.engine.partition_plan import PartitionPlan
from reco.engine.stages import Run
from reco.storage import files, keys
from reco.storage.manifest import Part
from reco.storage.parts import part_name
from reco.types import Array, IdType, Keys

T = TypeVar("T")

_WORK_PER_ROW = 25
"""Ranking and writing one row of a list costs as much as this many terms of the product."""
_MOST_WORK = 400_000_000
_SECONDS_PER_WORK = 1e-8
_RANGES_PER_WORKER = 8
_BYTES_PER_ROW = 160
"""A part is built in memory, as arrays and again as Parquet."""
_COPIES_OF_AN_ID = 4


@dataclass(frozen=True)
class Range:
    """Rows `begin` up to `end` of the catalogue or, where lists belong to users, of one shard."""

    label: str
    begin: int
    end: int
    cost: int
    shard: int = 0

    @property
    def rows(self) -> slice:
        return slice(self.begin, self.end)


@dataclass(frozen=True)
class RangeTask(Generic[T]):
    span: Range
    shared: Broadcast[T]
    """All that the stage's tasks have in common."""
    uri: str

    @property
    def label(self) -> str:
        return self.span.label


def widest_ids(catalogue: Keys, count: int) -> int:
    """The mean `keys.widths` of the `count` widest, since the same few may fill every list."""
    widths = keys.widths(catalogue)
    count = min(count, len(widths))
    return int(np.partition(widths, -count)[-count:].mean()) if widths.any() else 0


def cut_ranges(
    plan: PartitionPlan,
    owners: Keys,
    id_type: IdType,
    work: Array,
    lengths: Array,
    *,
    id_bytes: int,
    other_bytes: Array | int = 0,
    shares: int = 1,
) -> list[Range]:
    """At least one range over `owners`: cut by equal cost, and finer where memory would run out.

    For each owner, `work` is the terms of its row, `lengths` the most rows that its list can have,
    and `other_bytes` what else its task holds for it. `id_bytes` is the width of the other ids in
    one row of a list. The owners are one of so many equal `shares` of the job.
    """
    if not len(owners):
        return [Range("no ids", 0, 0, 0)]
    costs = work + _WORK_PER_ROW * lengths
    row_bytes = _BYTES_PER_ROW + _COPIES_OF_AN_ID * (id_bytes + keys.widths(owners))
    total, wanted = int(costs.sum()), math.ceil(_RANGES_PER_WORKER * plan.workers / shares)
    worthwhile = total // (_WORK_PER_ROW * plan.least_rows)
    count = max(min(wanted, worthwhile), math.ceil(total / _MOST_WORK), 1)
    # The share of one range that each owner fills.
    memory = (lengths * row_bytes + other_bytes) / plan.range_memory
    load = np.cumsum(np.maximum(costs * (count / max(total, 1)), memory))
    count = max(math.ceil(load[-1] - 1e-3), 1)
    cuts = load.searchsorted(np.arange(1, count) * (load[-1] / count), side="right")
    ranges = []
    for begin, end in pairwise(sorted({0, *cuts.tolist(), len(costs)})):
        label = "ids {} to {}".format(*keys.names(owners, np.array([begin, end - 1]), id_type))
        ranges.append(Range(label, begin, end, int(costs[begin:end].sum())))
    return ranges


def run_ranges(
    run: Run,
    stage: str,
    function: Callable[[RangeTask[T]], Checkpoint],
    shared: T,
    ranges: Sequence[Range],
    uri_of: Callable[[int], str] | None = None,
) -> list[Checkpoint]:
    """Run one task for each range. It writes to `uri_of` its number, by default in scratch."""

    def tasks() -> list[RangeTask[T]]:
        broadcast = Broadcast.write(run.uri(stage, "shared"), shared)
        return [
            RangeTask(span, broadcast, uri_of(n) if uri_of else run.uri(stage, str(n)))
            for n, span in enumerate(ranges)
        ]

    costs = [span.cost for span in ranges]
    return run.stage(stage, function, len(ranges), tasks, costs, sum(costs) * _SECONDS_PER_WORK)


def write_parts(
    run: Run,
    stage: str,
    function: Callable[[RangeTask[T]], Checkpoint],
    shared: T,
    ranges: Sequence[Range],
) -> tuple[list[Part], Counter[str]]:
    """A job's last stage, whose tasks each end in `delivery.deliver`.

    Returns the parts, and the sums of any counts that the tasks add to their facts as "tallies".
    """
    checkpoints = run_ranges(
        run, stage, function, shared, ranges, lambda n: files.join(run.staged, part_name(n))
    )
    tallies = sum((Counter(each.facts.pop("tallies", {})) for each in checkpoints), Counter[str]())
    return [Part(**checkpoint.facts) for checkpoint in checkpoints], tallies
