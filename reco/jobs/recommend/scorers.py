"""The ways for `recommend` to score causes. Each is a record that every range task gets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from reco.engine.node_cache import nearby
from reco.jobs.recommend.factors import refuse_repeats
from reco.kernels.factors import best_products
from reco.kernels.matrices import Csr, Kernel, QueryRows, TopN
from reco.kernels.quota import QuotaKernel, with_quotas
from reco.kernels.ragged import normalized, offsets_of, pairs
from reco.kernels.sum import SummingKernel
from reco.limits import limits
from reco.matrix.gather import Gather
from reco.matrix.padded_users import find_users
from reco.matrix.queries import QueriesInMemory, RowPointers
from reco.matrix.side_inputs import SideInput
from reco.storage import ids, keys
from reco.types import Array, IdType, Keys, Mask

_QUOTA_BYTES_PER_CELL = 600


@dataclass(frozen=True)
class Request:
    """The active users of one range. Both matrices have a row for each, with columns ascending."""

    users: Keys
    scoring: Csr
    """The causes that score, with their weights."""
    seen: Csr
    """The causes that are never recommended."""
    top: int


class Scorer(Protocol):
    def score(self, request: Request) -> tuple[TopN, pa.Array]:
        """The users' lists, and the ids that their payload points to, for `because`."""


def summing_kernel(gather: Gather, top: int, seen: Csr) -> Kernel:
    return SummingKernel(gather.matrix.columns, top, seen, tuning=limits().summing)


@dataclass(frozen=True)
class ByCauses:
    """Add up the lists of the user's causes."""

    gather: Gather
    pointers: RowPointers
    cause_ids: pa.Array

    def score(self, request: Request) -> tuple[TopN, pa.Array]:
        queries = replace(self.pointers.queries(request.scoring), labels=request.scoring.columns)
        kernel = summing_kernel(self.gather, request.top, request.seen)
        return _top_n(self.gather, kernel, queries), self.cause_ids


@dataclass(frozen=True)
class ByUsers:
    """Add up the causes of the user's `neighbours`."""

    gather: Gather
    neighbours: SideInput
    user_type: IdType
    normalize: bool
    quota: int | None

    def score(self, request: Request) -> tuple[TopN, pa.Array]:
        lists, matrix = self.neighbours.of(request.users), self.gather.matrix
        similarities = lists.columns["score"]
        if not len(similarities):
            return ByNothing(self.user_type).score(request)
        neighbours, codes = keys.encode(lists.columns["neighbour"])
        pointers = find_users(neighbours, matrix, nearby(matrix.shards))
        weights = normalized(lists.lengths, similarities) if self.normalize else similarities
        by_id = np.argsort(pairs(lists.lengths, codes))
        rows = Csr(offsets_of(lists.lengths), codes.take(by_id), weights.take(by_id))
        queries = replace(pointers.queries(rows), labels=rows.columns)

        kernel = summing_kernel(self.gather, request.top, request.seen)
        if self.quota:
            queries = with_quotas(queries, self.quota, similarities.take(by_id), request.seen)
            block_cells = self.gather.working_bytes // (8 * _QUOTA_BYTES_PER_CELL)
            kernel = QuotaKernel(kernel, request.seen, block_cells)
        return _top_n(self.gather, kernel, queries), ids.from_keys(neighbours, self.user_type)


def _top_n(gather: Gather, kernel: Kernel, queries: QueryRows) -> TopN:
    return gather.top_n(kernel, QueriesInMemory(queries), slice(0, len(queries)))


@dataclass(frozen=True)
class ByVectors:
    """Multiply the user's vector by each cause's, one chunk of the causes at a time."""

    users: SideInput
    causes: SideInput
    indexes: list[Array]
    """The catalogue indexes of each chunk's causes."""
    listable: Mask
    id_types: dict[str, IdType]
    memory: int

    def score(self, request: Request) -> tuple[TopN, pa.Array]:
        found = self.users.of(request.users)
        refuse_repeats(found.owners, found.lengths, self.id_types["user"], "users.parquet")
        rows, lengths = np.flatnonzero(found.lengths), np.zeros_like(found.lengths)
        vectors, seen = found.columns["vector"].astype(np.float64), request.seen.take(rows)
        best = best_products(vectors, self._blocks(), seen, request.top, self.memory)
        lengths[rows] = best.lengths
        return replace(best, lengths=lengths), pa.nulls(0, self.id_types["item"])

    def _blocks(self) -> Iterator[tuple[Array, Array]]:
        for indexes, chunk in zip(self.indexes, self.causes.parts_between(None, None), strict=True):
            if len(kept := np.flatnonzero(self.listable.take(indexes))):
                vectors = chunk.columns["vector"].take(kept, axis=0)
                yield indexes.take(kept), vectors.astype(np.float64, copy=False)


@dataclass(frozen=True)
class ByNothing:
    """For lists that are all empty."""

    because_type: IdType

    def score(self, request: Request) -> tuple[TopN, pa.Array]:
        return TopN.empty(len(request.users)), pa.nulls(0, self.because_type)
