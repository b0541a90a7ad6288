"""The lists of several settings from one product, and only for the causes that the sample has.

Settings that differ in length share the longest lists, whose first entries are the shorter ones.
Learned lists also share each cause's system, which is assembled once and solved for each ridge.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.engine.ranges import Range, RangeTask, run_ranges
from reco.engine.stages import Run
from reco.jobs.similar.comparing import Product
from reco.jobs.similar.learned import StoredGram
from reco.jobs.tune.search import Lists
from reco.kernels.learned.kernel import LearnedKernel
from reco.kernels.matrices import Csr, PaddedRows, Pieces, QueryRows, TopN, cells_for, pad_rows
from reco.kernels.ragged import normalized, offsets_of, spans
from reco.matrix.gather import ShardedMatrix
from reco.matrix.queries import Queries, QueriesInMemory, RowPointers
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array, Mask

Variant = tuple[Lists, bool]
"""Lists, and whether they are normalised: all that decides the right matrix of `recommend`."""


@dataclass(frozen=True)
class Listing:
    """What the tasks of one product share."""

    source: Product | StoredGram
    variants: tuple[Variant, ...]
    wanted: Mask
    """The causes that get a list."""


def store_lists(
    run: Run, listing: Listing, ranges: Sequence[Range]
) -> dict[Variant, tuple[ShardedMatrix, RowPointers]]:
    """Each variant's padded lists, and where the list of each wanted cause is, in their order."""
    checkpoints = run_ranges(run, "lists", list_range, listing, ranges)
    stored = {}
    for number, variant in enumerate(listing.variants):
        own = [Checkpoint([c.written[number]], c.facts["variants"][number]) for c in checkpoints]
        matrix = ShardedMatrix.of(own, len(listing.wanted))
        cells = [ArrayFile(shard.uri).read("cell_count") for shard in matrix.shards]
        first = [s + offsets_of(c)[:-1] for s, c in zip(matrix.starts, cells, strict=False)]
        pointers = RowPointers(np.concatenate(first), np.concatenate(cells, dtype=np.int32))
        stored[variant] = matrix, pointers
    return stored


def list_range(task: RangeTask[Listing]) -> Checkpoint:
    listing, causes = task.shared.load(), task.span.rows
    source, settings = listing.source, [lists for lists, _ in listing.variants]
    if isinstance(source, StoredGram):
        longest = _learned(source, settings, listing.wanted, causes)
    else:
        queries = _OnlyWanted(source.members, listing.wanted)
        longest = dict.fromkeys(settings, source.gather.top_n(source.kernel, queries, causes))

    written, facts, wanted = [], [], np.flatnonzero(listing.wanted[causes])
    for number, (lists, normalize) in enumerate(listing.variants):
        found = longest[lists]
        lengths = np.minimum(found.lengths, lists.top).take(wanted)
        found = found.with_entries(lengths, spans(offsets_of(found.lengths).take(wanted), lengths))
        scores = normalized(lengths, found.scores) if normalize else found.scores
        padded = pad_rows(Csr(offsets_of(lengths), found.columns, scores), len(listing.wanted))
        arrays = padded.tables() | {"cell_count": narrowed(cells_for(lengths))}
        written.append(write_arrays(files.join(task.uri, str(number)), arrays))
        facts.append(ShardedMatrix.facts_of(padded))
    return Checkpoint(written, {"variants": facts})


@dataclass(frozen=True)
class _OnlyWanted:
    """Implements `Queries`. The other rows have no entries, and so cost a kernel nothing."""

    whole: Queries
    wanted: Mask

    @cached_property
    def entries(self) -> Array:
        return np.where(self.wanted, self.whole.entries, 0)

    @cached_property
    def cells(self) -> Array:
        return np.where(self.wanted, self.whole.cells, 0)

    def parts(self, rows: slice) -> Iterator[QueryRows]:
        for part in self.whole.parts(rows):
            lengths = np.diff(part.offsets) * self.wanted[rows]
            kept = spans(part.offsets[:-1], lengths)
            arrays = {name: array.take(kept) for name, array in part.entry_arrays().items()}
            yield QueryRows(offsets_of(lengths), **arrays)


def _learned(
    gram: StoredGram, settings: Sequence[Lists], wanted: Mask, causes: slice
) -> dict[Lists, TopN]:
    found = gram.candidates(causes)
    found = found.where(wanted[causes].repeat(found.lengths))
    top = max(lists.top for lists in settings)
    solved = list(dict.fromkeys((lists.ridge, lists.beta) for lists in settings))
    first = LearnedKernel(gram.margins, found, causes.start, 1.0, 0.0, top)
    kernel = _SharedSystems([replace(first, ridge=r, beta=beta) for r, beta in solved if r])
    queries = gram.pointers.queries(Csr(offsets_of(found.lengths), found.columns))
    rows = gram.gather.top_n(kernel, QueriesInMemory(queries), slice(0, len(queries)))
    firsts = np.arange(len(queries)) * len(solved)
    each = {pair: rows.take(firsts + number) for number, pair in enumerate(solved)}
    return {lists: each[lists.ridge, lists.beta] for lists in settings}


@dataclass(frozen=True)
class _SharedSystems:
    """Implements `Kernel`, but gives each row one list from each of `kernels`, in turn."""

    kernels: list[LearnedKernel]
    """They differ only in ridge and beta."""

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return self.kernels[0].prepare(cells)

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        by_ridge: dict[float, list[Array]] = {kernel.ridge: [] for kernel in self.kernels}
        for regression in self.kernels[0].regressions(matrix, queries, first_row):
            for ridge, scores in by_ridge.items():
                scores.append(regression.fit(ridge).scores)
        rows = slice(first_row, first_row + len(queries))
        found = TopN.concatenate([k.lists(by_ridge[k.ridge], rows) for k in self.kernels])
        return found.take(np.arange(len(found.lengths)).reshape(len(self.kernels), -1).T.ravel())

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        return TopN.concatenate([kernel.top_n_in_pieces(pieces, row) for kernel in self.kernels])
