"""`reco suggest`: a node is a user, its targets are its items, and it adds up their edges."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from reco.config.jobs import Suggest
from reco.engine.dry_run import print_projection
from reco.engine.ranges import Range, WrittenPart, deliver, write_parts
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.inputs.batches import Batch
from reco.inputs.columns import Found, columns_of
from reco.inputs.source import Input, open_input
from reco.kernels.matrices import Csr
from reco.kernels.sum import SummingKernel
from reco.limits import limits
from reco.matrix.index import IndexSpec, index_rows
from reco.matrix.rewritten import rewritten
from reco.matrix.scan import Roles, scan
from reco.matrix.shuffle import Shuffle
from reco.matrix.stored_lists import StoredLists, find_users, store_histories
from reco.matrix.user_ranges import Cost, UserShards, plan_user_ranges
from reco.progress import say
from reco.storage import ids, keys
from reco.types import IdType, Keys, Source

_COLUMNS = ("node_id", "suggested_id")


def suggest_job(source: Source, settings: Suggest) -> Job:
    opener = partial(open_input, source, columns_of(settings), settings)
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
        source = replace(rewritten(source, _both_ways), estimated_rows=2 * source.estimated_rows)
    values = ("weight",) * bool(settings.weight_column or settings.event_weights)
    scanned = scan(run, source, Roles("item", "user", values))
    id_type = ids.common_type(scanned.id_types.values())
    scanned = scanned.retyped(dict.fromkeys(scanned.id_types, id_type))
    index, targets = index_rows(Shuffle(run, scanned), IndexSpec(by_user=True)), scanned.catalogue
    stored = store_histories(run, index, np.ones(len(targets), bool))
    edges = find_users(targets, stored, [shard.uri for shard in stored.matrix.shards])

    top = min(settings.top, len(targets))
    planned = plan_user_ranges(run, index, Cost(edges.pointers.cell_count), top)
    counts = index.counts() | {"work": planned.work}
    if settings.undirected:  # An edge given both ways is one repeat, not two.
        counts["rows_read"] -= scanned.rows // 2
        counts["rows_merged"] //= 2
    kernel = SummingKernel(len(targets), top, Csr.empty(0), settings.cutoff, limits().summing)
    if run.dry:
        memory = stored.joined_bytes(kernel), stored.working_bytes
        print_projection(run, counts, len(planned.ranges), *memory, planned.describe_busiest())
        return None
    nodes = UserShards(index.shards, index.splitters)
    write = partial(_write_range, nodes, targets, edges, kernel, id_type)
    parts = write_parts(run, "suggest", write, planned.ranges)
    used = "Used {memberships:,} edges from {users:,} nodes to {causes:,}.".format_map(counts)
    return Outcome(_COLUMNS[0], id_type, _COLUMNS[1], counts, parts, used)


def _both_ways(_piece: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        yield batch
        if batch.rows:
            yield batch.mirrored()


def _write_range(
    shards: UserShards,
    targets: Keys,
    their_edges: StoredLists,
    kernel: SummingKernel,
    id_type: IdType,
    span: Range,
    uri: str,
) -> WrittenPart:
    nodes = shards.read(span)
    edges = nodes.memberships
    # A node that nothing points to is no target, and excludes a blank in place of itself.
    themselves = keys.positions(targets, nodes.users)
    themselves[themselves < 0] = len(targets)
    known = Csr(
        edges.offsets + np.arange(len(edges.offsets)),
        np.insert(edges.columns, edges.offsets[:-1], themselves),
    )
    lists = their_edges.combine(replace(kernel, excluded=known), edges)
    node_ids, target_ids = (ids.from_keys(each, id_type) for each in (nodes.users, targets))
    return deliver(uri, lists, _COLUMNS, node_ids, target_ids, {})
