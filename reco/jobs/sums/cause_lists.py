"""Putting the lists of `--lists` on shelves, where they are lists of causes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.engine.node_cache import nearby
from reco.engine.stages import Run
from reco.jobs import keys
from reco.jobs.sums.directory import locate
from reco.jobs.sums.lookup import positions
from reco.jobs.sums.shelves import Shelves, write_shelf
from reco.jobs.sums.side_inputs import Side
from reco.kernels.index import CELL
from reco.kernels.ragged import offsets_of, slices_within
from reco.kernels.weighted_lists import Cells, cells_for, lay_out, normalized
from reco.storage import files
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array

_BYTES_PER_CELL = 12 * CELL
_CELLS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class ShelveListsTask:
    label: str
    lists: Side
    causes: tuple[int, int]
    catalogue: files.Stored
    """Every cause's `keys`, and the `cells` that its list fills."""
    normalize: bool
    uri: str


def shelve_lists(
    run: Run, lists: Side, catalogue: Any, normalize: bool
) -> tuple[Shelves, dict[str, Array]]:
    """The shelves, as few as memory allows, and where each cause's list is on them."""
    lengths = np.zeros(len(catalogue), np.int64)
    for owners, counts in lists.lengths():
        lengths[positions(catalogue, owners)] += counts
    cells = cells_for(lengths)
    cuts = list(slices_within(cells * _BYTES_PER_CELL, run.plan.memory // 2))
    stored = write_arrays(run.uri("catalogue"), {"keys": catalogue, "cells": cells})
    tasks = [
        ShelveListsTask(
            f"shelf {number + 1} of {len(cuts)} of --lists",
            lists,
            (cut.start, cut.stop),
            stored,
            normalize,
            run.uri("shelves", str(number)),
        )
        for number, cut in enumerate(cuts)
    ]
    checkpoints = run.stage("shelve", shelve_some_lists, len(tasks), lambda: tasks)
    shelves = Shelves.of(checkpoints, len(catalogue))
    by_shelf = ((number, catalogue[cut], lengths[cut]) for number, cut in enumerate(cuts))
    return shelves, locate(catalogue, shelves, by_shelf)


def shelve_some_lists(task: ShelveListsTask) -> Checkpoint:
    bundle = ArrayFile(*nearby([task.catalogue]))
    catalogue, cells = bundle.read_keys("keys"), bundle.read("cells", *task.causes)
    starts = offsets_of(cells)
    shelf = Cells.with_room(starts[-1], len(catalogue), has_values=True)
    for some in slices_within(cells, _CELLS_AT_ONCE):
        low, high = (task.causes[0] + end for end in (some.start, some.stop))
        lists = task.lists.between(
            catalogue[low].as_py(), catalogue[high].as_py() if high < len(catalogue) else None
        )
        scores = lists.columns["score"]
        scores = normalized(lists.lengths, scores) if task.normalize else scores
        causes = keys.indexes_in(catalogue, [lists.columns["cause"]])
        laid_out = lay_out(lists.lengths, causes, scores, len(catalogue))
        shelf.copy_in(slice(starts[some.start], starts[some.stop]), laid_out, slice(-1))
    return write_shelf(task.uri, shelf, {})
