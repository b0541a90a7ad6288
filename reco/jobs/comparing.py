"""The last stage of `reco similar`: one task counts, ranks and writes the lists of one range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.cluster.task_resources import task_resources
from reco.engine.checkpoints import Checkpoint
from reco.engine.node_cache import nearby
from reco.jobs import keys
from reco.jobs.gathering import BYTES_PER_MEMBER, Shards, fits_mapped
from reco.jobs.indexing import IndexShard
from reco.jobs.ranges import Range, deliver
from reco.kernels.counting import Tuning, concatenate, count_lists, count_one_list, no_lists
from reco.kernels.neighbours import Lists, Neighbours, Rules
from reco.kernels.ragged import slices_within, spans
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile
from reco.storage.buffers import from_numpy
from reco.types import Array

# Each batch reads through every shard, so batches are as large as is still quick to allocate.
_MOST_COLLECTED_BYTES = 2_000_000_000


@dataclass(frozen=True)
class CompareTask:
    span: Range
    catalogue: files.Stored
    """A bundle of every cause's `keys`, `sizes` and `cells`, and the `neighbours` in order."""
    shards: tuple[IndexShard, ...]
    rules: Rules
    tuning: Tuning
    working_bytes: int
    """What the task needs besides a mapped table."""
    table_folder: str
    """Where a local run keeps the joined table."""
    id_column: str
    id_type_name: str

    @property
    def label(self) -> str:
        return self.span.label


def compare_range(task: CompareTask) -> Checkpoint:
    pa.default_memory_pool().release_unused()  # The scan's buffers would count against the table.
    catalogue_uri, *uris = nearby([task.catalogue, *(shard.file for shard in task.shards)])
    catalogue = ArrayFile(catalogue_uri)
    neighbours = Neighbours(catalogue.map("sizes"), catalogue.map("neighbours"), task.rules)
    shards = Shards(uris, [shard.cells for shard in task.shards], neighbours)
    lists = concatenate(
        list(_batches_of_lists(task, shards, catalogue.map("cells"))) or [no_lists(0)]
    )
    all_ids = ids.from_keys(catalogue.read_keys("keys"), ids.type_named(task.id_type_name))
    table = similar_table(lists, task.span, all_ids, task.id_column)
    return deliver(task.span.part_uri, table, int(np.count_nonzero(lists.lengths)))


def _batches_of_lists(task: CompareTask, shards: Shards, cells: Array) -> Iterator[Lists]:
    """The range in batches sized by this worker's own memory."""
    allowed, neighbours, span = task_resources(), shards.neighbours, task.span
    table = None
    if fits_mapped(sum(shards.cells) * shards.cell_bytes, task.working_bytes, allowed):
        table = shards.joined_table(allowed.local_folder or task.table_folder)
    costs = neighbours.sizes[span.begin : span.end] * BYTES_PER_MEMBER
    capacity = task.working_bytes // 4
    if table is None:
        largest_shard = max(shards.cells) * shards.cell_bytes  # Mapped, beside the one before.
        costs += cells[span.begin : span.end] * shards.cell_bytes
        capacity = max(
            capacity,
            min(allowed.memory - task.working_bytes - 2 * largest_shard, _MOST_COLLECTED_BYTES),
        )

    for batch in slices_within(costs, capacity):
        causes = slice(span.begin + batch.start, span.begin + batch.stop)
        if costs[batch.start] > capacity:
            pieces = shards.pieces_of(causes.start)
            yield count_one_list(pieces, causes.start, neighbours, task.tuning)
            continue
        sizes, indexes = neighbours.sizes[causes], np.arange(causes.start, causes.stop)
        if table is None:
            gathered = shards.collected(causes, sizes, int(cells[causes].sum()))
        else:
            gathered = table, shards.members_in_joined(causes, sizes)
        yield count_lists(*gathered, indexes, cells[causes], neighbours, task.tuning)
        del gathered


def similar_table(lists: Lists, span: Range, all_ids: Any, id_column: str) -> Any:
    return pa.table(
        {
            id_column: keys.take(
                all_ids, np.repeat(np.arange(span.begin, span.end), lists.lengths)
            ),
            f"similar_{id_column}": keys.take(all_ids, lists.neighbours),
            "rank": from_numpy(spans(np.ones_like(lists.lengths), lists.lengths).astype(np.int32)),
            "score": from_numpy(lists.scores),
            "common": from_numpy(lists.common.astype(np.int64, copy=False)),
        }
    )
