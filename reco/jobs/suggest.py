"""`reco suggest`: a node is a user, its targets are its causes, and it adds up their edges."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from reco.config.suggest import Suggest
from reco.engine.checkpoints import Checkpoint
from reco.engine.delivery import deliver
from reco.engine.dry_run import print_projection
from reco.engine.partition_plan import working_bytes
from reco.engine.ranges import RangeTask, widest_ids, write_parts
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.inputs.batches import Batch
from reco.inputs.columns import Found, columns_of
from reco.inputs.rows import other_role, reversed_edges
from reco.inputs.source import Input, Piece, open_input
from reco.kernels.matrices import Csr
from reco.kernels.sum import SummingKernel
from reco.limits import limits
from reco.matrix.gather import Gather
from reco.matrix.index import IndexSpec, index_rows
from reco.matrix.padded_users import find_users, pad_users
from reco.matrix.queries import QueriesInMemory, RowPointers
from reco.matrix.scan import Roles, scan
from reco.matrix.shuffle import Shuffle
from reco.matrix.user_ranges import CostModel, UserShards, plan_user_ranges
from reco.progress import say
from reco.storage import ids, keys
from reco.storage.buffers import from_numpy, to_numpy
from reco.types import IdType, Keys, Source

_COLUMNS = ("node_id", "suggested_id")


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
    arrays = reversed_edges(batch.arrays)
    if "weight" in arrays:  # A loop is its own reverse, and must weigh only once.
        id_type = ids.common_type([arrays["user"].type, arrays["item"].type])
        differ = pc.not_equal(*(ids.to_keys(arrays[end], id_type) for end in ("user", "item")))
        arrays["weight"] = from_numpy(to_numpy(arrays["weight"]) * to_numpy(differ))
    return Batch(arrays, 0, {other_role(role): fault for role, fault in batch.faults.items()})


@dataclass(frozen=True)
class Suggesting:
    """What every range task needs."""

    nodes: UserShards
    targets: Keys
    """The catalogue: every node that an edge points to."""
    pointers: RowPointers
    """To each target's own edges."""
    gather: Gather
    kernel: SummingKernel
    """Lacks only what each range excludes."""
    id_type: IdType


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
        pieces: list[Piece] = [BothWays(piece.spans) for piece in source.pieces]
        source = replace(source, pieces=pieces, estimated_rows=2 * source.estimated_rows)
    values = ("weight",) * bool(settings.weight_column or settings.event_weights)
    scanned = scan(run, source, Roles("item", "user", values))
    id_type = ids.common_type(scanned.id_types.values())
    scanned = scanned.retyped(dict.fromkeys(scanned.id_types, id_type))
    index, targets = index_rows(Shuffle(run, scanned), IndexSpec(by_user=True)), scanned.catalogue
    edges = pad_users(run, index, np.ones(len(targets), bool))
    pointers = find_users(targets, edges, [shard.uri for shard in edges.shards])

    top = min(settings.top, len(targets))
    model = CostModel(top, widest_ids(targets, top), pointers.cell_count)
    planned = plan_user_ranges(run, index, id_type, model)
    counts = index.counts(scanned) | {"work": planned.work}
    if settings.undirected:  # An edge given both ways is one repeat, not two.
        counts["rows_read"] -= scanned.rows // 2
        counts["rows_merged"] //= 2
    gather = Gather.plan(run, "suggest", edges, working_bytes(run.plan, targets))
    kernel = SummingKernel(len(targets), top, Csr.empty(0), settings.cutoff, limits().summing)
    if run.dry:
        memory = gather.joined_bytes(kernel), gather.working_bytes
        print_projection(run, counts, len(planned.ranges), *memory, planned.describe_busiest())
        return None
    nodes = UserShards(index.shards, index.splitters)
    shared = Suggesting(nodes, targets, pointers, gather, kernel, id_type)
    parts, _ = write_parts(run, "suggest", suggest_range, shared, planned.ranges)
    used = "Used {memberships:,} edges from {users:,} nodes to {causes:,}.".format_map(counts)
    return Outcome(_COLUMNS[0], id_type, _COLUMNS[1], counts, parts, used)


def suggest_range(task: RangeTask[Suggesting]) -> Checkpoint:
    shared = task.shared.load()
    nodes = shared.nodes.read(task.span)
    edges = nodes.memberships
    # A node that nothing points to is no target, and excludes a blank in place of itself.
    themselves = keys.positions(shared.targets, nodes.users)
    themselves[themselves < 0] = len(shared.targets)
    known = Csr(
        edges.offsets + np.arange(len(edges.offsets)),
        np.insert(edges.columns, edges.offsets[:-1], themselves),
    )
    queries = QueriesInMemory(shared.pointers.queries(edges))
    kernel = replace(shared.kernel, excluded=known)
    lists = shared.gather.top_n(kernel, queries, slice(0, len(edges)))
    node_ids, target_ids = (ids.from_keys(k, shared.id_type) for k in (nodes.users, shared.targets))
    return deliver(task.uri, lists, _COLUMNS, node_ids, target_ids, {})
