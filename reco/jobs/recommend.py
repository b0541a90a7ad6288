"""The stages of `reco recommend`: scan, take in the model, index the users, and score ranges."""

from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from reco.config.recommend import Recommend
from reco.engine.dry_run import print_projection
from reco.engine.partition_plan import refuse_large_catalogue, working_bytes
from reco.engine.ranges import Range, WrittenPart, deliver, refuse_repeated_names, write_parts
from reco.engine.runner import Job, Outcome, memberships_used
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.columns import columns_of, folded, listed
from reco.inputs.source import Input, open_input
from reco.kernels.matrices import Csr, TopN
from reco.kernels.merging import merge_lists
from reco.kernels.ragged import offsets_of
from reco.kernels.walk import first_asked
from reco.matrix.index import Index, IndexSpec, index_rows
from reco.matrix.popularity import popularity
from reco.matrix.rule_files import Rules
from reco.matrix.saved_lists import SavedLists
from reco.matrix.scan import Roles, Scan, scan
from reco.matrix.shuffle import Shuffle
from reco.matrix.side_inputs import RowsByOwner, SideInput, take_in
from reco.matrix.skipped import refuse_strangers, take_in_skipped
from reco.matrix.timing import Timing
from reco.matrix.user_matrix import Filters
from reco.matrix.user_ranges import UserShards, plan_user_ranges
from reco.models.factors import Factors
from reco.models.fitted import ModelFolder
from reco.models.popular import Filled, Popular, open_lists
from reco.models.protocol import Histories, Model, Reasons, SavedModel, TakenIn
from reco.models.ruled import Walked, with_rules
from reco.progress import say
from reco.storage import files, ids, keys
from reco.storage.buffers import from_numpy
from reco.storage.manifest import MANIFEST
from reco.storage.output import claim
from reco.types import Array, IdType, Keys, Mask, Source

_PREVIOUS_ROW_COST = 6
"""Merging an earlier recommendation takes the memory of this many rows of input."""


@dataclass(frozen=True)
class _Opened:
    """The settings, with all that they name opened."""

    settings: Recommend
    model: SavedModel
    rules: Rules
    previous: SavedLists | None
    timing: Timing


def recommend_job(source: Source, settings: Recommend, out: str) -> Job:
    model: SavedModel
    built_on, ruled = {}, settings
    for name in ("model", "lists"):
        if getattr(settings, name) and files.is_same(getattr(settings, name), out):
            raise InputError(f"--{name} and OUT are the same folder. Choose another for OUT.")
    if settings.model:
        model = fitted = ModelFolder.of(settings.model, repeats=bool(settings.seen))
        built_on["model"] = fitted.folder.manifest
    elif settings.lists:
        model = lists = open_lists(settings)
        built_on["lists"], ruled = lists.folder.manifest, lists.with_own_rules()
    else:
        model = Factors.open(str(settings.factors))

    own = {
        n
        for n in ("previous", "skip")
        if getattr(settings, n) and files.is_same(vars(settings)[n], out)
    }
    if own:
        with claim(out) as output:  # A commit that was cut short must not pass for a first run.
            output.finish_commit()
    absent = set() if files.exists(files.join(out, MANIFEST)) else own
    rules, timing, previous = Rules.open(ruled, absent), Timing.of(settings), None
    if settings.previous and "previous" not in absent:
        previous = SavedLists.open(settings.previous, "recommend", "--previous")

    recorded = asdict(ruled) | rules.recorded | {"lists_of": model.lists_of}
    for name in ("model", "lists", "factors", "previous", *own):
        if location := recorded[name]:
            recorded[name] = files.shown(files.absolute(location))
    elsewhere = previous.locations if previous and "previous" not in own else []
    elsewhere += [uri for name, uri in rules.files.items() if name not in own]
    return Job(
        "recommend",
        recorded,
        partial(open_input, source, columns_of(settings), settings),
        partial(_compute, _Opened(settings, model, rules, previous, timing)),
        also_reads=[side.fingerprint for side in (model, previous) if side] + rules.fingerprints,
        follows_clock=timing.follows_clock,
        side_inputs=[*model.locations, *elsewhere],
        built_on=built_on,
        replaces=bool(own),
    )


def _compute(opened: _Opened, run: Run, source: Input) -> Outcome | None:
    settings, names = opened.settings, (source.names["user"], source.names["item"])
    refuse_repeated_names(*names, "because", "recommended_at", *["reason"] * bool(settings.model))
    if opened.previous:
        _check_same_columns(opened.previous, names)
    present = opened.timing.present(run)
    unused = {"user", "item"} if settings.events else {"user", "item", "event"}
    values = tuple(role for role in source.names if role not in unused)
    read = scan(run, source, Roles("item", "user", values, settings.events or ()))
    scanned, taken, previous = _with_side_inputs(opened, run, read)
    id_types = scanned.id_types
    pins = opened.rules.pins(scanned.catalogue, id_types["item"], names[1])
    scanned = replace(scanned, catalogue=(catalogue := keys.union([scanned.catalogue, pins])))
    listable = opened.rules.allowed(catalogue, id_types["item"], names[1]).listable
    weighing = opened.timing.weighing(present, read.newest)
    weighing = replace(weighing, keeps_rows=bool(settings.model))
    spec = IndexSpec(by_user=True, filters=Filters(needs_left_row=True), weighing=weighing)
    index = index_rows(Shuffle(run, scanned), spec)
    _check_active(settings, index)

    keep = min(settings.keep or settings.top, len(catalogue))
    top = min(settings.top, keep)
    built = taken.build(index, listable)
    model, cost = (
        built.model,
        replace(built.cost, always_full=built.cost.always_full or settings.fill),
    )
    held = 2 * top if settings.fill or previous or len(pins) else top  # Built a second time.
    if settings.at_most or settings.seen_by or settings.skip:
        held = max(first_asked(held), keep)
    planned = plan_user_ranges(run, index, cost, held)
    counts = replace(index, scanned=read).counts() | {"work": planned.work}
    counts |= {"memberships": int(index.sizes.sum()), "causes": int((index.sizes > 0).sum())}
    if run.dry:
        memory = built.table_bytes, working_bytes(run.plan, catalogue)
        print_projection(run, counts, len(planned.ranges), *memory, planned.describe_busiest())
        return None

    if settings.fill and not settings.model:  # A fitted model leaves no list short.
        users = popularity(run, index, weighing.half_life, weighing.age_from)
        model = Filled(model, Popular(users * listable / index.statistics.users))
    skipped = take_in_skipped(run, opened.rules, names, id_types)
    if "skip" in opened.rules.sources:
        refuse_strangers(skipped.items, catalogue)
    model = with_rules(
        model, opened.rules, catalogue, index.item_type, names[1], listable, pins, skipped.side
    )
    lists = UserLists(
        users=UserShards(index.shards, index.splitters),
        model=model,
        top=top,
        excludes_seen=settings.excludes_seen,
        dating=Dating(present, keep, previous, catalogue, listable) if settings.is_dated else None,
        names=names,
        user_type=index.user_type,
        item_ids=ids.from_keys(catalogue, index.item_type),
    )
    parts = write_parts(run, "recommend", partial(write_range, lists), planned.ranges)
    counts |= opened.rules.counts(index.item_type, names[1])
    used = memberships_used(counts, source.names)
    return Outcome(names[0], index.user_type, names[1], counts, parts, used)


def _check_same_columns(previous: SavedLists, names: tuple[str, str]) -> None:
    manifest = previous.folder.manifest
    earlier = (manifest.id_column, manifest.neighbour_column)
    if list(map(folded, earlier)) != list(map(folded, names)):
        raise InputError(
            f"--previous: {files.shown(previous.folder.uri)} has the id columns {listed(earlier)}, "
            f"and the input has {listed(names)}. Choose another folder or, if the ids are of the "
            "same things, give the input's columns the earlier names."
        )


def _check_active(settings: Recommend, index: Index) -> None:
    """A quiet night is no fault where there are earlier lists to carry over."""
    if not (settings.active_since or settings.events):
        return
    say(f"{index.statistics.active_users:,} of {index.statistics.users:,} users are active.")
    if not index.statistics.active_users and not settings.previous:
        events = f" whose event is one of {listed(settings.events)}" if settings.events else ""
        since = f" within --active-since {settings.active_since}" if settings.active_since else ""
        hint = "the spelling of --events" if settings.events else "that the input is up to date"
        raise InputError(f"No one is active: there is no row{events}{since}. Check {hint}.")


def _with_side_inputs(
    opened: _Opened, run: Run, read: Scan
) -> tuple[Scan, TakenIn, SideInput | None]:
    """The scan widened to the side inputs' id types, items and users; the model; the previous."""
    given = [read.id_types, *(side.id_types for side in (opened.model, opened.previous) if side)]
    id_types = {
        role: ids.common_type(types[role] for types in given if role in types)
        for role in read.id_types
    }
    scanned, model = read.retyped(id_types), opened.model.take_in(run, id_types)
    items, previous = [scanned.catalogue, *model.items], None
    if opened.previous:
        # Its users may be missing from the input, and still need room in the shards.
        every = max(read.rows // len(read.sample) // _PREVIOUS_ROW_COST, 1)
        pieces = opened.previous.pieces(opened.model.lists_of)
        taken = take_in(run, "previous", pieces, id_types, every)
        previous, items = taken.side, items + taken.items
        sample = keys.ascending(pa.concat_arrays([scanned.sample, *taken.sample]))
        rows = scanned.rows + _PREVIOUS_ROW_COST * (previous.rows if previous else 0)
        scanned = replace(scanned, sample=sample, rows=rows)
    catalogue = keys.union(items)
    refuse_large_catalogue(run.workers, len(catalogue), catalogue.nbytes, scanned.rows)
    return replace(scanned, catalogue=catalogue), model, previous


@dataclass(frozen=True)
class Dating:
    """How to give the lists their `recommended_at`, and what to merge them into."""

    now: int
    keep: int
    previous: SideInput | None
    catalogue: Keys
    listable: Mask


@dataclass(frozen=True)
class UserLists:
    """What every range task needs."""

    users: UserShards
    model: Model
    top: int
    excludes_seen: bool
    dating: Dating | None
    names: tuple[str, str]
    user_type: IdType
    item_ids: pa.Array
    """The catalogue, in the result's own type."""


def write_range(job: UserLists, span: Range, uri: str) -> WrittenPart:
    histories = Histories.of(job.users.read(span).only_active(), job.excludes_seen)
    users = histories.users
    lists = job.model.best(histories, job.top)
    more = job.model.reasons(histories, lists)
    if dating := job.dating:
        dates = np.full(len(lists.scores), dating.now)
        if dating.previous:
            earlier = dating.previous.between(*job.users.bounds(span))
            users, lists, more, dates = _merged(histories, lists, more, earlier, dating, job.model)
        more["recommended_at"] = from_numpy(dates).view(pa.timestamp("us", "UTC"))
    return deliver(uri, lists, job.names, ids.from_keys(users, job.user_type), job.item_ids, more)


def _merged(
    today: Histories,
    lists: TopN,
    reasons: Reasons,
    earlier: RowsByOwner,
    dating: Dating,
    model: Model,
) -> tuple[Keys, TopN, Reasons, Array]:
    """While they merge, an entry's payload is its place among today's and then the earlier ones."""
    users, columns = keys.union([today.users, earlier.owners]), earlier.columns

    def for_all_users(values: Array, owners: Keys) -> Array:
        spread = np.zeros(len(users), values.dtype)
        spread[keys.positions(users, owners)] = values
        return spread

    items = keys.indexes_in(dating.catalogue, [columns["item"]])
    places = np.arange(len(lists.scores) + len(items))
    lengths = for_all_users(earlier.lengths, earlier.owners)
    old = TopN(lengths, items, columns["score"], places[len(lists.scores) :])
    still_listable = dating.listable.take(items)
    dates = columns.get("date", np.full(len(items), dating.now))[still_listable]

    lengths = for_all_users(lists.lengths, today.users)
    new = replace(lists, lengths=lengths, payload=places[: len(lists.scores)])
    seen = Csr(offsets_of(for_all_users(today.seen.lengths, today.users)), today.seen.columns)
    active = for_all_users(np.ones(len(today), bool), today.users)
    rules = (
        partial(model.rules.taken, Histories(seen, seen, users))
        if isinstance(model, Walked)
        else None
    )
    merged, dates = merge_lists(
        old.where(still_listable), dates, new, seen, active, dating.keep, dating.now, rules
    )
    kept = {}
    for name, todays in reasons.items():
        olds = pa.nulls(len(items), todays.type)
        if name in columns:
            given = np.where(columns[f"has_{name}"], np.arange(len(items)), -1)
            olds = keys.take_or_null(ids.from_keys(columns[name], todays.type), given)
        kept[name] = keys.take(pa.concat_arrays([todays, olds]), merged.payload)
    return users, merged, kept, dates
