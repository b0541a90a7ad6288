"""The stages of `reco recommend`: scan, take in the side inputs, index the users, and add up."""

import os
from dataclasses import asdict, dataclass, replace
from functools import partial

import pyarrow as pa

from reco.config.execution import Execution
from reco.config.recommend import Recommend
from reco.engine.delivery import refuse_repeated_names
from reco.engine.dry_run import print_projection
from reco.engine.partition_plan import refuse_large_catalogue, working_bytes
from reco.engine.ranges import write_parts
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.engine.summary import memberships_used
from reco.errors import InputError
from reco.inputs.columns import (
    columns_of,
    folded,
    listed,
)
from reco.inputs.source import Input, open_input
from reco.jobs.recommend.earlier_results import EarlierResult
from reco.jobs.recommend.factors import Factors
from reco.jobs.recommend.models import Model, prepare, take_in_model
from reco.jobs.recommend.ranges import Dating, Recommending, recommend_range
from reco.jobs.recommend.timing import Timing
from reco.kernels.measures import MEASURES
from reco.kernels.popular import PopularFallback
from reco.matrix.filters import Filters
from reco.matrix.index import Index, IndexSpec, index_rows
from reco.matrix.rules import allowed_causes, rule_files, rule_fingerprints
from reco.matrix.scan import Roles, Scan, scan
from reco.matrix.shuffle import Shuffle
from reco.matrix.side_inputs import SideInput, take_in
from reco.matrix.user_ranges import UserShards, plan_user_ranges
from reco.progress import say, warn
from reco.storage import files, ids, keys
from reco.storage.manifest import MANIFEST
from reco.storage.output import claim
from reco.types import Source

_MEASURES_UP_TO_ONE = [name for name, measure in MEASURES.items() if measure.at_most_one]
_PREVIOUS_ROW_COST = 6
"""Merging an earlier recommendation takes the memory of this many rows of input."""


@dataclass(frozen=True)
class Opened:
    """The settings, with all that they name opened."""

    settings: Recommend
    model: EarlierResult | Factors
    previous: EarlierResult | None
    timing: Timing

    @property
    def lists_of(self) -> str | None:
        return None if isinstance(self.model, Factors) else self.model.lists_of


def recommend_job(
    source: Source, out: str, settings: Recommend, execution: Execution
) -> tuple[Job, Execution]:
    """The job, and how to run it: merging into OUT means replacing it."""
    recorded, timing = asdict(settings), Timing.of(settings)
    for name in ("lists", "factors", "previous", *rule_files(settings)):
        recorded[name] = recorded[name] and files.shown(files.absolute(recorded[name]))
    model, previous = _open_model(settings, out), None
    in_place = settings.previous is not None and _is_same(settings.previous, out)
    if in_place:
        with claim(out) as output:  # A commit that was cut short must not pass for a first run.
            output.finish_commit()
        execution = replace(execution, overwrite=True)
    if settings.previous and (not in_place or files.exists(files.join(out, MANIFEST))):
        previous = EarlierResult.open(settings.previous, "recommend", "--previous")

    opened = Opened(settings, model, previous, timing)
    elsewhere = previous.locations if previous and not in_place else []
    job = Job(
        "recommend",
        recorded | {"lists_of": opened.lists_of},
        partial(open_input, source, columns_of(settings), settings),
        partial(_compute, opened),
        also_reads=[s.fingerprint for s in (model, previous) if s] + rule_fingerprints(settings),
        follows_clock=timing.follows_clock,
        side_inputs=[*model.locations, *elsewhere, *rule_files(settings).values()],
    )
    return job, execution


def _open_model(settings: Recommend, out: str) -> EarlierResult | Factors:
    if not settings.lists:
        return Factors.open(str(settings.factors))
    if _is_same(settings.lists, out):
        raise InputError("--lists and OUT are the same folder. Choose another for OUT.")
    lists = EarlierResult.open(settings.lists, "similar", "--lists")
    made_with = lists.folder.manifest.settings
    if settings.quota and lists.lists_of != "users":
        raise InputError("--quota needs lists of users, from `reco similar --of users`.")
    if settings.quota and made_with.get("measure") not in _MEASURES_UP_TO_ONE:
        raise InputError(
            f"--quota needs a measure between 0 and 1, and these lists are by "
            f"{made_with.get('measure', 'import')}. "
            f"Make them with one of: {', '.join(_MEASURES_UP_TO_ONE)}."
        )
    if settings.fill and lists.lists_of == "causes":
        for rule in ("exclude", "only"):
            if made_with.get(rule) and not getattr(settings, rule):
                warn(
                    f"the lists were made with --{rule}, but --fill can bring back what "
                    f"that kept out. Give --{rule} here too."
                )
    return lists


def _is_same(location: str, out: str) -> bool:
    uri = files.absolute(location)
    if files.is_local(uri) and files.is_local(out):
        return os.path.realpath(uri) == os.path.realpath(out)
    return files.shown(uri) == files.shown(out)


def _compute(opened: Opened, run: Run, source: Input) -> Outcome | None:
    settings, names = opened.settings, (source.names["user"], source.names["item"])
    refuse_repeated_names(*names, "because", "recommended_at")
    if opened.previous:
        _check_same_columns(opened.previous, names)
    present = opened.timing.present(run)
    unused = {"user", "item"} if settings.events else {"user", "item", "event"}
    values = tuple(role for role in source.names if role not in unused)
    read = scan(run, source, Roles("item", "user", values, settings.events or ()))
    scanned, model, previous = _with_side_inputs(opened, run, read)
    catalogue, user_type, cause_type = (
        scanned.catalogue,
        *map(scanned.id_types.get, ("user", "item")),
    )
    listable = allowed_causes(settings, catalogue, cause_type, names[1]).listable
    weighing = opened.timing.weighing(present, read.newest)
    spec = IndexSpec(by_user=True, filters=Filters(needs_left_row=True), weighing=weighing)
    index = index_rows(Shuffle(run, scanned), spec)
    _report_active(settings, index)

    keep = min(settings.keep or settings.top, len(catalogue))
    top = min(settings.top, keep)
    prepared = prepare(run, model, settings, scanned, index, listable, top)
    cost = prepared.cost
    if settings.fill or previous:  # Each builds the lists a second time.
        cost = replace(cost, top=2 * top, always_full=cost.always_full or settings.fill)
    planned = plan_user_ranges(run, index, user_type, cost)
    counts = index.counts(read) | {"work": planned.work}
    counts |= {"memberships": int(index.sizes.sum()), "causes": int((index.sizes > 0).sum())}
    if run.dry:
        memory = prepared.table_bytes, working_bytes(run.plan, catalogue)
        print_projection(run, counts, len(planned.ranges), *memory, planned.describe_busiest())
        return None

    users = index.statistics.users
    shared = Recommending(
        users=UserShards(index.shards, index.splitters),
        scorer=prepared.scorer,
        top=top,
        excludes_seen=settings.excludes_seen,
        fallback=PopularFallback.of(index.sizes, users, listable) if settings.fill else None,
        dating=Dating(present, keep, previous, catalogue, listable) if settings.is_dated else None,
        names=names,
        user_type=user_type,
        cause_ids=ids.from_keys(catalogue, cause_type),
    )
    parts, _ = write_parts(run, "recommend", recommend_range, shared, planned.ranges)
    used = memberships_used(counts, source.names)
    return Outcome(names[0], user_type, names[1], counts, parts, used)


def _check_same_columns(previous: EarlierResult, names: tuple[str, str]) -> None:
    manifest = previous.folder.manifest
    earlier = (manifest.id_column, manifest.neighbour_column)
    if list(map(folded, earlier)) != list(map(folded, names)):
        raise InputError(
            f"--previous: {files.shown(previous.folder.uri)} has the id columns {listed(earlier)}, "
            f"and the input has {listed(names)}. Choose another folder or, if the ids are of the "
            "same things, give the input's columns the earlier names."
        )


def _report_active(settings: Recommend, index: Index) -> None:
    if not (settings.active_since or settings.events):
        return
    say(f"{index.statistics.active_users:,} of {index.statistics.users:,} users are active.")
    if not index.statistics.active_users:
        events = f" whose event is one of {listed(settings.events)}" if settings.events else ""
        since = f" within --active-since {settings.active_since}" if settings.active_since else ""
        hint = " Check the spelling of --events." if settings.events else ""
        warn(f"No one gets a new list: there is no row{events}{since}.{hint}")


def _with_side_inputs(opened: Opened, run: Run, read: Scan) -> tuple[Scan, Model, SideInput | None]:
    """The scan widened to the side inputs' id types, causes and users; the model; the previous."""
    given = [read.id_types, *(side.id_types for side in (opened.model, opened.previous) if side)]
    id_types = {
        role: ids.common_type(types[role] for types in given if role in types)
        for role in read.id_types
    }
    scanned, model = read.retyped(id_types), take_in_model(run, opened.model, id_types)
    causes, previous = [scanned.catalogue, *model.causes], None
    if opened.previous:
        # Its users may be missing from the input, and still need room in the shards.
        every = max(read.rows // len(read.sample) // _PREVIOUS_ROW_COST, 1)
        taken = take_in(run, "previous", opened.previous.pieces(opened.lists_of), id_types, every)
        previous, causes = taken.side, causes + taken.causes
        sample = keys.ascending(pa.concat_arrays([scanned.sample, *taken.sample]))
        rows = scanned.rows + _PREVIOUS_ROW_COST * (previous.rows if previous else 0)
        scanned = replace(scanned, sample=sample, rows=rows)
    catalogue = keys.union(causes)
    refuse_large_catalogue(run.workers, len(catalogue), catalogue.nbytes, scanned.rows)
    return replace(scanned, catalogue=catalogue), model, previous
