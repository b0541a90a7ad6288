"""What `recommend` scores by: taking in lists or vectors, and making them ready for the tasks."""

from dataclasses import dataclass, replace

import numpy as np

from reco.config.recommend import Recommend
from reco.engine.partition_plan import working_bytes
from reco.engine.ranges import widest_ids
from reco.engine.stages import Run
from reco.jobs.recommend.earlier_results import EarlierResult
from reco.jobs.recommend.factors import Factors, refuse_repeats
from reco.jobs.recommend.lists import pad_lists
from reco.jobs.recommend.scorers import (
    ByCauses,
    ByNothing,
    ByUsers,
    ByVectors,
    Scorer,
    summing_kernel,
)
from reco.kernels.matrices import Csr
from reco.matrix.gather import Gather
from reco.matrix.index import Index
from reco.matrix.padded_users import First, pad_users
from reco.matrix.scan import Scan
from reco.matrix.side_inputs import SideInput, take_in
from reco.matrix.user_ranges import CostModel
from reco.progress import say, warn
from reco.storage import ids, keys
from reco.types import Array, IdType, Keys, Mask

_BYTES_PER_NEIGHBOUR = 160
_BYTES_PER_FACTOR = 64


@dataclass(frozen=True)
class Model:
    """`--lists` or `--factors` in scratch, with the job's own id types."""

    lists_of: str | None
    """"causes" or "users", or None for vectors."""
    rows: SideInput | None
    """The lists, or the users' vectors. None if there are none."""
    causes: list[Keys]
    """Every cause that it names."""
    cause_vectors: SideInput | None = None
    width: int = 0


@dataclass(frozen=True)
class Prepared:
    scorer: Scorer
    cost: CostModel
    table_bytes: int = 0
    """What range tasks map between them, if it fits."""


def take_in_model(run: Run, given: EarlierResult | Factors, id_types: dict[str, IdType]) -> Model:
    if isinstance(given, Factors):
        users = take_in(run, "factors", given.pieces("user"), id_types).side
        vectors = take_in(run, "vectors", given.pieces("item"), id_types).side
        return Model(None, users, _owners(vectors), vectors, given.width)
    lists = take_in(run, "lists", given.pieces(given.lists_of), id_types)
    owners = _owners(lists.side) if given.lists_of == "causes" else []
    return Model(given.lists_of, lists.side, lists.causes + owners)


def _owners(side: SideInput | None) -> list[Keys]:
    return [owners for owners, _ in side.lengths()] if side else []


def prepare(
    run: Run,
    model: Model,
    settings: Recommend,
    scanned: Scan,
    index: Index,
    listable: Mask,
    top: int,
) -> Prepared:
    """`scanned` has the model's causes in its catalogue."""
    catalogue, id_types = scanned.catalogue, scanned.id_types
    because = "user" if model.lists_of == "users" else "item"
    because_bytes = widest_ids(scanned.sample if because == "user" else catalogue, 1)
    cost = CostModel(top, widest_ids(catalogue, top) + because_bytes)
    if model.rows is None:
        return Prepared(ByNothing(id_types[because]), cost)
    if model.cause_vectors:
        indexes = _indexes_of_vectors(model.cause_vectors, catalogue, id_types["item"])
        memory = run.plan.range_memory // 4
        vectors = ByVectors(model.rows, model.cause_vectors, indexes, listable, id_types, memory)
        terms, per_user = model.cause_vectors.rows, _BYTES_PER_FACTOR * model.width
        return Prepared(vectors, replace(cost, terms=terms, memory=per_user, always_full=True))

    scorer: Scorer
    if model.lists_of == "causes":
        matrix, pointers, has_list = pad_lists(
            run, model.rows, catalogue, listable, settings.normalize
        )
        _note_unlisted(index.sizes, has_list)
        gather = Gather.plan(run, "recommend", matrix, working_bytes(run.plan, catalogue))
        scorer = ByCauses(gather, pointers, ids.from_keys(catalogue, id_types["item"]))
        cost = replace(cost, cells_by_cause=pointers.cell_count)
    else:
        first: First = "newest" if settings.time_column else "popular"
        matrix = pad_users(run, index, listable, first if settings.quota else None)
        gather = Gather.plan(run, "recommend", matrix, working_bytes(run.plan, catalogue))
        scorer = ByUsers(gather, model.rows, id_types["user"], settings.normalize, settings.quota)
        neighbours = model.rows.longest
        terms = neighbours * int(index.sizes.sum()) // max(index.statistics.users, 1)
        per_user = neighbours * (_BYTES_PER_NEIGHBOUR + 4 * because_bytes)
        cost = replace(cost, terms=terms, memory=per_user)
    return Prepared(scorer, cost, gather.joined_bytes(summing_kernel(gather, top, Csr.empty(0))))


def _indexes_of_vectors(vectors: SideInput, catalogue: Keys, id_type: IdType) -> list[Array]:
    owners, counts = zip(*vectors.lengths(), strict=True)
    indexes = keys.indexes_in(catalogue, owners)
    repeats = np.bincount(indexes, np.concatenate(counts)).astype(np.int64)
    refuse_repeats(catalogue, repeats, id_type, "causes.parquet")
    return np.split(indexes, np.cumsum(list(map(len, owners)))[:-1])


def _note_unlisted(sizes: Array, has_list: Mask) -> None:
    """Ids that are spelled another way in the lists, such as 7 for 007, would show nowhere else."""
    causes, listed = np.count_nonzero(sizes), np.count_nonzero(has_list[sizes > 0])
    if not listed:
        warn("None of the input's causes has a list in --lists. Is --item-column right?")
    elif listed < causes:
        say(f"No list in --lists for {causes - listed:,} of the input's {causes:,} causes.")
