"""The kernel of `recommend` and `suggest`, whose score is the sum itself."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, cells_for
from reco.kernels.ragged import offsets_of, row_numbers, run_starts, spans
from reco.kernels.sum import dense
from reco.kernels.sum.blocks import Block, gather
from reco.kernels.sum.cut import reached_by_top
from reco.kernels.sum.rows import Contenders, RowSums
from reco.kernels.sum.runs import KeyLayout, exact_sums, rough_sums, run_edges, run_lengths
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array, Mask

_ROUGH_RANGE = 2.0**-50, 2.0**50
"""Of values and weights. In float32, their products and sums of 2²⁰ of those stay normal."""
_ROUGH_VETO = -(2.0**121)
_ROUGH_MARGIN = 1 - 2.0**-17
"""A rough sum has at most 3 + 20 roundings of 2⁻²⁴ each, and so has its rival."""


@dataclass(frozen=True)
class SummingKernel(RowSums):
    """A column's score is the sum of weight × value, and it is listed if that is above `cutoff`.

    Row r never lists the columns in row r of `excluded`, which may repeat and may be blanks. Where
    the queries have labels, the payload is that of the first entry that gave the largest term.
    """

    columns: int
    top: int
    excluded: Csr
    cutoff: float = 0.0
    tuning: SumTuning = field(default_factory=SumTuning)

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return cells if cells.values is None else replace(cells, rough_values=_rough(cells.values))

    def _spare_cells(self, rows: slice) -> Array:
        return cells_for(np.diff(self.excluded.offsets[rows.start : rows.stop + 1]))

    def _scores(self, contenders: Contenders) -> Array:
        return contenders.sums

    def _of_block(self, block: Block) -> Iterator[Contenders]:
        """Find the contenders a tile at a time, then add only their terms in float64."""
        height, width = block.shape
        layout = KeyLayout.of(self.columns, width)
        keys = np.empty(block.shape, layout.dtype)
        ends, lengths = map(
            np.concatenate, zip(*self._contending_runs(block, keys, layout), strict=True)
        )

        owners, rows = row_numbers(lengths), ends // width
        places = (ends + 1 - offsets_of(lengths)[1:]).take(owners, mode="wrap")
        places += np.arange(len(owners))
        slots = (rows * width).take(owners, mode="wrap")
        slots += layout.tags(keys.take(places, mode="wrap")).astype(np.intp)
        terms = block.terms_at(slots)
        if block.labels is None:
            labels = np.full(len(ends), -1)
        else:
            largest = _first_largest(owners, terms, len(ends))
            labels = block.at_slots(block.labels, slots.take(largest))
        columns, sums = layout.columns(keys.take(ends)).astype(np.intp), np.bincount(owners, terms)
        yield Contenders(block.rows, np.bincount(rows, minlength=height), columns, sums, labels)

    def _contending_runs(
        self, block: Block, keys: Array, layout: KeyLayout
    ) -> Iterator[tuple[Array, Array]]:
        """Sort the block into `keys`. Yields where each contender's run ends, and its length.

        Each excluded column goes in a spare slot at its row's end, as a *veto*: one more term, so
        negative that no others outweigh it.
        """
        height, width = block.shape
        excluded = self.excluded.take(block.rows)
        row_starts = np.arange(0, height * width, width)
        veto_slots = spans(row_starts + width - excluded.lengths, excluded.lengths)
        tags = np.arange(width, dtype=layout.dtype)
        for rows, tile in block.tiles(self.tuning.tile_cells):
            first_slot = rows.start * width
            vetoes = slice(excluded.offsets[rows.start], excluded.offsets[rows.stop])
            columns, own_keys, vetoed = tile.columns(), keys[rows], veto_slots[vetoes] - first_slot
            columns[vetoed] = excluded.columns[vetoes]
            layout.sort_into(own_keys, columns, tags)
            sorted_columns = layout.columns(own_keys)
            edges = run_edges(sorted_columns)
            # Each blank stands alone, since the longest run sets the number of steps.
            edges[1:] |= sorted_columns.reshape(-1) >= self.columns
            slots = layout.origins(own_keys, row_starts[: len(own_keys)])
            found = self._by_rough_sums(tile, vetoed, slots, edges)
            ends, lengths = found or self._by_exact_sums(tile, vetoed, slots, edges, columns)
            yield ends + first_slot, lengths

    def _by_rough_sums(
        self, tile: Block, vetoed: Array, slots: Array, edges: Mask
    ) -> tuple[Array, Array] | None:
        """The contenders' last positions and lengths, or None if rough sums cannot be had.

        `vetoed` are the vetoes' slots, and `slots` is the slot of each term in sorted order.
        """
        if tile.matrix.rough_values is None or tile.shape[1] > 1 << 20:
            return None
        terms = gather(tile.matrix.rough_values, tile.cells)
        if tile.weights is not None:
            terms *= tile.by_slot(_rough(tile.weights))
        terms[vetoed] = _ROUGH_VETO
        sums = terms.take(slots, mode="wrap")
        with np.errstate(over="ignore", invalid="ignore"):  # Many vetoes of one column give NaN.
            steps = rough_sums(sums, ~edges[1:-1])
            sums *= edges[1:]
        if np.isnan(sums.max()):
            return None
        floor = np.float32(min(max(self.cutoff, 2.0**-110), 2.0**125))
        sums = sums.reshape(tile.shape)
        cuts = np.maximum(reached_by_top(sums, self.top), floor) * np.float32(_ROUGH_MARGIN)
        ends = (sums >= cuts[:, None]).reshape(-1).nonzero()[0]
        return ends, run_lengths(ends, steps)

    def _by_exact_sums(
        self, tile: Block, vetoed: Array, slots: Array, edges: Mask, columns: Array
    ) -> tuple[Array, Array]:
        """Like `_by_rough_sums`, for any range of values or none."""
        terms = tile.terms()
        if tile.matrix.values is None:
            terms *= columns < self.columns
        terms[vetoed] = -np.inf
        bounds, sums = edges.nonzero()[0], np.zeros(len(slots))
        sums[bounds[:-1]] = exact_sums(terms.take(slots, mode="wrap"), edges)
        starts = self._best_places(sums.reshape(tile.shape))
        ends = bounds.take(bounds.searchsorted(starts, "right"))
        return ends - 1, ends - starts

    def _best_places(self, sums: Array) -> Array:
        """Flat positions in the exact, 2-D `sums` of all that may be listed."""
        cuts = np.maximum(reached_by_top(sums, self.top), np.nextafter(self.cutoff, np.inf))
        return np.flatnonzero(sums >= cuts[:, None])

    def _of_large_rows(self, rows: Iterable[tuple[int, Pieces]]) -> Iterator[Contenders]:
        for row, pieces in rows:
            sums = dense.sums(self.columns + CELL, pieces, self.tuning)
            sums[self.excluded.rows(slice(row, row + 1)).columns] = 0
            kept = self._best_places(sums[None, : self.columns])
            labels = dense.labels_of_largest(kept, len(sums), pieces, self.tuning)
            yield Contenders(np.array([row]), np.array([len(kept)]), kept, sums.take(kept), labels)


def _rough(values: Array) -> Array:
    """`values` in float32, with NaN for those outside `_ROUGH_RANGE` other than 0."""
    fits = (values <= _ROUGH_RANGE[1]) & ((values >= _ROUGH_RANGE[0]) | (values == 0))
    return (values if fits.all() else np.where(fits, values, np.nan)).astype(np.float32)


def _first_largest(owners: Array, terms: Array, owner_count: int) -> Array:
    """The position of each owner's first largest term. `owners` ascends, and leaves none out."""
    # Floats that are not negative compare as their bits do, and those need no check for NaN.
    bits, largest = terms.view(np.int64), np.zeros(owner_count, np.int64)
    np.maximum.at(largest, owners, bits)
    found: Array = (bits == largest.take(owners, mode="wrap")).nonzero()[0]
    return found if len(found) == owner_count else found[run_starts(owners.take(found))]
