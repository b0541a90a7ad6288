"""The kernel of the measures that need a sum over the members in common, not just their count."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from reco.kernels.allowed import Allowed
from reco.kernels.matrices import CELL, PaddedRows, Pieces
from reco.kernels.ragged import sum_by_row
from reco.kernels.sum import dense
from reco.kernels.sum.blocks import Block, split_off_values
from reco.kernels.sum.cut import as_matrix, reached_by_top
from reco.kernels.sum.numbering import Numbering
from reco.kernels.sum.rows import Contenders, RowSums
from reco.kernels.sum.runs import KeyLayout, exact_sums, run_edges
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array

_ROUNDING_STEPS = 16
"""A rough score has four float32 roundings of at most one step each, and so has its rival."""
_LARGEST_WHOLE_SUM = 2.0**31 - 1


@dataclass(frozen=True)
class MeasureKernel(RowSums):
    """A sum divided by what its two causes give. The payload is the number of terms.

    rp3beta (Paudel et al., 2016) is S / (a^α · b^β), where S sums 1 / d^α: `own` is a^α, and
    `theirs` b^β. Cosine is P / (√(A·B) + h), where P sums the products of the weights, and `own`
    and `theirs` are the sums of their squares.
    """

    is_cosine: bool
    numbering: Numbering
    own: Array
    theirs: Array
    rough_divisors: Array | None
    """By number, b^β or √B in float32: ∞ for blanks and the unlistable. None if out of range."""
    shrink: float
    min_common: int
    allowed: Allowed
    columns: int
    top: int
    cutoff: float
    tuning: SumTuning

    @classmethod
    def build(
        cls,
        *,
        is_cosine: bool,
        own: Array,
        theirs: Array,
        shrink: float,
        top: int,
        min_common: int,
        min_score: float | None,
        allowed: Allowed,
        tuning: SumTuning,
        numbering: Numbering,
    ) -> Self:
        """`own` and `theirs` are float64, with one value for each cause."""
        divisors = np.full(len(theirs) + CELL, np.inf)
        listable = np.flatnonzero(allowed.listable & (theirs > 0))
        divisors[listable] = np.sqrt(theirs[listable]) if is_cosine else theirs[listable]
        rough_divisors = None
        with suppress(FloatingPointError), np.errstate(all="raise"):
            rough_divisors = divisors.take(numbering.causes).astype(np.float32)
        return cls(
            is_cosine,
            numbering,
            own,
            theirs,
            rough_divisors,
            shrink if is_cosine else 0.0,
            min(min_common, 2**31 - 1),
            allowed,
            columns=len(theirs),
            top=min(top, len(theirs)),
            cutoff=max(float(np.nextafter(min_score or 0, -np.inf)), 0.0),  # It is inclusive.
            tuning=tuning,
        )

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return self.numbering.renumbered(cells)

    def _of_block(self, block: Block) -> Iterator[Contenders]:
        for _, tile in block.tiles(self.tuning.tile_cells):
            yield self._of_tile(tile)

    def _of_tile(self, tile: Block) -> Contenders:
        sorted_numbers, terms = self._sorted_terms(tile)
        edges = run_edges(sorted_numbers)
        bounds = np.flatnonzero(edges)
        offsets = bounds.searchsorted(np.arange(0, len(edges), sorted_numbers.shape[1]))
        starts, ends = bounds[:-1], bounds[1:]
        numbers = sorted_numbers.take(starts, mode="wrap").astype(np.intp)
        sums = sum_by_row(terms, bounds) if self.numbering.value_bits else exact_sums(terms, edges)
        kept = self._keep(tile.rows, offsets, numbers, sums, lambda: ends - starts)
        lengths, counts = np.diff(kept.searchsorted(offsets)), ends.take(kept) - starts.take(kept)
        return self._contenders(tile.rows, lengths, numbers.take(kept), sums.take(kept), counts)

    def _sorted_terms(self, tile: Block) -> tuple[Array, Array]:
        """Each row's numbers in ascending order (2-D), and their terms (flat)."""
        (height, width), numbers, terms = tile.shape, tile.columns(), None
        if value_bits := self.numbering.value_bits:
            # Whole numbers add up the same in any order, so each term can be its own tag.
            tags = tile.by_slot(tile.weights_or_ones().astype(np.uint32))
            tags *= split_off_values(numbers, value_bits)
            layout, tags = KeyLayout.of(self.columns, int(tags.max()) + 1), tags.reshape(tile.shape)
        elif tile.matrix.values is None:
            # All of an entry's terms are equal, and tagging by entry takes fewer bits.
            terms, row_starts = tile.weights_or_ones(), tile.offsets[:-1]
            entry_counts = tile.offsets[1:] - row_starts
            layout = KeyLayout.of(self.columns, int(entry_counts.max()))
            tags = np.arange(len(terms)) - row_starts.repeat(entry_counts)
            tags = tile.by_slot(tags.astype(layout.dtype)).reshape(tile.shape)
        else:
            terms, row_starts = tile.terms(), np.arange(0, height * width, width)
            layout = KeyLayout.of(self.columns, width)
            tags = np.arange(width, dtype=layout.dtype)
        keys = np.empty(tile.shape, layout.dtype)
        layout.sort_into(keys, numbers, tags)
        # Blanks sort last, so those that all the rows have can go.
        is_blank = layout.columns(keys[:, ::CELL].min(axis=0)) >= self.columns
        keys = keys[:, : max(width - CELL * np.count_nonzero(is_blank), 1)]
        if terms is None:
            return layout.columns(keys), layout.tags(keys).reshape(-1)
        return layout.columns(keys), terms.take(layout.origins(keys, row_starts), mode="wrap")

    def _of_large_rows(self, rows: Iterable[tuple[int, Pieces]]) -> Iterator[Contenders]:
        width, value_bits = self.columns + CELL, self.numbering.value_bits
        largest_norm = self.theirs.max()
        for row, pieces in rows:
            # No sum of products exceeds √(A·B).
            if value_bits and self.own[row] * largest_norm < _LARGEST_WHOLE_SUM**2:
                found = dense.whole_sums_and_counts(width, pieces, self.tuning, value_bits)
            else:
                found = dense.sums_and_counts(width, pieces, self.tuning, value_bits)
            yield self._of_dense_row(np.array([row]), *found)

    def _of_dense_row(self, row: Array, sums: Array, counts: Array) -> Contenders:
        kept = self._keep(row, np.array([0, len(sums)]), None, sums, lambda: counts)
        return self._contenders(row, np.array([len(kept)]), kept, sums[kept], counts[kept])

    def _contenders(
        self, rows: Array, lengths: Array, numbers: Array, sums: Array, counts: Array
    ) -> Contenders:
        columns = self.numbering.causes.take(numbers).astype(np.intp)
        return Contenders(rows, lengths, columns, sums.astype(np.float64, copy=False), counts)

    def _keep(
        self,
        rows: Array,
        offsets: Array,
        numbers: Array | None,
        sums: Array,
        counts: Callable[[], Array],
    ) -> Array:
        """Positions of the `sums` that may be listed. They are ragged by `offsets`.

        `numbers` is None for one dense row. Rough scores are used unless float32 lacks the range.
        Either kind is compared by its bits, which rise with a float that is not negative.
        """
        lengths = offsets[1:] - offsets[:-1]
        rough = None
        with suppress(FloatingPointError), np.errstate(all="raise"):
            rough = self._rough_scores(rows, lengths, numbers, sums)
        if rough is None:
            each = np.arange(len(sums)) if numbers is None else numbers
            rough = self._scores(self._contenders(rows, lengths, each, sums, counts()))
            rough = rough.view(np.int64)
        if self.min_common > 1:
            rough *= counts() >= self.min_common
        if self.allowed.differs_by_row:
            causes = self.numbering.causes
            causes = causes if numbers is None else causes.take(numbers, mode="wrap")
            rough *= self.allowed.pairs(rows.repeat(lengths), np.minimum(causes, self.columns - 1))
        # One more than asked for, since one of them may be the cause itself.
        cuts = reached_by_top(as_matrix(rough, offsets, lengths), self.top + 1)
        cuts = np.maximum(cuts - _ROUNDING_STEPS, 1)
        return np.flatnonzero(rough >= (cuts if len(cuts) == 1 else cuts.repeat(lengths)))

    def _rough_scores(
        self, rows: Array, lengths: Array, numbers: Array | None, sums: Array
    ) -> Array | None:
        """The bits of each score in float32, but for a factor that is the same along its row."""
        divisors = self.rough_divisors
        if divisors is None:
            return None
        if numbers is not None:
            divisors = divisors.take(numbers, mode="wrap")
        if self.shrink:
            shrinks = (self.shrink / np.sqrt(self.own.take(rows))).astype(np.float32)
            divisors = divisors + shrinks.repeat(lengths)
        scores = sums.astype(np.float32)
        scores /= divisors
        return scores.view(np.int32)

    def _scores(self, contenders: Contenders) -> Array:
        rows, sums = contenders.rows.repeat(contenders.lengths), contenders.sums
        columns = np.minimum(contenders.columns, self.columns - 1)
        divisors = self.theirs.take(columns) * self.own.take(rows)
        with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
            if not self.is_cosine:
                scores = sums / divisors
            elif self.shrink:
                scores = sums / (np.sqrt(divisors) + self.shrink)
            else:  # In the form that lets equal scores tie, as for unweighted cosine.
                scores = np.sqrt(sums * sums / divisors)
        listed = (contenders.columns < self.columns) & (divisors > 0)
        listed &= (contenders.payload >= self.min_common) & self.allowed.pairs(rows, columns)
        return np.where(listed, scores, 0.0)
