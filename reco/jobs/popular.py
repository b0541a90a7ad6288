"""The stages of `reco popular`: scan, index the users, count them, and rank each group."""

from dataclasses import asdict
from functools import partial

import numpy as np
import pyarrow as pa

from reco.config.jobs import Popular
from reco.engine.dry_run import print_projection
from reco.engine.partition_plan import working_bytes
from reco.engine.ranges import (
    Range,
    WrittenPart,
    cut_ranges,
    deliver,
    refuse_repeated_names,
    widest_ids,
    write_parts,
)
from reco.engine.runner import Job, Outcome, memberships_used
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.columns import columns_of
from reco.inputs.source import Input, open_input
from reco.inputs.times import parse_time
from reco.kernels.matrices import Csr
from reco.matrix.index import Index, IndexSpec, index_rows
from reco.matrix.popularity import popularity
from reco.matrix.rule_files import Rules
from reco.matrix.scan import Roles, scan
from reco.matrix.shuffle import Shuffle
from reco.models.popular import best_of_groups
from reco.progress import say
from reco.storage import buffers, ids, keys
from reco.types import Array, IdType, Keys, Source
from reco.units import parse_duration

_BYTES_PER_RANKED_ITEM = 48
_MOST_HALF_LIVES_SINCE_NEWEST = 100
"""`recommend` adds scores up as float32, which ends soon after."""


def popular_job(source: Source, settings: Popular) -> Job:
    rules = Rules.open(settings)
    now = None if settings.now is None else parse_time(settings.now, "--now")
    return Job(
        "popular",
        asdict(settings) | rules.recorded,
        partial(open_input, source, columns_of(settings), settings),
        partial(_compute, settings, rules, now),
        also_reads=rules.fingerprints,
        side_inputs=list(rules.files.values()),
    )


def _compute(
    settings: Popular, rules: Rules, now: int | None, run: Run, source: Input
) -> Outcome | None:
    names, decays = ("group", source.names["item"]), bool(settings.half_life)
    refuse_repeated_names(*names)
    scanned = scan(run, source, Roles("item", "user", ("time",) if decays else ()))
    catalogue, item_type = scanned.catalogue, scanned.id_types["item"]
    listable = rules.allowed(catalogue, item_type, names[1]).listable
    labels, groups = _groups(settings, rules, catalogue, item_type, names[1])
    index = index_rows(Shuffle(run, scanned), IndexSpec(by_user=decays))

    groups = groups.where(listable.repeat(groups.lengths))
    sizes = np.bincount(groups.columns, minlength=len(labels))
    top = min(settings.top, len(catalogue))
    ranges = cut_ranges(
        run.plan,
        labels,
        pa.string(),
        sizes,
        np.minimum(sizes, top),
        id_bytes=widest_ids(catalogue, top),
        other_bytes=sizes * _BYTES_PER_RANKED_ITEM,
    )
    counts = index.counts() | {"groups": len(labels), "work": index.statistics.memberships}
    if run.dry:
        print_projection(run, counts, len(ranges), 0, working_bytes(run.plan, catalogue), [])
        return None
    group_ids, item_ids = ids.from_keys(labels, pa.string()), ids.from_keys(catalogue, item_type)
    scores = _scores(run, index, settings, now)
    write = partial(_write_range, scores, groups, top, names, group_ids, item_ids)
    parts = write_parts(run, "rank", write, ranges)
    counts |= rules.counts(item_type, names[1])
    used = memberships_used(counts, source.names)
    return Outcome(names[0], pa.string(), names[1], counts, parts, used)


def _groups(
    settings: Popular, rules: Rules, catalogue: Keys, id_type: IdType, id_column: str
) -> tuple[Keys, Csr]:
    """The groups' ascending keys, and a row for each item with the positions of its own."""
    if not settings.by:
        in_all = Csr(np.arange(len(catalogue) + 1), np.zeros(len(catalogue), np.uint32))
        return ids.to_keys(buffers.from_texts(["all"]), pa.string()), in_all
    codes, names = rules.values(settings.by, "--by", catalogue, id_type, id_column)
    if lacking := np.count_nonzero(codes.lengths == 0):
        say(f"{lacking:,} of the input's ids have no {settings.by!r} in --items, and so no group.")
    labels, places = keys.encode(ids.to_keys(names, pa.string()))
    return labels, Csr(codes.offsets, places.take(codes.columns))


def _scores(run: Run, index: Index, settings: Popular, now: int | None) -> Array:
    seconds, newest = parse_duration(settings.half_life or ""), index.scanned.newest
    if seconds is None or newest is None:
        return popularity(run, index)
    now, half_life = newest if now is None else now, seconds * 1e6
    if (age := (now - newest) / half_life) > _MOST_HALF_LIVES_SINCE_NEWEST:
        raise InputError(
            f"--now {settings.now} is {age:,.0f} half-lives after the newest row, so no row has "
            "any weight left. Leave it out, to count from that row."
        )
    return popularity(run, index, half_life, now)


def _write_range(
    scores: Array,
    groups: Csr,
    top: int,
    names: tuple[str, str],
    group_ids: pa.Array,
    item_ids: pa.Array,
    span: Range,
    uri: str,
) -> WrittenPart:
    lists = best_of_groups(scores, groups, span.rows, top)
    return deliver(uri, lists, names, group_ids[span.rows], item_ids, {})
