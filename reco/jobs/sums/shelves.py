"""Shelves: the lists that a job adds up, as cells in files that may together exceed the budget.

A list is known by its first cell, counted through all the shelves in turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.engine.stages import Run
from reco.jobs.sums.profiles import Population, Profiles, read_profiles, shard_labels
from reco.kernels.index import CELL, blank_cell
from reco.kernels.ragged import offsets_of
from reco.kernels.weighted_lists import Cells, lay_out
from reco.storage import files
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array

First = Literal["newest", "popular"]


@dataclass(frozen=True)
class Shelves:
    files: tuple[files.Stored, ...]
    cells: tuple[int, ...]
    """In each file, the blank one at its end included."""
    targets: int
    has_values: bool

    @classmethod
    def of(cls, checkpoints: Sequence[Checkpoint], targets: int) -> "Shelves":
        stored = tuple(checkpoint.written[0] for checkpoint in checkpoints)
        cells = tuple(checkpoint.facts["cells"] for checkpoint in checkpoints)
        return cls(stored, cells, targets, checkpoints[0].facts["has_values"])

    @property
    def starts(self) -> Array:
        return offsets_of(np.array(self.cells))

    @property
    def cell_bytes(self) -> int:
        return blank_cell(self.targets).nbytes + 8 * CELL * self.has_values

    @property
    def size(self) -> int:
        return sum(self.cells) * self.cell_bytes


def write_shelf(uri: str, cells: Cells, more: dict[str, Any]) -> Checkpoint:
    values = {} if cells.values is None else {"values": cells.values}
    stored = write_arrays(uri, {"targets": cells.targets, **values, **more})
    return Checkpoint([stored], {"cells": len(cells.targets), "has_values": bool(values)})


def map_shelf(uri: str) -> Cells:
    bundle = ArrayFile(uri)
    return Cells(bundle.map("targets"), bundle.map("values") if "values" in bundle else None)


@dataclass(frozen=True)
class ShelveTask:
    label: str
    profiles: files.Stored
    first: First | None
    sizes_uri: str
    targets: int
    uri: str


def shelve_profiles(run: Run, population: Population, first: First | None = None) -> Shelves:
    """One shelf for each shard, with each user's causes as a list, `first` the given kind."""
    sizes_uri, targets = run.uri("sizes"), len(population.sizes)
    if first == "popular":
        write_arrays(sizes_uri, {"sizes": population.sizes})
    labels = shard_labels(population.shards)
    tasks = [
        ShelveTask(labels[n], shard, first, sizes_uri, targets, run.uri("shelves", str(n)))
        for n, shard in enumerate(population.shards)
    ]
    return Shelves.of(run.stage("shelve", shelve_shard, len(tasks), lambda: tasks), targets)


def shelve_shard(task: ShelveTask) -> Checkpoint:
    profiles = read_profiles(task.profiles.uri)
    if task.first:
        memberships, users = profiles.memberships, np.arange(len(profiles.users))
        if task.first == "newest":
            merit = profiles.values["time"]
        else:
            merit = ArrayFile(task.sizes_uri).read("sizes").take(memberships.causes)
        order = np.lexsort((-merit, np.repeat(users, memberships.lengths)))
        profiles = profiles.select(users, order, memberships.offsets)
    return write_shelf(task.uri, as_cells(profiles, task.targets), {})


def as_cells(profiles: Profiles, targets: int) -> Cells:
    memberships = profiles.memberships
    return lay_out(memberships.lengths, memberships.causes, profiles.values.get("weight"), targets)
