"""Ranges: consecutive ids with about equal work. Each is one task and one part of the result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from reco.engine.partition_plan import PartitionPlan
from reco.engine.stages import Run
from reco.errors import InputError
from reco.kernels.matrices import TopN
from reco.kernels.ragged import spans
from reco.storage import files, keys
from reco.storage.buffers import from_numpy
from reco.storage.manifest import Part
from reco.storage.parts import part_name, write_part
from reco.types import Array, IdType, Keys

R = TypeVar("R")

_WORK_PER_ROW = 25
"""Ranking and writing one row of a list costs as much as this many terms of the product."""
_MOST_WORK = 400_000_000
_SECONDS_PER_WORK = 1e-8
_RANGES_PER_WORKER = 8
_BYTES_PER_ROW = 160
"""A part is built in memory, as arrays and again as Parquet."""
_COPIES_OF_AN_ID = 4
_MOST_ROWS = 400_000
"""A larger part is no faster to make, and sets the peak of memory."""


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
class WrittenPart:
    file: files.Stored
    part: Part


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
    np.maximum(memory, lengths / _MOST_ROWS, out=memory)
    load = np.cumsum(np.maximum(costs * (count / max(total, 1)), memory))
    count = max(math.ceil(load[-1] - 1e-3), 1)
    cuts = load.searchsorted(np.arange(1, count) * (load[-1] / count), side="right")
    ranges = []
    for begin, end in pairwise(sorted({0, *cuts.tolist(), len(costs)})):
        label = "ids {} to {}".format(*keys.names(owners, np.array([begin, end - 1]), id_type))
        ranges.append(Range(label, begin, end, int(costs[begin:end].sum())))
    return ranges


def map_ranges(
    run: Run,
    stage: str,
    function: Callable[[Range, str], R],
    ranges: Sequence[Range],
    uri_of: Callable[[int], str] | None = None,
) -> list[R]:
    """`Run.map`, with the ranges' own costs."""
    costs = [span.cost for span in ranges]
    seconds = sum(costs) * _SECONDS_PER_WORK
    return run.map(stage, function, ranges, costs=costs, seconds=seconds, uri_of=uri_of)


def write_parts(
    run: Run, stage: str, function: Callable[[Range, str], WrittenPart], ranges: Sequence[Range]
) -> list[Part]:
    """A job's last stage, whose tasks each end in `deliver`."""
    return [each.part for each in map_ranges(run, stage, function, ranges, partial(part_uri, run))]


def part_uri(run: Run, number: int) -> str:
    return files.join(run.staged, part_name(number))


def refuse_repeated_names(*names: str) -> None:
    """Given a result's columns other than `rank` and `score`. Some are named after the input's."""
    for name in names:
        if [*names, "rank", "score"].count(name) > 1:
            raise InputError(
                f"The result would have two columns called {name!r}. Rename that id column."
            )


def deliver(
    uri: str,
    lists: TopN,
    names: tuple[str, str],
    row_ids: pa.Array,
    column_ids: pa.Array,
    more: Mapping[str, pa.Array],
) -> WrittenPart:
    """Write the part: the two id columns under their `names`, `rank`, `score`, and any `more`."""
    columns = {
        names[0]: keys.take(row_ids, lists.row_of_each()),
        names[1]: keys.take(column_ids, lists.columns),
        "rank": from_numpy(spans(np.ones_like(lists.lengths), lists.lengths).astype(np.int32)),
        "score": from_numpy(lists.scores.astype(np.float64, copy=False)),
        **more,
    }
    part = write_part(uri, pa.table(columns), int(np.count_nonzero(lists.lengths)))
    return WrittenPart(files.Stored(uri, part.size, part.crc32), part)
