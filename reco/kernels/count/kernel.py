"""Choose a way to count for each item, by its work."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reco.kernels.allowed import Allowed
from reco.kernels.count.counters import Bands, clear_forbidden, count_into, rank_counters
from reco.kernels.count.neighbours import Neighbours, Selection
from reco.kernels.count.packed import PopularColumns, pack_busy_users
from reco.kernels.count.sorted_rows import blocks_of_like_length, gather_rows, rank_by_sorting
from reco.kernels.count.tuning import CountTuning
from reco.kernels.matrices import CELL, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.measures import Scorer
from reco.types import Array


@dataclass(frozen=True)
class CountingKernel:
    """A `Kernel` for the measures that follow from counts. Its payload is `common`.

    A query row is an item, its entries are the item's users, and the matrix holds each user's
    items. `build` does all the work that is as long as the catalogue.
    """

    selection: Selection
    bands: Bands
    popular: PopularColumns
    tuning: CountTuning

    @classmethod
    def build(
        cls,
        scorer: Scorer,
        *,
        top: int,
        min_common: int,
        min_score: float | None,
        row_sizes: Array,
        column_sizes: Array,
        allowed: Allowed,
        tuning: CountTuning,
    ) -> "CountingKernel":
        """`row_sizes` (a) and `column_sizes` (b) are (items,) int64, and below 2³¹."""
        pruning, min_common = scorer.pruning, min(min_common, 2**31 - 1)
        by_size = pruning.at_equal_common != "tie"
        neighbours = Neighbours.build(column_sizes, allowed, min_common, by_size)
        top, floor = min(top, len(neighbours)), float(max(min_score or 0, 0))
        selection = Selection(scorer, pruning, top, min_common, floor, row_sizes, neighbours)
        popular = PopularColumns.build(neighbours, tuning.packed_columns)
        return cls(selection, Bands.build(neighbours, top + tuning.spare_bands), popular, tuning)

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        """Replace item indexes by neighbour numbers. The dtype may narrow to uint16."""
        return PaddedRows(cells.renumbered(self.selection.neighbours.numbers))

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        """Beyond the result, memory is 8 bytes an entry, a few blocks and the packed rows."""
        neighbours, tuning = self.selection.neighbours, self.tuning
        items = np.arange(first_row, first_row + len(queries))
        cells = queries.cells_per_row() * self._may_have_lists(items)
        order = np.argsort(cells, kind="stable")
        cells = cells.take(order)
        dense_cells = (tuning.dense_work + tuning.dense_share * len(neighbours)) / CELL
        idle, sparse = cells.searchsorted([0, dense_cells], side="right")

        blocks = [TopN.empty(idle)]
        rows, cells = order[idle:sparse], cells[idle:sparse]
        for block in blocks_of_like_length(cells, tuning.block_cells):
            numbers = gather_rows(matrix.columns, queries, rows[block], cells[block])
            blocks.append(rank_by_sorting(numbers, rows[block] + first_row, self.selection))
        if sparse < len(order):
            blocks += self._by_counters(matrix.columns, queries, order[sparse:], first_row)
        return TopN.concatenate(blocks).take(np.argsort(order))

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        neighbours, items = self.selection.neighbours, np.array([row])
        if not self._may_have_lists(items)[0]:
            return TopN.empty(1)
        counters = np.zeros(neighbours.width, np.int32)
        for matrix, queries in pieces():
            users = queries.first_cell, queries.cell_count
            count_into(counters, matrix.columns, *users, self.tuning.block_cells)
        clear_forbidden(counters, items[0], neighbours)
        return rank_counters(counters[None], items, self.selection, self.bands)

    def _may_have_lists(self, items: Array) -> Array:
        selection, neighbours = self.selection, self.selection.neighbours
        large_enough = selection.row_sizes[items] >= selection.min_common
        possible: Array = large_enough & neighbours.have_groups(items) & (len(neighbours) > 0)
        return possible

    def _by_counters(
        self, table: Array, queries: QueryRows, rows: Array, first_row: int
    ) -> Iterator[TopN]:
        """The lists of `rows`, in their order, a block of counters at a time."""
        neighbours, tuning = self.selection.neighbours, self.tuning
        packed = pack_busy_users(table, queries, self.popular, tuning)
        # A band's bounds take as much memory as 16 counters.
        at_once = tuning.block_counters // max(neighbours.width, 16 * len(self.bands)) + 1
        for begin in range(0, len(rows), at_once):
            block = rows[begin : begin + at_once]
            items = block + first_row
            starts, stops = queries.offsets.take(block), queries.offsets.take(block + 1)
            # No count exceeds the item's size. A blank's may, but is not used.
            dtype = np.uint16 if (stops - starts).max() < 0xFFFF else np.int32
            counters = np.empty((len(block), neighbours.width), dtype)
            for row, item, own in zip(counters, items, map(slice, starts, stops), strict=True):
                row.fill(0)  # Only now, so that the row is in the cache.
                users = queries.first_cell[own], queries.cell_count[own]
                if packed and users[1].sum() > tuning.packed_cells:
                    users = packed.count_into(row, *users, tuning.block_cells)
                count_into(row, table, *users, tuning.block_cells)
                clear_forbidden(row, item, neighbours)
            yield rank_counters(counters, items, self.selection, self.bands)
