"""`--measure learned`: two products, each fed by the gather. docs/learned.md has the definition.

The first multiplies causes' members by those members' causes, as rp3beta does, and stores each
cause's strongest overlaps. The second reads the stored rows of a cause's candidates, and solves.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from reco.config.similar import Similar
from reco.engine.checkpoints import Checkpoint
from reco.engine.node_cache import nearby
from reco.engine.ranges import Range, RangeTask, cut_ranges, run_ranges
from reco.engine.stages import Run
from reco.kernels.allowed import Allowed
from reco.kernels.learned.gram import (
    MEMBER_EXPONENT,
    KeptRows,
    Margins,
    candidate_count,
    first_overlaps,
    kept_per_row,
    size_discounts,
)
from reco.kernels.learned.kernel import LearnedKernel
from reco.kernels.learned.regression import default_ridge
from reco.kernels.matrices import CELL, Csr, PaddedRows, TopN, blank_cell, cells_for, pad_rows
from reco.kernels.ragged import offsets_of, sum_by_row
from reco.kernels.sum import MeasureKernel, Numbering
from reco.limits import limits
from reco.matrix.gather import Gather, ShardedMatrix
from reco.matrix.index import Index
from reco.matrix.members import MemberQueries, sum_member_weights
from reco.matrix.queries import QueriesInMemory, RowPointers
from reco.matrix.scan import Scan
from reco.progress import say
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

_CANDIDATE_ARRAYS = ("candidates", "overlaps", "common")
_BYTES_PER_CANDIDATE = 12


@dataclass(frozen=True)
class StoredGram:
    """The kept rows of G and each cause's candidates. It serves any ridge, beta and min_score."""

    gather: Gather
    pointers: RowPointers
    margins: Margins
    first_causes: Array
    """Of each of the gather's shards, and the number of causes at the end."""

    def candidates(self, causes: slice) -> TopN:
        """As `LearnedKernel` takes them, with the members in common as payload."""
        blocks, firsts = [], self.first_causes
        for number in np.flatnonzero((firsts[:-1] < causes.stop) & (firsts[1:] > causes.start)):
            file = ArrayFile(*nearby([self.gather.matrix.shards[number]]))
            first, end = firsts[number : number + 2]
            begin, stop = max(causes.start, first) - first, min(causes.stop, end) - first
            offsets = file.read("candidate_offsets", begin, stop + 1).astype(np.int64)
            arrays = (file.read(name, offsets[0], offsets[-1]) for name in _CANDIDATE_ARRAYS)
            blocks.append(TopN(np.diff(offsets), *arrays))
        return TopN.concatenate(blocks)


@dataclass(frozen=True)
class LearnedProduct:
    """Stands in for a `Product`. `replace` gives one with other settings over the same G."""

    gram: StoredGram
    ridge: float
    beta: float
    top: int
    min_score: float | None

    def top_n(self, causes: slice) -> TopN:
        """Call this inside a task. The payload is the members in common."""
        gram, found = self.gram, self.gram.candidates(causes)
        kernel = LearnedKernel(
            gram.margins, found, causes.start, self.ridge, self.beta, self.top, self.min_score
        )
        queries = gram.pointers.queries(Csr(offsets_of(found.lengths), found.columns))
        return gram.gather.top_n(kernel, QueriesInMemory(queries), slice(0, len(queries)))


@dataclass(frozen=True)
class _Overlapping:
    """What the tasks that measure G share."""

    gather: Gather
    members: MemberQueries
    strongest: MeasureKernel
    """Finds one more than a row keeps, whatever the rules."""
    eligible: MeasureKernel
    """Finds the candidates."""


def store_gram(
    run: Run,
    name: str,
    scanned: Scan,
    index: Index,
    settings: Similar,
    allowed: Allowed,
    working_bytes: int,
) -> StoredGram:
    """Run the stages that measure G. Of the settings, only `top` and `min_common` matter."""
    sizes, kept = index.sizes, _kept(index, settings.top)
    members = MemberQueries.of(index, MEMBER_EXPONENT)
    diagonal = sum_member_weights(run, "diagonal", members, 1)
    row_sums = sum_member_weights(run, "row-sums", members, -1)  # d overlaps of d^−0.5 each.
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

    shared = _Overlapping(
        Gather.plan(run, name, index.padded, working_bytes),
        members,
        kernel(kept + 1, 1, Allowed(np.ones(len(sizes), bool))),
        kernel(candidate_count(settings.top), settings.min_common, allowed),
    )
    id_type, work = scanned.id_types[scanned.roles.catalogued], index.member_cells * CELL
    lengths = np.minimum(work, kept + 1)
    ranges = cut_ranges(run.plan, scanned.catalogue, id_type, work, lengths, id_bytes=0)
    checkpoints = run_ranges(run, name, measure_overlaps, shared, ranges)
    files.remove(shared.gather.folder)

    matrix = ShardedMatrix.of(checkpoints, len(sizes))
    pointers, ceilings, twins = _read_margins(matrix, ranges)
    return StoredGram(
        Gather.plan(run, f"{name}-kept", matrix, working_bytes),
        pointers,
        Margins.of(sizes, diagonal, row_sums, ceilings, twins),
        np.array([*(span.begin for span in ranges), len(sizes)]),
    )


def measure_overlaps(task: RangeTask[_Overlapping]) -> Checkpoint:
    pa.default_memory_pool().release_unused()  # The scan's buffers would count against the table.
    shared, causes = task.shared.load(), task.span.rows
    sizes, discounts = shared.members.entries, shared.strongest.theirs
    strongest = shared.gather.top_n(shared.strongest, shared.members, causes)
    kept = shared.strongest.top - 1
    rows = KeptRows.cut(strongest, np.r_[causes], kept, sizes, discounts)
    eligible = _eligible(shared, strongest, causes)
    found = first_overlaps(eligible, shared.eligible.top, discounts)

    padded = pad_rows(rows.overlaps, len(sizes))
    assert padded.values is not None
    padded = PaddedRows(padded.columns, padded.values.astype(np.float32))
    entries = found.columns.astype(np.int32), found.scores, narrowed(found.payload)
    arrays = {
        **padded.tables(),
        "cell_count": cells_for(rows.overlaps.lengths).astype(np.int32),
        "ceilings": rows.ceilings,
        "twins": rows.twins,
        "candidate_offsets": narrowed(offsets_of(found.lengths)),
        **dict(zip(_CANDIDATE_ARRAYS, entries, strict=True)),
    }
    return Checkpoint([write_arrays(task.uri, arrays)], ShardedMatrix.facts_of(padded))


def _eligible(shared: _Overlapping, strongest: TopN, causes: slice) -> TopN:
    """The strongest overlaps that the rules allow. Few rules make the sums necessary again."""
    rules = shared.eligible
    passes = rules.allowed.pairs(strongest.row_of_each() + causes.start, strongest.columns)
    passes &= strongest.payload >= rules.min_common
    lengths = sum_by_row(passes, offsets_of(strongest.lengths))
    if np.any((strongest.lengths == shared.strongest.top) & (lengths < rules.top)):
        return shared.gather.top_n(rules, shared.members, causes)
    return strongest.with_entries(lengths, np.flatnonzero(passes))


def _read_margins(matrix: ShardedMatrix, ranges: list[Range]) -> tuple[RowPointers, Array, Array]:
    """Where each cause's kept row is, its ceiling and its twin."""
    causes = matrix.columns
    pointers = RowPointers(np.empty(causes, np.int64), np.empty(causes, np.int32))
    ceilings, twins = np.empty(causes), np.empty(causes, np.int32)
    for shard, start, span in zip(matrix.shards, matrix.starts[:-1], ranges, strict=True):
        file = ArrayFile(shard.uri)
        pointers.cell_count[span.rows] = counts = file.read("cell_count")
        pointers.first_cell[span.rows] = start + offsets_of(counts)[:-1]
        ceilings[span.rows], twins[span.rows] = file.read("ceilings"), file.read("twins")
    return pointers, ceilings, twins


def choose_ridge(index: Index, settings: Similar) -> float:
    if settings.ridge is not None:
        return settings.ridge
    ridge = default_ridge(index.sizes)
    say(f"Using --ridge {ridge:g}, worked out from the data.")
    return ridge


def solving_costs(index: Index, causes: slice, top: int) -> tuple[Array, Array]:
    """The most candidates of each cause, and the terms of a product that its regression is like."""
    most = min(candidate_count(top), len(index.sizes))
    count = np.minimum(index.member_cells[causes] * CELL, most)
    return count, count * (_kept(index, top) + count + count * count // 500)


def projected_bytes(index: Index, top: int) -> tuple[int, int]:
    """The most that a task maps, in either stage, and the most that G's shards take."""
    causes, neighbours = len(index.sizes), np.minimum(index.member_cells * CELL, len(index.sizes))
    cells = int(cells_for(np.minimum(neighbours, _kept(index, top))).sum())
    kept = cells * (blank_cell(causes).nbytes + CELL * np.float32().nbytes)
    candidates = int(np.minimum(neighbours, candidate_count(top)).sum()) * _BYTES_PER_CANDIDATE
    return max(sum(index.padded.cells) * blank_cell(causes).nbytes, kept), kept + candidates


def _kept(index: Index, top: int) -> int:
    causes = int(np.count_nonzero(index.sizes))
    return min(kept_per_row(causes, top), max(causes - 1, 0))
