"""The kernel of the measures that need a sum over the members in common, not just their count."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from reco.kernels.allowed import Allowed
from reco.kernels.matrices import CELL, PaddedRows, Pieces
from reco.kernels.sum import dense
from reco.kernels.sum.blocks import Block
from reco.kernels.sum.cut import as_matrix, reached_by_top
from reco.kernels.sum.rows import Contenders, RowSums
from reco.kernels.sum.runs import KeyLayout, exact_sums, run_edges
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array

_ROUNDING_STEPS = 16
"""A rough score has four float32 roundings of at most one step each, and so has its rival."""


@dataclass(frozen=True)
class MeasureKernel(RowSums):
    """A sum divided by what its two causes give. The payload is the number of terms.

    rp3beta (Paudel et al., 2016) is S / (a^α · b^β), where S sums 1 / d^α: `own` is a^α, and
    `theirs` b^β. Cosine is P / (√(A·B) + h), where P sums the products of the weights, and `own`
    and `theirs` are the sums of their squares.
    """

    is_cosine: bool
    own: Array
    theirs: Array
    rough_divisors: Array | None
    """b^β or √B in float32, and ∞ for blanks and unlistable causes. None if they do not fit."""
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
    ) -> Self:
        """`own` and `theirs` are float64, with one value for each cause."""
        divisors = np.full(len(theirs) + CELL, np.inf)
        listable = np.flatnonzero(allowed.listable & (theirs > 0))
        divisors[listable] = np.sqrt(theirs[listable]) if is_cosine else theirs[listable]
        rough_divisors = None
        with suppress(FloatingPointError), np.errstate(all="raise"):
            rough_divisors = divisors.astype(np.float32)
        return cls(
            is_cosine,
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
        return cells

    def _of_block(self, block: Block) -> Iterator[Contenders]:
        for _, tile in block.tiles(self.tuning.tile_cells):
            yield self._of_tile(tile)

    def _of_tile(self, tile: Block) -> Contenders:
        sorted_columns, terms = self._sorted_terms(tile)
        edges = run_edges(sorted_columns)
        bounds = np.flatnonzero(edges)
        offsets = bounds.searchsorted(np.arange(0, len(edges), sorted_columns.shape[1]))
        starts, ends = bounds[:-1], bounds[1:]
        columns = sorted_columns.take(starts, mode="wrap").astype(np.intp)
        sums = exact_sums(terms, edges)
        kept = self._keep(tile.rows, offsets, columns, sums, lambda: ends - starts)
        offsets, counts = kept.searchsorted(offsets), ends.take(kept) - starts.take(kept)
        lengths = offsets[1:] - offsets[:-1]
        return Contenders(tile.rows, lengths, columns.take(kept), sums.take(kept), counts)

    def _sorted_terms(self, tile: Block) -> tuple[Array, Array]:
        """Each row's columns in ascending order (2-D), and their float64 terms (flat)."""
        height, width = tile.shape
        if tile.matrix.values is None:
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
        layout.sort_into(keys, tile.columns(), tags)
        # Blanks sort last, so those that all the rows have can go.
        is_blank = layout.columns(keys[:, ::CELL].min(axis=0)) >= self.columns
        keys = keys[:, : max(width - CELL * np.count_nonzero(is_blank), 1)]
        return layout.columns(keys), terms.take(layout.origins(keys, row_starts), mode="wrap")

    def _of_large_rows(self, rows: Iterable[tuple[int, Pieces]]) -> Iterator[Contenders]:
        totals = np.empty(self.columns + CELL, np.complex128)
        sums, counts, offsets = totals.real, totals.imag, np.array([0, len(totals)])
        for number, pieces in rows:
            dense.add_up(totals, pieces, self.tuning)
            row = np.array([number])
            kept = self._keep(row, offsets, None, sums, lambda: counts)
            yield Contenders(
                row, np.array([len(kept)]), kept, sums[kept], counts[kept].astype(np.int64)
            )

    def _keep(
        self,
        rows: Array,
        offsets: Array,
        columns: Array | None,
        sums: Array,
        counts: Callable[[], Array],
    ) -> Array:
        """Positions of the `sums` that may be listed. They are ragged by `offsets`.

        `columns` is None for one dense row. Rough scores are used unless float32 lacks the range.
        Either kind is compared by its bits, which rise with a float that is not negative.
        """
        lengths = offsets[1:] - offsets[:-1]
        rough = None
        with suppress(FloatingPointError), np.errstate(all="raise"):
            rough = self._rough_scores(rows, lengths, columns, sums)
        if columns is None and (rough is None or self.allowed.differs_by_row):
            columns = np.arange(len(sums))
        if rough is None:
            assert columns is not None
            rough = self._scores(Contenders(rows, lengths, columns, sums, counts())).view(np.int64)
        if self.min_common > 1:
            rough *= counts() >= self.min_common
        if columns is not None and self.allowed.differs_by_row:
            rough *= self.allowed.pairs(rows.repeat(lengths), np.minimum(columns, self.columns - 1))
        # One more than asked for, since one of them may be the cause itself.
        cuts = reached_by_top(as_matrix(rough, offsets, lengths), self.top + 1)
        cuts = np.maximum(cuts - _ROUNDING_STEPS, 1)
        return np.flatnonzero(rough >= (cuts if len(cuts) == 1 else cuts.repeat(lengths)))

    def _rough_scores(
        self, rows: Array, lengths: Array, columns: Array | None, sums: Array
    ) -> Array | None:
        """The bits of each score in float32, but for a factor that is the same along its row."""
        divisors = self.rough_divisors
        if divisors is None:
            return None
        if columns is not None:
            divisors = divisors.take(columns, mode="wrap")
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
