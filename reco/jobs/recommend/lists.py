"""`--lists` of causes as the right matrix of `recommend`."""

from dataclasses import dataclass

import numpy as np

from reco.engine.broadcast import Broadcast
from reco.engine.checkpoints import Checkpoint
from reco.engine.stages import Run
from reco.kernels.matrices import CELL, Csr, cells_for, pad_rows
from reco.kernels.ragged import normalized, offsets_of, slices_within
from reco.matrix.gather import ShardedMatrix
from reco.matrix.queries import RowPointers
from reco.matrix.side_inputs import SideInput
from reco.storage import keys
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Keys, Mask

_BYTES_PER_ENTRY = 96
_SECONDS_PER_ENTRY = 3e-8


@dataclass(frozen=True)
class PadListsTask:
    label: str
    lists: SideInput
    causes: slice
    catalogue: Broadcast[tuple[Keys, Mask]]
    """Every cause's key, and whether it may be listed."""
    normalize: bool
    uri: str


def pad_lists(
    run: Run, lists: SideInput, catalogue: Keys, listable: Mask, normalize: bool
) -> tuple[ShardedMatrix, RowPointers, Mask]:
    """The lists' `listable` entries, where each cause's row is, and which causes had a list."""
    lengths = np.zeros(len(catalogue), np.int64)
    for owners, counts in lists.lengths():
        lengths[keys.positions(catalogue, owners)] += counts
    entry_bytes = _BYTES_PER_ENTRY + 2 * int(keys.widths(catalogue).max())
    entries = cells_for(lengths) * CELL
    most = max(run.plan.range_memory // entry_bytes, 1)
    count = run.plan.count(int(entries.sum()), most=most, least=run.plan.least_rows)
    cuts = list(slices_within(entries, min(most, 1.01 * entries.sum() / count)))
    broadcast = Broadcast.write(run.uri("pad", "catalogue"), (catalogue, listable))
    tasks = [
        PadListsTask(
            f"shard {n + 1} of {len(cuts)} of --lists",
            lists,
            cut,
            broadcast,
            normalize,
            run.uri("pad", str(n)),
        )
        for n, cut in enumerate(cuts)
    ]
    seconds = lists.rows * _SECONDS_PER_ENTRY
    checkpoints = run.stage("pad", pad_some_lists, len(tasks), lambda: tasks, seconds=seconds)
    matrix = ShardedMatrix.of(checkpoints, len(catalogue))
    cells = [ArrayFile(shard.uri).read("cell_count") for shard in matrix.shards]
    first_cell = [
        start + offsets_of(c)[:-1] for start, c in zip(matrix.starts, cells, strict=False)
    ]
    pointers = RowPointers(np.concatenate(first_cell), np.concatenate(cells, dtype=np.int32))
    return matrix, pointers, lengths > 0


def pad_some_lists(task: PadListsTask) -> Checkpoint:
    catalogue, listable = task.catalogue.load()
    found = task.lists.of(catalogue[task.causes])
    scores = found.columns["score"]
    if task.normalize:  # Before the rules, so that they change no score.
        scores = normalized(found.lengths, scores)
    causes = keys.indexes_in(catalogue, [found.columns["cause"]])
    rows = Csr(offsets_of(found.lengths), causes, scores)
    if not listable.all():
        rows = rows.where(listable.take(causes))
    padded = pad_rows(rows, len(catalogue))
    arrays = padded.tables() | {"cell_count": narrowed(cells_for(rows.lengths))}
    return Checkpoint([write_arrays(task.uri, arrays)], ShardedMatrix.facts_of(padded))
