"""What the summing kernel reads and returns.

Lists lie in cells, as in `index`: rows of a 2-D table, the last of each list filled out by blanks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from reco.kernels.index import CELL, blank_cell, blank_table
from reco.kernels.ragged import offsets_of, spans, sum_by_row
from reco.types import Array


@dataclass(frozen=True)
class Cells:
    """Two tables of one shape, whose last cell is blank. A blank's value is 0."""

    targets: Array
    values: Array | None
    """None where every target is worth 1."""

    @classmethod
    def with_room(cls, cells: int, target_count: int, *, has_values: bool) -> "Cells":
        """So many cells that are yet to be filled, and the blank one."""
        blank = blank_cell(target_count)
        targets = np.empty((cells + 1, CELL), blank.dtype)
        targets[-1] = blank
        return cls(targets, np.zeros(targets.shape) if has_values else None)

    def copy_in(self, places: Array | slice, source: "Cells", cells: Array | slice) -> None:
        for own, table in ((self.targets, source.targets), (self.values, source.values)):
            if own is not None and table is not None:
                _as_items(own)[places] = _as_items(table)[cells]


def _as_items(table: Array) -> Array:
    """A view with one item for each cell, which NumPy moves far faster than a row."""
    return table.view(f"V{CELL * table.itemsize}").ravel()


@dataclass(frozen=True)
class Held:
    """The lists that each row adds up, in the order of adding. All is ragged by `offsets`."""

    offsets: Array
    first_cell: Array
    cell_count: Array
    weights: Array | None = None
    limits: Array | None = None
    """How many of the targets that the row lacks each list may pass on: see `lacking.rationed`."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def cells_per_row(self) -> Array:
        return sum_by_row(self.cell_count, self.offsets)

    def rows(self, some: slice) -> "Held":
        offsets = self.offsets[some.start : some.stop + 1]
        return self._part(offsets - offsets[0], slice(offsets[0], offsets[-1]))

    def as_one_row(self, entries: slice) -> "Held":
        return self._part(np.array([0, entries.stop - entries.start]), entries)

    def _part(self, offsets: Array, entries: slice) -> "Held":
        optional = (None if a is None else a[entries] for a in (self.weights, self.limits))
        return Held(offsets, self.first_cell[entries], self.cell_count[entries], *optional)


class Scoring(Protocol):
    def score(self, rows: Array, targets: Array, sums: Array, terms: Array) -> Array:
        """Scores in the shape of `sums`, and 0 for what may not be listed.

        `rows` is one column. `targets` holds blanks too, and `terms` counts what each sum added.
        """


@dataclass(frozen=True)
class Goal:
    """Which of the `targets` a row keeps: the `top` that score above `cutoff`, which is ≥ 0."""

    targets: int
    top: int
    cutoff: float = 0.0
    scoring: Scoring | None = None
    """Without it the score is the sum. With it, a row's `notes` count each sum's terms."""
    because: bool = False
    """Whether `notes` say where among the held lists the largest term came from."""


@dataclass(frozen=True)
class Ranked:
    """Each row's list, best first. The other arrays are ragged by `lengths`."""

    lengths: Array
    targets: Array
    scores: Array
    notes: Array
    """One integer for each entry: see `Goal`."""

    @classmethod
    def empty(cls, rows: int) -> "Ranked":
        nothing = np.empty(0, np.int32)
        return cls(np.zeros(rows, np.int64), nothing, np.empty(0), nothing)

    @classmethod
    def joined(cls, blocks: Sequence["Ranked"]) -> "Ranked":
        if len(blocks) <= 1:
            return blocks[0] if blocks else cls.empty(0)
        return cls(*(np.concatenate([getattr(b, f.name) for b in blocks]) for f in fields(cls)))

    def take(self, lengths: Array, entries: Array) -> "Ranked":
        return Ranked(lengths, *(a.take(entries) for a in (self.targets, self.scores, self.notes)))

    def row_of_each(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


def cells_for(lengths: Array) -> Array:
    counts: Array = (lengths + (CELL - 1)) // CELL
    return counts


def normalized(lengths: Array, scores: Array) -> Array:
    """Ragged scores, scaled so that each row sums to 1 unless it is all zeros."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    sums = np.bincount(rows, scores)
    scaled: Array = scores / np.where(sums > 0, sums, 1.0).take(rows)
    return scaled


def lay_out(lengths: Array, targets: Array, values: Array | None, target_count: int) -> Cells:
    """Ragged lists as cells, in their order. List i fills `cells_for(lengths)[i]` of them."""
    first_cell = offsets_of(cells_for(lengths))
    places = spans(first_cell[:-1] * CELL, lengths)
    table = blank_table(first_cell[-1] + 1, target_count)
    table.ravel()[places] = targets.astype(table.dtype, copy=False)
    if values is None:
        return Cells(table, None)
    laid_out = np.zeros(table.shape)
    laid_out.ravel()[places] = values
    return Cells(table, laid_out)
