"""`recommend --quota`: each neighbour passes on only its first few items that the user lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from reco.kernels.matrices import CELL, Csr, Kernel, PaddedRows, Pieces, QueryRows, TopN, cells_for
from reco.kernels.ragged import among_first, offsets_of, pairs, places_in, slices_within, spans
from reco.types import Array


def with_quotas(queries: QueryRows, quota: int, similarities: Array, seen: Csr) -> QueryRows:
    """Give each entry a quota of ceil(quota × similarity), and only the cells that can fill it."""
    # 100 × 0.07 is a little over 7 in floats, and must not give 8.
    quotas = np.ceil(quota * similarities * (1 - 1e-12)).astype(np.int64)
    reach = quotas + np.repeat(seen.lengths, np.diff(queries.offsets))
    cell_count = np.minimum(queries.cell_count, cells_for(reach))
    return replace(queries, cell_count=cell_count, quotas=quotas)


@dataclass(frozen=True)
class QuotaKernel:
    """Runs `summing` on copies of the rows, in which all values past an entry's quota are 0."""

    summing: Kernel
    seen: Csr
    """By row, ascending. These columns use up no quota."""
    block_cells: int
    """Cells copied at once. Each takes about 500 bytes."""

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return cells

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        blocks, cells = [], queries.cells_per_row()
        for rows in slices_within(cells, self.block_cells):
            some, row = queries.rows(rows), first_row + rows.start
            if cells[rows.start] > self.block_cells:
                blocks.append(self.top_n_in_pieces([(matrix, some)].copy, row))
            else:
                blocks.append(self.summing.top_n(*self._passed_on(matrix, some, row), row))
        return TopN.concatenate(blocks)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        def passed_on() -> Iterator[tuple[PaddedRows, QueryRows]]:
            for matrix, queries in pieces():
                for entries in slices_within(queries.cell_count, self.block_cells):
                    yield self._passed_on(matrix, queries.as_one_row(entries), row)

        return self.summing.top_n_in_pieces(passed_on, row)

    def _passed_on(
        self, matrix: PaddedRows, queries: QueryRows, first_row: int
    ) -> tuple[PaddedRows, QueryRows]:
        assert queries.quotas is not None
        cells = matrix.take(np.append(spans(queries.first_cell, queries.cell_count), len(matrix)))
        columns, first_blank = cells.columns[:-1].ravel(), cells.columns[-1, 0]
        seen = self.seen.rows(slice(first_row, first_row + len(queries)))
        offered = pairs(queries.cells_per_row() * CELL, columns)
        unseen = places_in(pairs(seen.lengths, seen.columns), offered) < 0
        lengths = queries.cell_count * np.int64(CELL)
        passed = among_first(unseen & (columns < first_blank), lengths, queries.quotas)
        values: Array = np.append(passed, np.zeros(CELL)).reshape(-1, CELL)
        if cells.values is not None:
            values *= cells.values
        copies = replace(queries, first_cell=offsets_of(queries.cell_count)[:-1], quotas=None)
        return self.summing.prepare(PaddedRows(cells.columns, values)), copies
