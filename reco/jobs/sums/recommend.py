"""`reco recommend`: scan, take in the side inputs, profile the users, shelve the lists, add up."""

import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from reco.config.execution import Execution
from reco.config.recommend import Recommend
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.columns import Column, folded, listed, membership_columns, weight_columns
from reco.inputs.source import Input, open_input
from reco.jobs import keys
from reco.jobs.exchange import Exchange
from reco.jobs.filters import FilterPlan
from reco.jobs.ranges import run_ranges
from reco.jobs.scan import Roles, Scan, scan
from reco.jobs.sums.adding import bytes_for_lists
from reco.jobs.sums.cause_lists import shelve_lists
from reco.jobs.sums.earlier_results import EarlierResult
from reco.jobs.sums.lookup import positions, retyped, union
from reco.jobs.sums.profiles import Population, build_profiles
from reco.jobs.sums.recommenders import ByCauses, ByNothing, ByUsers, ByVectors, Recommender
from reco.jobs.sums.recommending import Dating, RecommendTask, recommend_range
from reco.jobs.sums.shelves import First, shelve_profiles
from reco.jobs.sums.side_inputs import Side, take_in
from reco.jobs.sums.tables import check_names
from reco.jobs.sums.timing import Timing
from reco.jobs.sums.user_ranges import Demand, extra_width, plan_user_ranges
from reco.jobs.sums.vectors import Factors
from reco.progress import say
from reco.storage import files, ids
from reco.storage.array_files import write_arrays
from reco.storage.manifest import MANIFEST
from reco.storage.output import claim
from reco.types import Array

_MEASURES_UP_TO_ONE = ("confidence", "cosine", "dice", "jaccard", "overlap")
_PREVIOUS_ROW_COST = 6
"""Merging an earlier recommendation takes the memory of this many rows of input."""
_BYTES_PER_NEIGHBOUR = 160


@dataclass(frozen=True)
class Plan:
    """The settings, with all that they name opened."""

    settings: Recommend
    model: EarlierResult | Factors
    previous: EarlierResult | None
    timing: Timing

    @property
    def lists_of(self) -> str | None:
        return None if isinstance(self.model, Factors) else self.model.lists_of


@dataclass(frozen=True)
class Preparation:
    recommender: Recommender
    directory: dict[str, Array]
    """What the recommender needs to know of every cause."""
    terms: int = 0
    memory: int = 0
    """Like `terms`, for each user: see `Demand`."""
    shared_bytes: int = 0


def recommend_job(
    source: Any, out: str, settings: Recommend, execution: Execution
) -> tuple[Job, Execution]:
    """The job, and how to run it: merging into OUT means replacing it."""
    recorded, timing = asdict(settings), Timing.of(settings)
    for name in ("lists", "factors", "previous"):
        recorded[name] = recorded[name] and files.shown(files.absolute(recorded[name]))
    model, previous = _open_model(settings, out), None
    in_place = settings.previous is not None and _is_same(settings.previous, out)
    if in_place:
        with claim(out) as output:  # A commit that was cut short must not pass for a first run.
            output.finish_commit()
        execution = replace(execution, overwrite=True)
    if settings.previous and (not in_place or files.exists(files.join(out, MANIFEST))):
        previous = EarlierResult.open(settings.previous, "recommend", "--previous")

    plan = Plan(settings, model, previous, timing)
    job = Job(
        "recommend",
        recorded | {"lists_of": plan.lists_of},
        partial(open_input, source, _columns(settings), settings),
        partial(_compute, plan),
        [side.fingerprint for side in (model, previous) if side],
        timing.follows_clock,
    )
    return job, execution


def _open_model(settings: Recommend, out: str) -> EarlierResult | Factors:
    if not settings.lists:
        return Factors.open(str(settings.factors))
    if _is_same(settings.lists, out):
        raise InputError("--lists and OUT are the same folder. Choose another for OUT.")
    lists = EarlierResult.open(settings.lists, "similar", "--lists")
    measure = lists.folder.manifest.settings["measure"]
    if settings.quota and lists.lists_of != "users":
        raise InputError("--quota needs lists of users, from `reco similar --of users`.")
    if settings.quota and measure not in _MEASURES_UP_TO_ONE:
        raise InputError(
            f"--quota needs a measure between 0 and 1, and these lists are by {measure}. "
            f"Make them with one of: {', '.join(_MEASURES_UP_TO_ONE)}."
        )
    return lists


def _is_same(location: str, out: str) -> bool:
    uri = files.absolute(location)
    if files.is_local(uri) and files.is_local(out):
        return os.path.realpath(uri) == os.path.realpath(out)
    return files.shown(uri) == files.shown(out)


def _columns(settings: Recommend) -> list[Column]:
    pattern = settings.time_format
    optional = [
        *weight_columns(settings.weight_column),
        Column("time", "time", settings.time_column, None, None, "--time-column", pattern),
        Column("event", "text", settings.event_column, None, None, "--event-column"),
    ]
    return membership_columns(settings) + [column for column in optional if column.chosen]


def _compute(plan: Plan, run: Run, source: Input) -> Outcome | None:
    settings, names = plan.settings, (source.names["user"], source.names["item"])
    check_names(*names, "rank", "score", "because", "recommended_at")
    if plan.previous:
        _check_same_columns(plan.previous, names)
    present = plan.timing.present(run)
    values = tuple(column.role for column in _columns(settings) if column.kind != "id")
    read = scan(run, source, Roles("item", "user", values, settings.events or ()))
    scanned, model, previous = _with_side_inputs(plan, run, read)
    user_type, cause_type = scanned.id_types["user"], scanned.id_types["item"]
    catalogue, exchange = scanned.catalogue, Exchange(run, scanned)
    weighing = plan.timing.weighing(run, exchange, present)
    population = build_profiles(exchange, user_type, weighing, FilterPlan())
    if settings.active_since or settings.events:
        say(f"{population.active:,} of {population.census.users:,} users are active.")
        if not population.active:
            say(_why_none_is_active(settings))

    prepared = _prepare(plan, run, model, scanned, population)
    spares = _popular(population) if settings.fill else {}
    arrays = {"keys": catalogue, **prepared.directory, **spares}
    directory = write_arrays(run.uri("directory"), arrays)
    keep = min(settings.keep or settings.top, len(catalogue))
    top = min(settings.top, keep)
    demand = Demand(
        top * (2 if previous or spares else 1),
        extra_width(scanned.sample, catalogue, catalogue),
        directory if prepared.directory else None,
        prepared.terms,
        prepared.memory,
        always_full=bool(settings.fill or settings.factors),
    )
    planned = plan_user_ranges(run, population, user_type, demand)
    counts = population.counts(read.rows, read.skipped, planned.work)
    if run.dry:
        planned.print_projection(run, counts, prepared.shared_bytes)
        return None

    dating = Dating(present, keep, previous) if settings.is_dated else None
    reason_type = user_type if plan.lists_of == "users" else cause_type
    type_names = ids.type_name(user_type), ids.type_name(cause_type), ids.type_name(reason_type)
    tasks = [
        RecommendTask(
            span, directory, prepared.recommender, top, dating, run.plan.memory, names, type_names
        )
        for span in planned.ranges
    ]
    parts = run_ranges(
        run, "recommend", recommend_range, tasks, [span.cost for span in planned.ranges]
    )
    return Outcome(names[0], user_type, names[1], counts, parts)


def _check_same_columns(previous: EarlierResult, names: tuple[str, str]) -> None:
    manifest = previous.folder.manifest
    earlier = (manifest.id_column, manifest.neighbour_column)
    if list(map(folded, earlier)) != list(map(folded, names)):
        raise InputError(
            f"--previous: {files.shown(previous.folder.uri)} has the id columns {listed(earlier)}, "
            f"and the input has {listed(names)}. Choose another folder or, if the ids are of the "
            "same things, give the input's columns the earlier names."
        )


def _why_none_is_active(settings: Recommend) -> str:
    events = f" whose event is one of {listed(settings.events)}" if settings.events else ""
    since = f" within --active-since {settings.active_since}" if settings.active_since else ""
    hint = " Check the spelling of --events." if settings.events else ""
    return f"So no one gets a new list: there is no row{events}{since}.{hint}"


def _with_side_inputs(plan: Plan, run: Run, read: Scan) -> tuple[Scan, Side | None, Side | None]:
    """The scan widened to the side inputs' id types, causes and users; the model; the previous."""
    given = [read.id_types, *(side.id_types for side in (plan.model, plan.previous) if side)]
    id_types = {
        role: ids.common_type(types[role] for types in given if role in types)
        for role in read.id_types
    }
    scanned, every = retyped(read, id_types), max(read.rows // len(read.sample), 1)
    name = "factors" if isinstance(plan.model, Factors) else "lists"
    model = take_in(run, name, plan.model.sources(plan.lists_of), id_types, 1 << 30)
    causes = [scanned.catalogue, *model.causes]
    if isinstance(plan.model, Factors):
        causes.append(ids.to_keys(plan.model.causes["id"], id_types["item"]))
    elif model.side and plan.lists_of == "causes":
        causes += [owners for owners, _ in model.side.lengths()]
    previous = None
    if plan.previous:
        # Its users may be missing from the input, and still need room in the shards.
        sources, often = plan.previous.sources(plan.lists_of), max(every // _PREVIOUS_ROW_COST, 1)
        taken = take_in(run, "previous", sources, id_types, often)
        previous, causes = taken.side, causes + taken.causes
        sample = keys.ascending(pa.concat_arrays([scanned.sample, *taken.sample]))
        rows = scanned.rows + _PREVIOUS_ROW_COST * (previous.rows if previous else 0)
        scanned = replace(scanned, sample=sample, rows=rows)
    return replace(scanned, catalogue=union(causes)), model.side, previous


def _prepare(
    plan: Plan, run: Run, model: Side | None, scanned: Scan, population: Population
) -> Preparation:
    settings, catalogue = plan.settings, scanned.catalogue
    if model is None:
        return Preparation(ByNothing(plan.lists_of), {})
    if isinstance(plan.model, Factors):
        causes, vectors = plan.model.cause_vectors(scanned.id_types["item"])
        arrays = {"vectors": vectors, "indexes": positions(catalogue, causes)}
        recommender = ByVectors(model, write_arrays(run.uri("vectors"), arrays))
        return Preparation(recommender, {}, len(causes), 32 * plan.model.width, vectors.nbytes)

    if plan.lists_of == "causes":
        shelves, located = shelve_lists(run, model, catalogue, settings.normalize)
        _note_unlisted(population.sizes, located["cell_count"])
        prepared = Preparation(ByCauses(shelves), located)
    else:
        first: First = "newest" if settings.time_column else "popular"
        shelves = shelve_profiles(run, population, first if settings.quota else None)
        terms = model.longest * int(population.sizes.sum()) // population.census.users
        by_users = ByUsers(model, shelves, population.shards, settings.normalize, settings.quota)
        prepared = Preparation(by_users, {}, terms, model.longest * _BYTES_PER_NEIGHBOUR)
    held = bytes_for_lists(shelves, run.plan.memory, run.workers.count)
    return replace(prepared, shared_bytes=held)


def _popular(population: Population) -> dict[str, Array]:
    """The input's causes by size. Their scores keep that order, below every sum."""
    sizes = population.sizes
    spares = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return {"spares": spares, "spare_scores": sizes.take(spares) / population.census.users - 1}


def _note_unlisted(sizes: Array, cell_count: Array) -> None:
    """Ids that are spelled another way in the lists, such as 7 for 007, would show nowhere else."""
    causes, listed = np.count_nonzero(sizes), np.count_nonzero(cell_count[sizes > 0])
    if not listed:
        say("None of the input's causes has a list in --lists. Is --item-column right?")
    elif listed < causes:
        say(f"No list in --lists for {causes - listed:,} of the input's {causes:,} causes.")
