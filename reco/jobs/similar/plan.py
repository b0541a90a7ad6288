"""A plan for one kind of item lists, to write as a result or to store for a later stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from reco.engine.ranges import Range, WrittenPart, cut_ranges, deliver, widest_ids, write_parts
from reco.engine.stages import Run
from reco.kernels.matrices import CELL, Csr, Kernel, TopN
from reco.kernels.ragged import normalized, offsets_of
from reco.kernels.walk import Cap, first_asked, walk, within_caps
from reco.matrix.gather import Gather
from reco.matrix.index import Index
from reco.matrix.queries import OnlyWanted, Queries
from reco.matrix.stored_lists import StoredLists, store_lists
from reco.matrix.tables import Columns
from reco.storage import ids
from reco.storage.buffers import from_numpy
from reco.storage.manifest import Part
from reco.types import Array, Mask


class Lister(Protocol):
    def top_n(self, items: slice, wanted: Mask | None = None) -> TopN:
        """These items' lists, with the users in common as payload. It runs inside a task.

        `wanted` has a flag for every item. The lists of the others may come out empty.
        """

    def longer(self, top: int) -> "Lister":
        """The same ranking, cut at `top`."""


@dataclass(frozen=True)
class Product:
    """A `Lister`: the kernel's best of each row of a sparse product."""

    right: Gather
    kernel: Kernel
    left: Queries
    kernel_of: Callable[..., Kernel] | None = None
    """Builds the kernel for another length of list, given as `top`."""

    def longer(self, top: int) -> "Product":
        assert self.kernel_of
        return replace(self, kernel=self.kernel_of(top=top))

    def top_n(self, items: slice, wanted: Mask | None = None) -> TopN:
        pa.default_memory_pool().release_unused()  # The scan's buffers would crowd out the matrix.
        left = self.left if wanted is None else OnlyWanted(self.left, wanted)
        return self.right.top_n(self.kernel, left, items)


@dataclass(frozen=True)
class Capped:
    """A `Lister` under `--at-most`. Its `lister` is cut at `first_asked(top)` or at `longest`."""

    lister: Lister
    caps: Sequence[Cap]
    top: int
    longest: int

    def longer(self, top: int) -> "Capped":
        return replace(
            self, lister=self.lister.longer(min(first_asked(top), self.longest)), top=top
        )

    def top_n(self, items: slice, wanted: Mask | None = None) -> TopN:
        listers = cache(self.lister.longer)

        def ranked(rows: Array, asked: int) -> TopN:
            some = slice(items.start + rows[0], items.start + rows[-1] + 1)
            if asked <= first_asked(self.top):
                return self.lister.top_n(some, wanted)
            short = np.zeros(len(self.caps[0].values), bool)
            short[rows + items.start] = True
            return listers(asked).top_n(some, short).take(rows - rows[0])

        def taken(_rows: Array, lists: TopN) -> Mask:
            return within_caps(lists, self.caps, np.ones(len(lists.columns), bool))

        return walk(ranked, taken, items.stop - items.start, self.top, self.longest)


@dataclass(frozen=True)
class ListPlan:
    """Lists that are yet to be computed."""

    prepare: Callable[[], Lister]
    """Runs any stages that must come first. A dry run does not call it."""
    work: Array
    """For each item, the terms of its row."""
    lengths: Array
    """For each item, the most entries that a task holds for it."""
    table_bytes: int
    """Bytes of the right matrix, which the tasks share as one mapped file if it fits."""
    scratch_bytes: int = 0
    """Bytes that `prepare` writes to scratch."""
    derived: dict[str, float] = field(default_factory=dict)
    """Values worked out from the data for settings that were left open."""

    def ranges(self, run: Run, index: Index, listed: slice | None = None) -> list[Range]:
        id_bytes = widest_ids(index.catalogue, int(self.lengths.max(initial=1)))
        return item_ranges(run, index, self.work, self.lengths, listed, id_bytes)

    def write(
        self, run: Run, index: Index, names: tuple[str, str], ranges: list[Range]
    ) -> list[Part]:
        """Compute the lists as the parts of the run's result, with these id columns."""
        item_ids = ids.from_keys(index.catalogue, index.item_type)
        write = partial(_write_range, self.prepare(), names, item_ids)
        return write_parts(run, "compare", write, ranges)

    def store(self, run: Run, index: Index) -> StoredLists:
        """Compute the lists into scratch for a later stage, with their "totals" beside them."""
        lists_of = partial(_rows, self.prepare())
        return store_lists(run, "compare", lists_of, self.ranges(run, index), index.catalogue)


def product_plan(
    right: Gather, kernel_of: Callable[..., Kernel], left: Queries, top: int
) -> ListPlan:
    top, work = min(top, right.columns), left.cells * CELL
    product = Product(right, kernel_of(top=top), left, kernel_of)
    return ListPlan(
        lambda: product, work, np.minimum(work, top), right.joined_bytes(product.kernel)
    )


def item_ranges(
    run: Run,
    index: Index,
    work: Array,
    lengths: Array,
    listed: slice | None = None,
    id_bytes: int = 0,
) -> list[Range]:
    """`cut_ranges` over the catalogue, or its `listed` part. The arrays cover all of it."""
    listed = listed or slice(0, len(index.catalogue))
    owners = index.catalogue[listed], index.item_type
    ranges = cut_ranges(run.plan, *owners, work[listed], lengths[listed], id_bytes=id_bytes)
    return [replace(r, begin=listed.start + r.begin, end=listed.start + r.end) for r in ranges]


def as_rows(lists: TopN, normalize: bool) -> Csr:
    scores = normalized(lists.lengths, lists.scores) if normalize else lists.scores
    return Csr(offsets_of(lists.lengths), lists.columns, scores)


def _rows(lister: Lister, items: slice) -> tuple[Csr, Columns]:
    lists = lister.top_n(items)
    totals = np.bincount(lists.row_of_each(), lists.scores, len(lists.lengths))
    return as_rows(lists, normalize=False), {"totals": totals.astype(np.float64)}


def _write_range(
    lister: Lister, names: tuple[str, str], item_ids: pa.Array, span: Range, uri: str
) -> WrittenPart:
    lists = lister.top_n(span.rows)
    common = from_numpy(lists.payload.astype(np.int64, copy=False))
    return deliver(uri, lists, names, item_ids[span.rows], item_ids, {"common": common})
