"""Planning ranges: consecutive ids with about equal work, one task and one part each."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from reco.engine.checkpoints import Checkpoint, Task
from reco.engine.partition_plan import PartitionPlan
from reco.engine.stages import Run
from reco.jobs import keys
from reco.kernels.ragged import offsets_of
from reco.storage import files
from reco.storage.manifest import Part
from reco.storage.parts import part_name, write_part
from reco.types import Array

T = TypeVar("T", bound=Task)

_WORK_PER_ROW = 30
"""Ranking and writing one row of a list costs as much as counting this many co-memberships."""
_MOST_WORK = 500_000_000
_BYTES_PER_ROW = 160
"""A part is built in memory, once the kernel's own arrays are gone."""


@dataclass(frozen=True)
class Range:
    """Indexes `begin` up to `end`, and the part that holds their lists."""

    begin: int
    end: int
    cost: int
    label: str
    part_uri: str


def plan_ranges(
    run: Run, catalogue: Any, id_type: Any, listed: slice, work: Array, top: int
) -> list[Range]:
    """At least one range over the `listed` indexes, given each index's `work`."""
    rows = np.minimum(work[listed], min(top, len(catalogue)))
    costs = offsets_of(work[listed] + _WORK_PER_ROW * rows)
    row_bytes = _BYTES_PER_ROW + 6 * (catalogue.nbytes // len(catalogue) - 8)
    cuts = _cuts(run.plan, costs, offsets_of(rows) * row_bytes)
    ranges = []
    for number, (begin, end) in enumerate(pairwise(cuts)):
        cost, begin, end = int(costs[end] - costs[begin]), listed.start + begin, listed.start + end
        ends = np.clip([begin, end - 1], 0, len(catalogue) - 1)
        label = "ids {} to {}".format(*keys.names(catalogue, ends, id_type))
        ranges.append(Range(begin, end, cost, label, files.join(run.staged, part_name(number))))
    return ranges


def _cuts(grain: PartitionPlan, costs: Array, part_bytes: Array) -> list[int]:
    """Cut by equal cost, and again wherever a part would not fit in memory."""
    least = _WORK_PER_ROW * grain.least_rows
    count = grain.count(costs[-1], most=_MOST_WORK, least=least, per_worker=8)
    last = len(costs) - 1
    by_cost = costs.searchsorted(np.arange(1, count) * (costs[-1] / count))
    cuts = [0]
    for end in [*by_cost.tolist(), last]:
        low, high = part_bytes[cuts[-1]], part_bytes[end]
        pieces = int((high - low) // grain.range_memory) + 1
        within = part_bytes.searchsorted(low + np.arange(1, pieces) * ((high - low) / pieces))
        cuts += sorted({*within.tolist(), end} - {cuts[-1]})
    return cuts if last else [0, 0]


def run_ranges(
    run: Run,
    name: str,
    function: Callable[[T], Checkpoint],
    tasks: Sequence[T],
    costs: Sequence[int],
) -> list[Part]:
    checkpoints = run.stage(name, function, len(tasks), lambda: tasks, costs)
    return [Part(**checkpoint.facts) for checkpoint in checkpoints]


def deliver(part_uri: str, table: Any, lists: int) -> Checkpoint:
    """How a range task ends."""
    part = write_part(part_uri, table, lists)
    return Checkpoint([files.Stored(part_uri, part.size, part.crc32)], asdict(part))
