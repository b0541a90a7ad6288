"""Feeding the summing kernel from the shelves, inside the budget.

Shelves that fit are used whole. Otherwise rows go in batches, and each batch collects just the
lists that it holds. One row too large for a batch goes in pieces.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reco.cluster.task_resources import task_resources
from reco.engine.node_cache import nearby
from reco.jobs.sums.shelves import Shelves, map_shelf
from reco.kernels.index import CELL, Memberships
from reco.kernels.lacking import rationed
from reco.kernels.ragged import offsets_of, slices_within, spans
from reco.kernels.summing import BLOCKS, sum_lists, sum_one_row
from reco.kernels.weighted_lists import Cells, Goal, Held, Ranked, cells_for
from reco.types import Array

_CELLS_AT_ONCE = 1 << 15
_INDEX_BYTES_PER_CELL = 64
_RATIONING_BYTES_PER_CELL = 60 * CELL
_MOST_SHARES = 4
"""A task takes up to this many times its planned memory for lists, where the budget has it."""


def bytes_for_lists(shelves: Shelves, working_bytes: int, workers: int) -> int:
    """The most that all tasks hold of the shelves at once, beyond their planned memory."""
    if len(shelves.files) == 1:
        return shelves.size
    return workers * min(shelves.size, _MOST_SHARES * working_bytes)


@dataclass(frozen=True)
class Adder:
    """Made inside a task, which is planned to hold `working_bytes`."""

    shelves: Shelves
    goal: Goal
    working_bytes: int

    def add_up(self, held: Held, removed: Memberships, first_row: int = 0) -> Ranked:
        """See `sum_lists`. Where `held` has limits, each row of `removed` must ascend."""
        if held.limits is not None:
            # A neighbour's quota is met within this many of its causes.
            needed = held.limits + np.repeat(removed.lengths, np.diff(held.offsets))
            held = replace(held, cell_count=np.minimum(held.cell_count, cells_for(needed)))
        cells = held.cells_per_row()
        if held.limits is None and self._is_best_used_whole(int(cells.sum())):
            return sum_lists(self._whole(), held, removed, self.goal, first_row, BLOCKS)

        found, capacity = [], self._cells_in_a_batch(held)
        for rows in slices_within(cells, capacity):
            some, offsets = held.rows(rows), removed.offsets[rows.start : rows.stop + 1]
            gone = Memberships(offsets - offsets[0], removed.causes[offsets[0] : offsets[-1]])
            row = first_row + rows.start
            if cells[rows.start] > capacity:
                ranked = self.add_up_one([some].copy, gone.causes, row)
            else:
                ranked = sum_lists(*self._collected(some, gone), gone, self.goal, row, BLOCKS)
            if self.goal.because:
                ranked = replace(ranked, notes=ranked.notes + held.offsets[rows.start])
            found.append(ranked)
        return Ranked.joined(found)

    def add_up_one(self, parts: Callable[[], Iterable[Held]], removed: Array, row: int) -> Ranked:
        """The list of one row, which holds all the `parts` in turn."""
        gone = Memberships(np.array([0, len(removed)]), removed)

        def pieces() -> Iterator[tuple[Cells, Held]]:
            for held in parts():
                for entries in slices_within(held.cell_count, self._cells_in_a_batch(held)):
                    yield self._collected(held.as_one_row(entries), gone)

        return sum_one_row(pieces, removed, self.goal, row, BLOCKS)

    @cached_property
    def _uris(self) -> list[str]:
        return nearby(self.shelves.files)

    @property
    def _capacity(self) -> int:
        spare = task_resources().memory - self.working_bytes
        return max(self.working_bytes // 4, min(spare, _MOST_SHARES * self.working_bytes))

    def _cells_in_a_batch(self, held: Held) -> int:
        if held.limits is None:
            return self._capacity // (self.shelves.cell_bytes + _INDEX_BYTES_PER_CELL)
        # Rationing works on the whole batch at once, and a larger one is only slower.
        return self.working_bytes // 4 // (self.shelves.cell_bytes + _RATIONING_BYTES_PER_CELL)

    def _is_best_used_whole(self, cells_needed: int) -> bool:
        if len(self.shelves.files) == 1:  # Collecting would map all of it too.
            return True
        return self.shelves.size <= self._capacity and sum(self.shelves.cells) <= 4 * cells_needed

    def _whole(self) -> Cells:
        if len(self._uris) == 1:
            return map_shelf(self._uris[0])
        starts = self.shelves.starts
        whole = self._empty(starts[-1])
        for number, uri in enumerate(self._uris):
            whole.copy_in(slice(*starts[number : number + 2]), map_shelf(uri), slice(None))
        return whole

    def _collected(self, held: Held, removed: Memberships) -> tuple[Cells, Held]:
        """A copy of each list of `held`, end to end, read a shelf at a time."""
        places, starts = offsets_of(held.cell_count), self.shelves.starts
        cells, order = self._empty(places[-1]), np.argsort(held.first_cell)
        bounds = held.first_cell.take(order).searchsorted(starts)
        for number in np.flatnonzero(np.diff(bounds)):
            shelf, entries = map_shelf(self._uris[number]), order[slice(*bounds[number:][:2])]
            counts = held.cell_count.take(entries)
            for some in slices_within(counts, _CELLS_AT_ONCE):
                sources = spans(held.first_cell.take(entries[some]) - starts[number], counts[some])
                cells.copy_in(spans(places.take(entries[some]), counts[some]), shelf, sources)
        held = replace(held, first_cell=places[:-1])
        return rationed(cells, held, removed), held

    def _empty(self, count: int) -> Cells:
        return Cells.with_room(count, self.shelves.targets, has_values=self.shelves.has_values)
