"""What both summing kernels do: send each row down the path for its size, and rank the outcome.

A sum of floats depends on the order of its terms. Every path adds them one after another, in the
order of the row's entries, so that no choice of blocks, pieces or ranges can change a bit. Whole
numbers are added in any order, but only while their sums stay exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from reco.kernels.matrices import CELL, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import offsets_of, stable_order
from reco.kernels.rank import ranked
from reco.kernels.sum.blocks import Block, slices_of_like_width
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array


class Contenders(NamedTuple):
    """For each of `rows`, every column that makes its list and a few that do not, unranked.

    `rows` are absolute row numbers. The last three arrays are ragged by `lengths`.
    """

    rows: Array
    lengths: Array
    columns: Array
    sums: Array
    """Exact, in float64."""
    payload: Array


class RowSums(ABC):
    """A `Kernel`. Beyond the result, its memory is a few blocks and one dense row."""

    columns: int
    top: int
    cutoff: float
    """Only scores above this are listed. It is not negative."""
    tuning: SumTuning

    @abstractmethod
    def _of_block(self, block: Block) -> Iterator[Contenders]: ...

    @abstractmethod
    def _of_large_rows(self, rows: Iterable[tuple[int, Pieces]]) -> Iterator[Contenders]: ...

    @abstractmethod
    def _scores(self, contenders: Contenders) -> Array:
        """The final scores in float64, and 0 for what may not be listed."""

    def _spare_cells(self, rows: slice) -> Array | int:
        """How many blank cells each of these rows needs at its end in a block."""
        return 0

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        filled = queries.cells_per_row()
        widths = filled + self._spare_cells(slice(first_row, first_row + len(queries)))
        widths *= (filled > 0) & (self.top > 0)
        order = stable_order(np.minimum(widths, 1 << 30))
        widths, filled = widths.take(order), filled.take(order)
        widest_sorted = np.clip(self.columns // (4 * CELL), *self.tuning.sorted_cells)
        idle, small = widths.searchsorted([0, widest_sorted], side="right")

        def small_rows() -> Iterator[Contenders]:
            for some in slices_of_like_width(widths, idle, small, self.tuning.block_cells):
                fillers = widths[some.stop - 1] - filled[some]
                yield from self._of_block(
                    Block.of(matrix, queries, order[some], fillers, first_row)
                )

        large = (
            (first_row + row, [(matrix, queries.rows(slice(row, row + 1)))].copy)
            for row in order[small:]
        )
        found = chain(small_rows(), self._of_large_rows(large) if small < len(order) else ())
        lists = [TopN.empty(idle), *map(self._ranked, _batched(found, self.tuning.ranked_at_once))]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return TopN.concatenate(lists).take(places)

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        if not self.top:
            return TopN.empty(1)
        return self._ranked(next(self._of_large_rows([(row, pieces)])))

    def _ranked(self, contenders: Contenders) -> TopN:
        scores, offsets = self._scores(contenders), offsets_of(contenders.lengths)
        columns, payload = contenders.columns.astype(np.int32), contenders.payload
        listed = scores > self.cutoff
        if not listed.all():
            offsets -= np.flatnonzero(~listed).searchsorted(offsets)
            scores, columns, payload = scores[listed], columns[listed], payload[listed]
        chosen, lengths = ranked(offsets, scores, columns, self.top)
        payload = payload.take(chosen).astype(np.int64, copy=False)
        return TopN(lengths, columns.take(chosen), scores.take(chosen), payload)


def _batched(found: Iterable[Contenders], limit: int) -> Iterator[Contenders]:
    """Join neighbours while their rows × their longest row, which ranking needs, is in `limit`."""
    batch: list[Contenders] = []
    rows = longest = 0
    for more in found:
        more_longest = max(int(more.lengths.max()), 1)
        rows, longest = rows + len(more.rows), max(longest, more_longest)
        if batch and rows * longest > limit:
            yield Contenders(*map(np.concatenate, zip(*batch, strict=True)))
            batch, rows, longest = [], len(more.rows), more_longest
        batch.append(more)
    if batch:
        yield Contenders(*map(np.concatenate, zip(*batch, strict=True)))
