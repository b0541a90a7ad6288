"""`reco suggest`: a node is a user, its targets are its causes, and their lists are their edges."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from reco.config.suggest import Suggest
from reco.engine.checkpoints import Checkpoint
from reco.engine.node_cache import nearby
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.inputs.batches import Batch
from reco.inputs.columns import Column, Found, weight_columns
from reco.inputs.source import Input, Piece, open_input
from reco.jobs.exchange import Exchange
from reco.jobs.filters import FilterPlan
from reco.jobs.ranges import run_ranges
from reco.jobs.scan import Roles, scan
from reco.jobs.sums.adding import Adder, bytes_for_lists
from reco.jobs.sums.directory import lists_held, locate
from reco.jobs.sums.lookup import positions, retyped
from reco.jobs.sums.profiles import (
    Weighing,
    build_profiles,
    read_lengths,
    read_profiles,
)
from reco.jobs.sums.shelves import Shelves, shelve_profiles
from reco.jobs.sums.tables import deliver_lists
from reco.jobs.sums.user_ranges import Demand, UserRange, extra_width, plan_user_ranges
from reco.kernels.index import Memberships
from reco.kernels.weighted_lists import Goal
from reco.progress import say
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile, write_arrays
from reco.storage.buffers import from_numpy, to_numpy

_COLUMNS = ("node_id", "suggested_id")


@dataclass(frozen=True)
class SuggestTask:
    span: UserRange
    directory: files.Stored
    shelves: Shelves
    goal: Goal
    working_bytes: int
    id_type_name: str

    @property
    def label(self) -> str:
        return self.span.label


class BothWays(Piece):
    """A piece of an undirected graph: each row comes twice, once with its ends swapped."""

    @property
    def estimated_rows(self) -> int:
        return 2 * super().estimated_rows

    def read(self, batch_rows: int) -> Iterator[Batch]:
        for batch in super().read(batch_rows):
            yield batch
            if batch.rows:
                yield _mirrored(batch)


def _mirrored(batch: Batch) -> Batch:
    other = {"user": "item", "item": "user", "weight": "weight"}
    arrays = {other[role]: array for role, array in batch.arrays.items()}
    if "weight" in arrays:  # A loop is its own reverse, and must weigh only once.
        id_type = ids.common_type([arrays["user"].type, arrays["item"].type])
        differ = pc.not_equal(*(ids.to_keys(arrays[end], id_type) for end in ("user", "item")))
        arrays["weight"] = from_numpy(to_numpy(arrays["weight"]) * to_numpy(differ))
    return Batch(arrays, 0, {other[role]: fault for role, fault in batch.faults.items()})


def suggest_job(source: Any, settings: Suggest) -> Job:
    columns = [
        Column("user", "id", settings.from_column, None, 1, "--from-column"),
        Column("item", "id", settings.to_column, None, 2, "--to-column"),
        *weight_columns(settings.weight_column),
    ]
    opener = partial(open_input, source, columns, settings)
    return Job("suggest", asdict(settings), opener, partial(_compute, settings))


def _described(found: Found) -> str:
    if found.position is None:
        return repr(found.name)
    is_named = found.name != found.column.role
    return f"column {found.position + 1}" + f" ({found.name!r})" * is_named


def _compute(settings: Suggest, run: Run, source: Input) -> Outcome | None:
    if not (settings.from_column and settings.to_column):
        start, end = map(_described, source.pieces[0].spans[0].found[:2])
        say(f"Reading edges from {start} to {end}. --from-column and --to-column choose others.")
    if settings.undirected:
        pieces: list[Piece] = [BothWays(piece.spans) for piece in source.pieces]
        source = replace(source, pieces=pieces, estimated_rows=2 * source.estimated_rows)
    scanned = scan(run, source, Roles("item", "user", ("weight",) * bool(settings.weight_column)))
    id_type = ids.common_type(scanned.id_types.values())
    scanned = retyped(scanned, dict.fromkeys(scanned.id_types, id_type))
    population = build_profiles(Exchange(run, scanned), id_type, Weighing(), FilterPlan())
    shelves, catalogue = shelve_profiles(run, population), scanned.catalogue
    owners = ((n, *read_lengths(shard.uri)) for n, shard in enumerate(population.shards))
    arrays = {"keys": catalogue, **locate(catalogue, shelves, owners)}
    directory = write_arrays(run.uri("directory"), arrays)

    goal = Goal(len(catalogue), min(settings.top, len(catalogue)), settings.cutoff)
    demand = Demand(goal.top, extra_width(catalogue, catalogue), directory)
    planned = plan_user_ranges(run, population, id_type, demand)
    counts = population.counts(
        scanned.rows // (1 + settings.undirected), scanned.skipped, planned.work
    )
    if settings.undirected:  # An edge given both ways is one repeat, not two.
        counts["rows_merged"] //= 2
    if run.dry:
        held = bytes_for_lists(shelves, run.plan.memory, run.workers.count)
        planned.print_projection(run, counts, held)
        return None
    tasks = [
        SuggestTask(span, directory, shelves, goal, run.plan.memory, ids.type_name(id_type))
        for span in planned.ranges
    ]
    parts = run_ranges(run, "suggest", suggest_range, tasks, [span.cost for span in planned.ranges])
    return Outcome(_COLUMNS[0], id_type, _COLUMNS[1], counts, parts)


def suggest_range(task: SuggestTask) -> Checkpoint:
    directory, span = ArrayFile(*nearby([task.directory])), task.span
    nodes, catalogue = (
        read_profiles(span.profiles.uri, span.begin, span.end),
        directory.read_keys("keys"),
    )
    edges = nodes.memberships
    # A node that nothing points to is no target, and removes a blank instead of itself.
    themselves = positions(catalogue, nodes.users)
    themselves = np.where(themselves < 0, len(catalogue), themselves)
    known = Memberships(
        edges.offsets + np.arange(len(edges.offsets)),
        np.insert(edges.causes, edges.offsets[:-1], themselves),
    )
    adder = Adder(task.shelves, task.goal, task.working_bytes)
    ranked = adder.add_up(lists_held(directory, edges, None), known)
    id_type = ids.type_named(task.id_type_name)
    both = (ids.from_keys(each, id_type) for each in (nodes.users, catalogue))
    return deliver_lists(span.part_uri, ranked, dict(zip(_COLUMNS, both, strict=True)), {})
