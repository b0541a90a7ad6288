"""`reco similar` by rp3beta or weighted cosine: a cause adds up its members' lists of causes.

Under `--of users` the two words trade places, as everywhere past the scan.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from reco.config.similar import Similar
from reco.engine.checkpoints import Checkpoint
from reco.engine.node_cache import nearby
from reco.engine.stages import Run
from reco.jobs.exchange import Exchange
from reco.jobs.filters import FilterPlan
from reco.jobs.indexing import Census
from reco.jobs.ranges import Range, run_ranges
from reco.jobs.scan import Scan
from reco.jobs.sums.adding import Adder
from reco.jobs.sums.profiles import Weighing, build_profiles, read_profiles, shard_labels
from reco.jobs.sums.shelves import Shelves, as_cells, write_shelf
from reco.jobs.sums.tables import deliver_lists
from reco.kernels.index import Memberships
from reco.kernels.ragged import offsets_of, slices_within, spans, stable_order, sum_by_row
from reco.kernels.weighted_lists import Goal, Held, Ranked, cells_for
from reco.kernels.weighted_measures import SummedMeasure
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.storage.buffers import from_numpy
from reco.storage.manifest import Part
from reco.types import Array

_BYTES_PER_MEMBER = 64
_MEMBERS_PER_NORM_TASK = 50_000_000
_SMALLEST_WEIGHT = 1e-50
"""Cosine takes fourth powers of the weights, which must not round to 0."""


@dataclass(frozen=True)
class WeightedIndex:
    shelves: Shelves
    """Each user's causes. Beside them in each file are each cause's members, as `Held` has them."""
    sizes: Array
    cells: Array
    """Per cause, the cells that its members fill."""
    census: Census


@dataclass(frozen=True)
class MembersTask:
    label: str
    profiles: files.Stored
    causes: int
    alpha: float
    uri: str


@dataclass(frozen=True)
class NormsTask:
    label: str
    shelves: Shelves
    begin: int
    end: int
    uri: str


@dataclass(frozen=True)
class WeighTask:
    span: Range
    catalogue: files.Stored
    """Every cause's `keys` and `sizes`, and the `own` and `theirs` of `SummedMeasure`."""
    shelves: Shelves
    settings: Similar
    working_bytes: int
    id_column: str
    id_type_name: str

    @property
    def label(self) -> str:
        return self.span.label


def weighted_index(
    run: Run, exchange: Exchange, filters: FilterPlan, user_type: Any, settings: Similar
) -> WeightedIndex:
    population = build_profiles(exchange, user_type, Weighing(_SMALLEST_WEIGHT), filters)
    causes, labels = len(population.sizes), shard_labels(population.shards)
    tasks = [
        MembersTask(labels[n], shard, causes, settings.alpha, run.uri("shelves", str(n)))
        for n, shard in enumerate(population.shards)
    ]
    shelves = Shelves.of(run.stage("shelve", shelve_members, len(tasks), lambda: tasks), causes)
    by_shelf = (ArrayFile(file.uri).read("cells_per_cause") for file in shelves.files)
    cells = sum(by_shelf, np.zeros(causes, np.int64))
    return WeightedIndex(shelves, population.sizes, cells, population.census)


def shelve_members(task: MembersTask) -> Checkpoint:
    profiles = read_profiles(task.profiles.uri)
    causes, lengths = profiles.memberships.causes, profiles.memberships.lengths
    by_cause = stable_order(causes)
    members = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths).take(by_cause)
    if "weight" in profiles.values:
        weights = profiles.values["weight"].take(by_cause)
    else:
        weights = (lengths.astype(np.float64) ** -task.alpha).take(members)
    del by_cause
    offsets, cell_count = offsets_of(np.bincount(causes, minlength=task.causes)), cells_for(lengths)
    arrays = {
        "offsets": narrowed(offsets),
        "first_cell": narrowed(offsets_of(cell_count)).take(members),
        "cell_count": cell_count.astype(np.int32).take(members),
        "weights": weights,
    }
    arrays["cells_per_cause"] = narrowed(sum_by_row(arrays["cell_count"], offsets))
    return write_shelf(task.uri, as_cells(profiles, task.causes), arrays)


def compare_by_sums(
    run: Run,
    settings: Similar,
    scanned: Scan,
    built: WeightedIndex,
    excluded: Array,
    id_column: str,
    ranges: Sequence[Range],
) -> list[Part]:
    shelves, sizes = built.shelves, built.sizes
    if settings.weight_column:
        own = theirs = _squared_norms(run, shelves, sizes)
    else:
        own, theirs = (sizes.astype(np.float64) ** p for p in (settings.alpha, settings.beta))
    divisors = {"own": own, "theirs": np.where(excluded, 0.0, theirs)}
    stored = write_arrays(
        run.uri("catalogue"), {"keys": scanned.catalogue, "sizes": sizes, **divisors}
    )
    type_name = ids.type_name(scanned.id_types[scanned.roles.catalogued])
    tasks = [
        WeighTask(span, stored, shelves, settings, run.plan.memory, id_column, type_name)
        for span in ranges
    ]
    return run_ranges(run, "compare", weigh_range, tasks, [span.cost for span in ranges])


def _squared_norms(run: Run, shelves: Shelves, sizes: Array) -> Array:
    """By ranges of causes, since totals of shards would round differently as the shards change."""
    cuts = list(slices_within(sizes, _MEMBERS_PER_NORM_TASK))
    tasks = [
        NormsTask(f"norms {n + 1}", shelves, cut.start, cut.stop, run.uri("norms", str(n)))
        for n, cut in enumerate(cuts)
    ]
    checkpoints = run.stage("norms", add_squares, len(tasks), lambda: tasks)
    return np.concatenate(
        [ArrayFile(checkpoint.written[0].uri).read("sums") for checkpoint in checkpoints]
    )


def add_squares(task: NormsTask) -> Checkpoint:
    sums = np.zeros(task.end - task.begin)
    for held in _members(task.shelves, slice(task.begin, task.end)):
        causes = np.repeat(np.arange(len(sums)), np.diff(held.offsets))
        np.add.at(sums, causes, np.square(np.asarray(held.weights)))
    return Checkpoint([write_arrays(task.uri, {"sums": sums})], {})


def weigh_range(task: WeighTask) -> Checkpoint:
    catalogue, span = ArrayFile(*nearby([task.catalogue])), task.span
    adder = Adder(task.shelves, _goal(task.settings, catalogue), task.working_bytes)
    sizes, capacity = catalogue.map("sizes"), task.working_bytes // (4 * _BYTES_PER_MEMBER)
    found = []
    for batch in slices_within(sizes[span.begin : span.end], capacity):
        causes = slice(span.begin + batch.start, span.begin + batch.stop)
        parts, indexes = partial(_members, task.shelves, causes), np.r_[causes]
        if sizes[causes.start] > capacity:
            found.append(adder.add_up_one(parts, indexes, causes.start))
        else:
            themselves = Memberships(np.arange(len(indexes) + 1), indexes)
            found.append(adder.add_up(_merged(parts(), sizes[causes]), themselves, causes.start))
    ranked = Ranked.joined(found)
    all_ids = ids.from_keys(catalogue.read_keys("keys"), ids.type_named(task.id_type_name))
    names = {task.id_column: all_ids[span.begin : span.end], f"similar_{task.id_column}": all_ids}
    common = from_numpy(ranked.notes.astype(np.int64, copy=False))
    return deliver_lists(span.part_uri, ranked, names, {"common": common})


def _goal(settings: Similar, catalogue: ArrayFile) -> Goal:
    own, theirs = catalogue.map("own"), catalogue.map("theirs")
    min_common = min(settings.min_common, 2**31 - 1)
    measure = SummedMeasure(settings.measure == "cosine", own, theirs, settings.shrink, min_common)
    cutoff = max(float(np.nextafter(settings.min_score or 0, -np.inf)), 0.0)  # It is inclusive.
    return Goal(len(own), min(settings.top, len(own)), cutoff, measure)


def _members(shelves: Shelves, causes: slice) -> Iterator[Held]:
    """The lists of the members of `causes`, a shelf at a time, and so in order of user id."""
    for uri, start in zip(nearby(shelves.files), shelves.starts, strict=False):
        bundle = ArrayFile(uri)
        offsets = bundle.read("offsets", causes.start, causes.stop + 1).astype(np.int64)
        names = ("first_cell", "cell_count", "weights")
        held = Held(offsets - offsets[0], *(bundle.read(n, offsets[0], offsets[-1]) for n in names))
        yield replace(held, first_cell=held.first_cell + start)


def _merged(parts: Iterator[Held], sizes: Array) -> Held:
    offsets = offsets_of(sizes)
    first_cell, cell_count, weights = (
        np.empty(offsets[-1], t) for t in (np.int64, np.int32, float)
    )
    next_place = offsets[:-1].copy()
    for held in parts:
        lengths = np.diff(held.offsets)
        places = spans(next_place, lengths)
        first_cell[places], cell_count[places] = held.first_cell, held.cell_count
        weights[places] = held.weights
        next_place += lengths
    return Held(offsets, first_cell, cell_count, weights)
