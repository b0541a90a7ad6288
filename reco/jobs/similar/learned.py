"""`--measure learned`: two products, each fed by the gather. docs/learned.md has the definition.

The first multiplies items' users by those users' items, as rp3beta does, and stores each
item's strongest overlaps. The second reads the stored rows of an item's candidates, and solves.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reco.config.similar import Similar
from reco.engine.node_cache import nearby
from reco.engine.partition_plan import working_bytes
from reco.engine.stages import Run
from reco.jobs.similar.plan import ListPlan, Product, item_ranges
from reco.kernels.allowed import Allowed
from reco.kernels.learned.gram import (
    USER_EXPONENT,
    KeptRows,
    Margins,
    candidate_count,
    first_overlaps,
    kept_per_row,
    size_discounts,
)
from reco.kernels.learned.regression import LearnedKernel, default_ridge
from reco.kernels.matrices import CELL, Csr, TopN, blank_cell, cells_for
from reco.kernels.ragged import offsets_of
from reco.kernels.sum import MeasureKernel, Numbering
from reco.limits import limits
from reco.matrix.gather import Gather
from reco.matrix.index import Index
from reco.matrix.item_queries import ItemQueries, sum_user_weights
from reco.matrix.stored_lists import StoredLists, store_lists
from reco.matrix.tables import Columns
from reco.progress import say
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed
from reco.types import Array, Mask

_CANDIDATE_ARRAYS = ("candidates", "overlaps", "common")
_BYTES_PER_CANDIDATE = 12


@dataclass(frozen=True)
class StoredGram:
    """The kept rows of G and each item's candidates. It serves any ridge, beta and min_score."""

    kept: StoredLists
    shards: tuple[files.Stored, ...]
    margins: Margins
    first_items: Array
    """Of each shard, and the number of items at the end."""

    def candidates(self, items: slice, wanted: Mask | None) -> TopN:
        """As `LearnedKernel` takes them, with the users in common as payload."""
        blocks, firsts = [], self.first_items
        for number in np.flatnonzero((firsts[:-1] < items.stop) & (firsts[1:] > items.start)):
            file = ArrayFile(*nearby([self.shards[number]]))
            first, end = firsts[number : number + 2]
            begin, stop = max(items.start, first) - first, min(items.stop, end) - first
            offsets = file.read("candidate_offsets", begin, stop + 1).astype(np.int64)
            arrays = (file.read(name, offsets[0], offsets[-1]) for name in _CANDIDATE_ARRAYS)
            blocks.append(TopN(np.diff(offsets), *arrays))
        found = TopN.concatenate(blocks)
        return found if wanted is None else found.where(wanted[items].repeat(found.lengths))


@dataclass(frozen=True)
class LearnedProduct:
    """A `Lister`. `replace` gives one with other settings over the same G."""

    gram: StoredGram
    ridge: float
    beta: float
    top: int
    min_score: float | None

    def longer(self, top: int) -> "LearnedProduct":
        return replace(self, top=top)

    def top_n(self, items: slice, wanted: Mask | None = None) -> TopN:
        gram, found = self.gram, self.gram.candidates(items, wanted)
        kernel = LearnedKernel(
            gram.margins, found, items.start, self.ridge, self.beta, self.top, self.min_score
        )
        return gram.kept.combine(kernel, Csr(offsets_of(found.lengths), found.columns))


def plan_learned(run: Run, index: Index, settings: Similar, allowed: Allowed) -> ListPlan:
    top, items, ridge = settings.top, len(index.sizes), settings.ridge
    if ridge is None:
        ridge = default_ridge(index.sizes)
        say(f"Using --ridge {ridge:g}, worked out from the data.")

    def prepare() -> LearnedProduct:
        gram = store_gram(run, index, settings, allowed)
        return LearnedProduct(gram, ridge, settings.discount, top, settings.min_score)

    neighbours = np.minimum(index.user_cells * CELL, items)
    # A task holds all the candidates, however short the lists.
    candidates, kept = np.minimum(neighbours, candidate_count(top)), _kept(index, top)
    cell_bytes = blank_cell(items).nbytes
    kept_bytes = int(cells_for(np.minimum(neighbours, kept)).sum()) * (cell_bytes + CELL * 4)
    return ListPlan(
        prepare,
        work=candidates * (kept + candidates + candidates * candidates // 500),
        lengths=candidates,
        table_bytes=max(sum(index.padded.cells) * cell_bytes, kept_bytes),
        scratch_bytes=kept_bytes + int(candidates.sum()) * _BYTES_PER_CANDIDATE,
        derived={} if settings.ridge else {"ridge": ridge},
    )


def store_gram(run: Run, index: Index, settings: Similar, allowed: Allowed) -> StoredGram:
    """Run the stages that measure G. Of the settings, only `top` and `min_common` matter."""
    sizes, kept = index.sizes, _kept(index, settings.top)
    users = ItemQueries.of(index, USER_EXPONENT)
    diagonal = sum_user_weights(run, "diagonal", users, 1)
    row_sums = sum_user_weights(run, "row-sums", users, -1)  # d overlaps of d^−0.5 each.
    own, theirs = np.ones(len(sizes)), size_discounts(sizes)

    def kernel(top: int, min_common: int, allowed: Allowed) -> MeasureKernel:
        return MeasureKernel.build(
            is_cosine=False,
            numbering=Numbering.build(sizes),
            own=own,
            theirs=theirs,
            shrink=0,
            top=top,
            min_common=min_common,
            min_score=None,
            allowed=allowed,
            tuning=limits().summing,
        )

    gather = Gather.plan(run, "overlaps", index.padded, working_bytes(run.plan, index.catalogue))
    strongest = kernel(kept + 1, 1, Allowed(np.ones(len(sizes), bool)))
    eligible = kernel(candidate_count(settings.top), settings.min_common, allowed)
    work = index.user_cells * CELL
    ranges = item_ranges(run, index, work, np.minimum(work, kept + 1))
    measure = partial(_measure_overlaps, gather, users, strongest, eligible)
    stored = store_lists(run, "overlaps", measure, ranges, index.catalogue)
    files.remove(gather.folder)

    assert isinstance(stored.matrix, Gather)
    shards = stored.matrix.matrix.shards
    ceilings, twins = map(stored.beside, ("ceilings", "twins"))
    margins = Margins.of(sizes, diagonal, row_sums, ceilings, twins.astype(np.int32))
    return StoredGram(stored, shards, margins, np.array([*(r.begin for r in ranges), len(sizes)]))


def _measure_overlaps(
    gather: Gather,
    users: ItemQueries,
    any_item: MeasureKernel,
    ruled: MeasureKernel,
    items: slice,
) -> tuple[Csr, Columns]:
    """`any_item` finds one more than a row keeps, whatever the rules. `ruled` finds candidates."""
    strongest, discounts = Product(gather, any_item, users).top_n(items), any_item.theirs
    rows = KeptRows.cut(strongest, np.r_[items], any_item.top - 1, users.entries, discounts)

    passes = ruled.allowed.pairs(strongest.row_of_each() + items.start, strongest.columns)
    eligible = strongest.where(passes & (strongest.payload >= ruled.min_common))
    if np.any((strongest.lengths == any_item.top) & (eligible.lengths < ruled.top)):
        # The rules left a cut list short, so compute the range again with the rules applied.
        eligible = gather.top_n(ruled, users, items)
    found = first_overlaps(eligible, ruled.top, discounts)

    entries = found.columns.astype(np.int32), found.scores, narrowed(found.payload)
    assert rows.overlaps.values is not None
    return replace(rows.overlaps, values=rows.overlaps.values.astype(np.float32)), {
        "ceilings": rows.ceilings,
        "twins": rows.twins,
        "candidate_offsets": narrowed(offsets_of(found.lengths)),
        **dict(zip(_CANDIDATE_ARRAYS, entries, strict=True)),
    }


def _kept(index: Index, top: int) -> int:
    items = int(np.count_nonzero(index.sizes))
    return min(kept_per_row(items, top), max(items - 1, 0))
