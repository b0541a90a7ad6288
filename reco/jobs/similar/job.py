"""The stages of `reco similar`: scan, index, and compare each range of causes with all others."""

from dataclasses import asdict, replace
from functools import partial
from typing import cast

import numpy as np

from reco.config.options import declarations
from reco.config.similar import Similar
from reco.engine.delivery import refuse_repeated_names
from reco.engine.dry_run import print_projection
from reco.engine.partition_plan import working_bytes
from reco.engine.ranges import Range, cut_ranges, widest_ids, write_parts
from reco.engine.reuse import keep_index, kept_index
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.engine.summary import memberships_used
from reco.engine.workspace import digest
from reco.errors import InputError
from reco.inputs.columns import LEFT, RIGHT, columns_of
from reco.inputs.source import Input, open_input
from reco.jobs.similar import learned
from reco.jobs.similar.comparing import Output, Product, compare_range, plan_product
from reco.jobs.similar.rare import is_rare, warn_of_rare
from reco.kernels.matrices import CELL
from reco.kernels.measures import MEASURES
from reco.matrix.filters import plan_filters
from reco.matrix.index import Index, IndexSpec, index_rows
from reco.matrix.rules import allowed_causes, rule_files, rule_fingerprints
from reco.matrix.scan import Roles, Scan, scan
from reco.matrix.shuffle import Shuffle
from reco.matrix.user_matrix import Weighing
from reco.progress import say
from reco.storage import files, ids, keys
from reco.types import IdType, Keys, Source

_SMALLEST_WEIGHT = 1e-50
"""Cosine takes fourth powers of the weights, which must not round to 0."""


def similar_job(source: Source, settings: Similar) -> Job:
    named = rule_files(settings)
    return Job(
        "similar",
        asdict(settings) | {name: files.shown(uri) for name, uri in named.items()},
        partial(open_input, source, columns_of(settings), settings),
        partial(_compute, settings),
        also_reads=rule_fingerprints(settings),
        side_inputs=list(named.values()),
    )


def _compute(settings: Similar, run: Run, source: Input) -> Outcome | None:
    catalogued, sharded = ("user", "item") if settings.of == "users" else ("item", "user")
    id_column = source.names[catalogued]
    names = id_column, f"similar_{id_column}"
    refuse_repeated_names(*names, "common")
    key = _index_key(run, source, settings)
    if kept := cast(tuple[Scan, Index] | None, kept_index(key)):
        say("Using the index of an earlier step, which read the same rows.")
    values = tuple(role for role in ("weight", LEFT, RIGHT) if role in source.names)
    scanned = kept[0] if kept else scan(run, source, Roles(catalogued, sharded, values))
    catalogue, id_type = scanned.catalogue, scanned.id_types[catalogued]
    listed = _listed(settings, catalogue, id_type)
    allowed = allowed_causes(settings, catalogue, id_type, id_column)
    index = kept[1] if kept else _build_index(run, scanned, settings, key)

    working = working_bytes(run.plan, catalogue)
    is_learned = MEASURES[settings.measure].kernel == "learned"
    ranges = plan_cause_ranges(run, scanned, index, listed, settings.top, is_learned=is_learned)
    counts = index.counts(scanned)
    if settings.of == "users":
        counts |= {"users": counts["causes"], "causes": counts["users"]}
    busiest = _describe_busiest(index, settings)
    project = partial(print_projection, run, counts, len(ranges))
    product: Product | learned.LearnedProduct
    derived = {}
    if is_learned:
        ridge = learned.choose_ridge(index, settings)
        if run.dry:
            table_bytes, stored_bytes = learned.projected_bytes(index, settings.top)
            project(table_bytes, working, busiest, stored_bytes)
            return None
        gram = learned.store_gram(run, "overlaps", scanned, index, settings, allowed, working)
        product = learned.LearnedProduct(
            gram, ridge, settings.beta, settings.top, settings.min_score
        )
        derived = {} if settings.ridge else {"ridge": ridge}
    else:
        product = plan_product(run, "compare", index, settings, allowed, working)
        if run.dry:
            project(product.gather.joined_bytes(product.kernel), working, busiest)
            return None
    output = Output(product, ids.from_keys(catalogue, id_type), names, is_rare(index.right_sizes))
    parts, tallies = write_parts(run, "compare", compare_range, output, ranges)
    used = memberships_used(counts, source.names)
    warnings = warn_of_rare(tallies, sum(part.lists for part in parts), settings, id_column)
    return Outcome(id_column, id_type, names[1], counts, parts, used, derived, warnings)


def _index_key(run: Run, source: Input, settings: Similar) -> str:
    """Of all that decides the index, or whether this run's workers can use it."""
    deciding = {
        n: getattr(settings, n) for n, d in declarations(Similar).items() if d.decides == "index"
    }
    return digest(source.fingerprint, deciding, asdict(run.plan), run.workers.budget is None)


def _build_index(run: Run, scanned: Scan, settings: Similar, key: str) -> Index:
    shuffle = Shuffle(run, scanned)
    filters = plan_filters(shuffle, settings.min_members, settings.max_memberships)
    spec = IndexSpec(by_cause=True, filters=filters, weighing=Weighing(_SMALLEST_WEIGHT))
    keep_index(run, key, (scanned, index := index_rows(shuffle, spec)))
    return index


def plan_cause_ranges(
    run: Run, scanned: Scan, index: Index, listed: slice, top: int, *, is_learned: bool = False
) -> list[Range]:
    """Ranges over the `listed` part of the catalogue, for lists of up to `top`."""
    catalogue, id_type = scanned.catalogue, scanned.id_types[scanned.roles.catalogued]
    work, top = index.member_cells[listed] * CELL, min(top, len(catalogue))
    lengths, id_bytes = np.minimum(work, top), widest_ids(catalogue, top)
    if is_learned:  # A task holds all the candidates, however short the lists.
        lengths, work = learned.solving_costs(index, listed, top)
    ranges = cut_ranges(run.plan, catalogue[listed], id_type, work, lengths, id_bytes=id_bytes)
    return [replace(r, begin=listed.start + r.begin, end=listed.start + r.end) for r in ranges]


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
