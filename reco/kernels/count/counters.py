"""Large items: count into one counter per neighbour, and score only the counters that can win."""

from dataclasses import dataclass

import numpy as np

from reco.kernels.count.neighbours import Neighbours, Selection
from reco.kernels.matrices import TopN
from reco.kernels.ragged import slices_within, sorted_distinct, spans
from reco.types import Array

_TILE_CELLS = 1 << 12
"""Few enough to leave most of the processor's cache to the counters."""


@dataclass(frozen=True)
class Bands:
    """The numbers, cut into consecutive bands of neighbours of similar size."""

    starts: Array
    """(bands,) int64, ascending from 0."""
    first_size: Array
    last_size: Array
    """(bands,) float64: the sizes at each band's two ends."""

    @classmethod
    def build(cls, neighbours: Neighbours, least: int) -> "Bands":
        """Bands narrow towards the end, where sizes grow fastest.

        The first `least` numbers stand alone. `rank_counters` needs `top` of those.
        """
        count = len(neighbours)
        if not count:
            return cls(np.empty(0, np.int64), np.empty(0), np.empty(0))
        bands = min(least, count)
        evenly = np.linspace(0, count, bands, endpoint=False)
        from_the_end = count - np.geomspace(1, count, bands)
        starts = np.concatenate([np.arange(bands), evenly, from_the_end]).astype(np.int64)
        starts = sorted_distinct(starts)
        ends = np.append(starts[1:], count) - 1
        return cls(starts, *(neighbours.sizes[at].astype(np.float64) for at in (starts, ends)))

    def __len__(self) -> int:
        return len(self.starts)


def count_into(
    counters: Array, table: Array, first_cell: Array, cell_count: Array, block_cells: int
) -> None:
    """Add 1 to `counters` (width,) for each number in these cells, `block_cells` at a time."""
    one = counters.dtype.type(1)  # `add.at` is only fast when the dtypes match.
    for some in slices_within(cell_count, block_cells):
        cells = spans(first_cell[some], cell_count[some])
        for begin in range(0, len(cells), _TILE_CELLS):
            numbers = table.take(cells[begin : begin + _TILE_CELLS], axis=0, mode="wrap")
            np.add.at(counters, numbers.ravel().astype(np.intp), one)


def clear_forbidden(counters: Array, item: Array, neighbours: Neighbours) -> None:
    """Zero what `item` may not list in its `counters` (width,), as if they had never met."""
    counters[neighbours.numbers[item]] = 0
    counters[len(neighbours) :] = 0
    for rule in neighbours.rules:
        counters *= rule.allows(item, rule.by_number)


def rank_counters(counters: Array, items: Array, selection: Selection, bands: Bands) -> TopN:
    """The lists of `items`. `counters` is (items, width), each row after `clear_forbidden`."""
    top, width = selection.top, counters.shape[1]
    highest = np.maximum.reduceat(counters, bands.starts, axis=1).astype(np.float64)
    needed = np.full(highest.shape, float(selection.min_common))
    if selection.pruning.bands:
        np.maximum(needed, _needed_to_reach_cut(highest, items, selection, bands), out=needed)
    if selection.pruning.at_equal_common != "either":
        # As with runs of one: a later number needs more than the least of the first `top`.
        least = highest[:, :top].min(axis=1, keepdims=True)
        np.maximum(needed[:, top:], least + 1, out=needed[:, top:])
    needed = np.minimum(needed, highest + 1).astype(counters.dtype)
    widths = np.diff(bands.starts, append=width)
    places = np.flatnonzero(counters >= np.repeat(needed, widths, axis=1))
    row_starts = np.arange(len(items) + 1) * width
    offsets = places.searchsorted(row_starts)
    numbers = places - np.repeat(row_starts[:-1], np.diff(offsets))
    return selection.rank(items, offsets, numbers, counters.ravel().take(places))


def _needed_to_reach_cut(highest: Array, items: Array, selection: Selection, bands: Bands) -> Array:
    """(items, bands) float64: a count below which no neighbour in the band makes the list.

    A band's `highest` count scores between `at_least` and `at_most`, so the list's cut is at least
    the N-th highest `at_least`. By fact 2, a count that is some share of the highest scores at most
    that share of `at_most`.
    """
    size = selection.row_sizes[items].astype(np.float64)[:, None]
    # A count may exceed the band's first size, and take Tversky's denominator to 0 or below.
    with np.errstate(divide="ignore"):
        at_first = selection.scorer.score(highest, size, bands.first_size)
    at_last = selection.scorer.score(highest, size, bands.last_size)
    at_most = np.where(at_first < 0, np.inf, np.maximum(at_first, at_last))
    at_least = np.where(highest >= selection.min_common, np.minimum(at_first, at_last), 0)

    cut = np.full((len(items), 1), selection.floor)
    if len(bands) >= selection.top:
        at_least.sort(axis=1)
        cut = np.maximum(cut, at_least[:, -selection.top, None])
    cut *= 1 - 1e-6  # Far more than rounding can move a score.
    share = np.divide(cut, at_most, out=np.zeros_like(at_most), where=at_most > 0)
    needed: Array = np.ceil(highest * np.minimum(share, 2))
    return needed
