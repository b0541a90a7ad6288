"""Stored lists: a list for each item, as the right matrix of any later product.

Every stage that makes lists for a later one calls `store_lists`. The lists of a finished result
folder become the same value through `saved_lists.py`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from reco.engine.partition_plan import working_bytes
from reco.engine.ranges import Range, map_ranges
from reco.engine.stages import Run
from reco.inputs.columns import LEFT
from reco.kernels.matrices import Csr, Kernel, TopN, cells_for, pad_rows
from reco.kernels.ragged import offsets_of
from reco.matrix.gather import Gather, InMemory, PaddedShard, ShardedMatrix
from reco.matrix.index import Index
from reco.matrix.queries import RowPointers
from reco.matrix.tables import Columns
from reco.matrix.user_matrix import UserMatrix
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed
from reco.types import Array, Keys, Mask

First = Literal["newest", "popular"]

_SECONDS_PER_ROW = 2e-8


@dataclass(frozen=True)
class StoredLists:
    """Row i of `pointers` finds list i in `matrix`. All its users must have one kind of kernel."""

    matrix: Gather | InMemory
    pointers: RowPointers

    def combine(self, kernel: Kernel, rows: Csr, labels: Array | None = None) -> TopN:
        """For each of `rows`, the kernel's best from the lists that its columns name.

        A list weighs its entry's value. `labels` has one integer for each entry, for the payload.
        """
        return self.matrix.top_n_of(kernel, replace(self.pointers.queries(rows), labels=labels))

    def every(self, step: int, first: int) -> "StoredLists":
        """One kind of list, where each item has stored `step` kinds in turn."""
        pointers = self.pointers.first_cell[first::step], self.pointers.cell_count[first::step]
        return replace(self, pointers=RowPointers(*map(np.ascontiguousarray, pointers)))

    def beside(self, name: str) -> Array:
        """One of the other arrays that `store_lists` kept, with a row for each item."""
        assert isinstance(self.matrix, Gather)
        return np.concatenate(
            [ArrayFile(file.uri).read(name) for file in self.matrix.matrix.shards]
        )

    @classmethod
    def in_memory(cls, lists: Csr, items: int, kernel: Kernel) -> "StoredLists":
        cells = cells_for(lists.lengths)
        matrix = InMemory(kernel.prepare(pad_rows(lists, items)), items)
        return cls(matrix, RowPointers(offsets_of(cells)[:-1], cells))


def store_lists(
    run: Run,
    stage: str,
    lists_of: Callable[[slice], tuple[Csr, Columns]],
    ranges: Sequence[Range],
    catalogue: Keys,
) -> StoredLists:
    """Run `lists_of` on each range of items, and keep what it gives in scratch, in that order.

    It gives the lists, with indexes into `catalogue` as columns and scores as values, and any other
    arrays to keep in the same file. Those are in `matrix.shards`, which has one for each range.
    """
    shards = map_ranges(run, stage, partial(_store_range, lists_of, len(catalogue)), ranges)
    matrix = ShardedMatrix.of(shards, len(catalogue))
    cells = [ArrayFile(file.uri).read("cell_count") for file in matrix.shards]
    firsts = [start + offsets_of(c)[:-1] for start, c in zip(matrix.starts, cells, strict=False)]
    return StoredLists(
        Gather.plan(run, f"{stage}-lists", matrix, working_bytes(run.plan, catalogue)),
        RowPointers(np.concatenate(firsts), np.concatenate(cells, dtype=np.int32)),
    )


def _store_range(
    lists_of: Callable[[slice], tuple[Csr, Columns]], items: int, span: Range, uri: str
) -> PaddedShard:
    lists, more = lists_of(span.rows)
    cells = narrowed(cells_for(lists.lengths))
    return PaddedShard.write(uri, pad_rows(lists, items), more | {"cell_count": cells})


def store_histories(run: Run, index: Index, listable: Mask, first: First | None = None) -> Gather:
    """Each user's `listable` left items as a right matrix: in id order, or some kind `first`.

    The driver never holds all the users, so tasks look their rows up with `find_users`.
    """
    store = partial(_store_shard, index.sizes, listable, first)
    seconds = index.statistics.memberships * _SECONDS_PER_ROW
    matrix = ShardedMatrix.of(run.map("pad", store, index.shards, seconds=seconds), len(listable))
    return Gather.plan(run, "histories", matrix, working_bytes(run.plan, index.catalogue))


def _store_shard(
    sizes: Array, listable: Mask, first: First | None, shard: files.Stored, uri: str
) -> PaddedShard:
    matrix = UserMatrix.read(shard.uri)
    kept = listable.take(matrix.memberships.columns) & matrix.attributes.get(LEFT, True)
    if not kept.all():
        matrix = matrix.where(kept)
    rows = replace(matrix.memberships, values=matrix.attributes.get("weight"))
    if first:
        merit = matrix.attributes["time"] if first == "newest" else sizes.take(rows.columns)
        rows = rows.with_entries(rows.offsets, np.lexsort((-merit, rows.row_of_each())))
    owners = {"users": matrix.users, "lengths": narrowed(rows.lengths)}
    return PaddedShard.write(uri, pad_rows(rows, len(listable)), owners)


def find_users(wanted: Keys, histories: Gather, uris: Sequence[str]) -> StoredLists:
    """The rows of the ascending `wanted` in stored histories, whose shards are read at `uris`."""

    def shards() -> Iterator[tuple[int, Keys, Array]]:
        starts = histories.matrix.starts.tolist()
        for start, file in zip(starts, map(ArrayFile, uris), strict=False):
            yield start, file.read_keys("users"), file.read("lengths").astype(np.int64)

    return StoredLists(histories, RowPointers.find(wanted, shards()))
