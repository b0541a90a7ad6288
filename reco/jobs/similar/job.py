"""The stages of `reco similar`: scan, index, and compare each range of items with all others."""

from dataclasses import asdict, replace
from functools import partial
from typing import cast

from reco.config.options import declarations
from reco.config.similar import Similar
from reco.engine.dry_run import print_projection
from reco.engine.partition_plan import working_bytes
from reco.engine.ranges import refuse_repeated_names
from reco.engine.reuse import keep_index, kept_index
from reco.engine.runner import Job, Outcome, memberships_used
from reco.engine.stages import Run
from reco.engine.workspace import digest
from reco.errors import InputError
from reco.inputs.columns import LEFT, RIGHT, columns_of
from reco.inputs.source import Input, open_input
from reco.jobs.similar.in_order import plan_in_order
from reco.jobs.similar.learned import plan_learned
from reco.jobs.similar.overlaps import plan_overlaps
from reco.jobs.similar.plan import Capped, ListPlan
from reco.kernels.allowed import Allowed
from reco.kernels.learned.gram import candidate_count
from reco.kernels.measures import MEASURES
from reco.kernels.walk import Cap, first_asked
from reco.matrix.index import Index, IndexSpec, index_rows, plan_filters
from reco.matrix.item_words import open_terms
from reco.matrix.rule_files import Rules
from reco.matrix.scan import Roles, Scan, scan
from reco.matrix.shuffle import Shuffle
from reco.matrix.user_matrix import Weighing
from reco.models.ruled import caps_of
from reco.progress import say
from reco.storage import ids, keys
from reco.types import IdType, Keys, Source

_SMALLEST_WEIGHT = 1e-50
"""Cosine takes fourth powers of the weights, which must not round to 0."""
_PLANS = {"learned": plan_learned, "steps": plan_in_order}


def similar_job(source: Source, settings: Similar) -> Job:
    rules = Rules.open(settings)
    return Job(
        "similar",
        asdict(settings) | rules.recorded,
        partial(open_rows, source, settings),
        partial(_compute, settings, rules),
        also_reads=rules.fingerprints,
        side_inputs=list(rules.files.values()),
    )


def open_rows(source: Source, settings: Similar) -> Input:
    if settings.features:
        return open_terms(source, settings)
    return open_input(source, columns_of(settings), settings)


def plan_lists(run: Run, index: Index, settings: Similar, allowed: Allowed) -> ListPlan:
    """The lists of one measure over an index by item. Give each plan its own `Run.within`."""
    plan = _PLANS.get(MEASURES[settings.measure].kernel, plan_overlaps)
    return plan(run, index, settings, allowed)


def _plan_capped(
    caps: list[Cap], run: Run, index: Index, settings: Similar, allowed: Allowed
) -> ListPlan:
    """The uncut ranking of `learned` is that of its candidates, since more would change it."""
    is_learned = MEASURES[settings.measure].kernel == "learned"
    longest = candidate_count(settings.top) if is_learned else len(index.sizes)
    longer = replace(settings, top=min(first_asked(settings.top), longest))
    plan = plan_lists(run, index, longer, allowed)
    return replace(plan, prepare=lambda: Capped(plan.prepare(), caps, settings.top, longest))


def _compute(settings: Similar, rules: Rules, run: Run, source: Input) -> Outcome | None:
    catalogued, sharded = ("user", "item") if settings.of == "users" else ("item", "user")
    id_column = source.names[catalogued]
    names = id_column, f"similar_{id_column}"
    refuse_repeated_names(*names, "common")
    key = _index_key(run, source, settings)
    if kept := cast(Index | None, kept_index(key)):
        say("Using the index of an earlier step, which read the same rows.")
    roles = ("weight", LEFT, RIGHT, *["time"] * _needs_order(settings))
    values = tuple(role for role in roles if role in source.names)
    scanned = kept.scanned if kept else scan(run, source, Roles(catalogued, sharded, values))
    catalogue, id_type = scanned.catalogue, scanned.id_types[catalogued]
    listed = _listed(settings, catalogue, id_type)
    allowed = rules.allowed(catalogue, id_type, id_column)
    index = kept or build_index(run, scanned, settings)
    if not kept:
        keep_index(run, key, index)

    caps = caps_of(rules, catalogue, id_type, id_column)
    plan = (partial(_plan_capped, caps) if caps else plan_lists)(run, index, settings, allowed)
    ranges, counts = plan.ranges(run, index, listed), index.counts()
    if settings.of == "users":
        counts |= {"users": counts["causes"], "causes": counts["users"]}
    if run.dry:
        memory = plan.table_bytes, working_bytes(run.plan, catalogue)
        busiest = _describe_busiest(index, settings)
        print_projection(run, counts, len(ranges), *memory, busiest, plan.scratch_bytes)
        return None
    counts |= rules.counts(id_type, id_column)
    parts, used = plan.write(run, index, names, ranges), memberships_used(counts, source.names)
    return Outcome(id_column, id_type, names[1], counts, parts, used, plan.derived)


def _index_key(run: Run, source: Input, settings: Similar) -> str:
    """Of all that decides the index, or whether this run's workers can use it."""
    deciding = {
        n: getattr(settings, n) for n, d in declarations(Similar).items() if d.decides == "index"
    }
    deciding["order"] = _needs_order(settings)
    return digest(source.fingerprint, deciding, asdict(run.plan), run.workers.budget is None)


def _needs_order(settings: Similar) -> bool:
    return MEASURES[settings.measure].kernel == "steps"


def build_index(run: Run, scanned: Scan, settings: Similar, items: int | None = None) -> Index:
    """For `content`, terms are rare among so many `items`: by default those of the scan."""
    shuffle, in_order = Shuffle(run, scanned), _needs_order(settings)
    rare_among = (items or len(scanned.catalogue)) if settings.features else None
    filters = plan_filters(shuffle, settings.min_members, settings.max_memberships, rare_among)
    weighing = Weighing(_SMALLEST_WEIGHT, keeps_rows=in_order, rare_among=rare_among)
    return index_rows(shuffle, IndexSpec(in_order, not in_order, filters, weighing))


def _listed(settings: Similar, catalogue: Keys, id_type: IdType) -> slice:
    """The part of the catalogue whose ids get a list."""
    first, last = (
        None if text is None else ids.parse_key(text, id_type)
        for text in (settings.begin_at, settings.end_at)
    )
    if first is not None and last is not None and first > last:  # type: ignore[operator]
        order = "" if ids.is_numeric(id_type) else " These ids are text, and sort as text."
        raise InputError(
            f"--begin-at {settings.begin_at} comes after --end-at {settings.end_at}.{order}"
        )
    begin = 0 if first is None else keys.count_below(catalogue, first, or_equal=False)
    end = len(catalogue) if last is None else keys.count_below(catalogue, last, or_equal=True)
    return slice(begin, end)


def _describe_busiest(index: Index, settings: Similar) -> list[str]:
    who = "these causes" if settings.of == "users" else "these users (see --max-memberships)"
    lines = [
        f"  {name!r}: {memberships:,} memberships, {work / index.statistics.work:.1%} of the work"
        for work, memberships, name in index.statistics.busiest
    ]
    return [f"Most work comes from {who}:", *lines] if lines else []
