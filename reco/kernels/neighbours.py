"""Numbering the neighbours so that most pairs need no score, and scoring the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reco.kernels.index import CELL, blank_cell
from reco.kernels.measures import Scorer
from reco.kernels.rank import contenders, ranked
from reco.types import Array


@dataclass(frozen=True)
class Lists:
    """Ranked lists. The other arrays are ragged by `lengths`; `neighbours` are cause indexes."""

    lengths: Array
    neighbours: Array
    scores: Array
    common: Array


@dataclass(frozen=True)
class Rules:
    """Which pairs are listed, and in what order."""

    scorer: Scorer
    top: int
    min_common: int = 1
    min_score: float | None = None

    @property
    def floor(self) -> float:
        return float(max(self.min_score or 0, 0))


def number_neighbours(sizes: Array, excluded: Array, rules: Rules) -> Array:
    """The indexes of the causes that may be listed, in the order that the kernel numbers them.

    At equal `common` the lower number ranks first (except under `overlap`): that is id order where
    size plays no part in the score, and otherwise size and then id.
    """
    eligible = np.flatnonzero((sizes >= rules.min_common) & ~excluded)
    if rules.scorer.pruning.at_equal_common == "tie":
        return eligible
    return eligible.take(np.argsort(sizes.take(eligible), kind="stable"))


@dataclass(frozen=True)
class Neighbours:
    """All causes' `sizes`, and the `indexes` from `number_neighbours`."""

    sizes: Array
    indexes: Array
    rules: Rules

    def __len__(self) -> int:
        return len(self.indexes)

    @cached_property
    def blank(self) -> Array:
        return blank_cell(len(self))

    @cached_property
    def numbers(self) -> Array:
        """From a value in a cell to its number. Causes that may not be listed become blanks."""
        numbers = np.concatenate([np.full(len(self.sizes), self.blank[0]), self.blank])
        numbers[self.indexes] = np.arange(len(self))
        return numbers

    @cached_property
    def size_by_number(self) -> Array:
        return self.sizes.take(self.indexes).astype(np.float64)

    @cached_property
    def _size_and_index(self) -> Array:
        """By number, and side by side, so that one cache miss fetches both."""
        return np.stack([self.sizes.take(self.indexes), self.indexes], axis=1).astype(np.int32)

    @property
    def width(self) -> int:
        """The length of a row with one counter for each number and each blank."""
        return len(self) + CELL

    def rank(self, causes: Array, offsets: Array, numbers: Array, common: Array) -> Lists:
        """The lists of `causes`, from candidate `numbers` and `common` ragged by `offsets`.

        No candidate is a blank or has less than `min_common`, but a cause may be among its own.
        """
        rules = self.rules
        rough, sizes = (
            np.float32 if rules.scorer.pruning.float32 else np.float64,
            self.sizes.take(causes),
        )
        found = self._size_and_index.take(numbers, axis=0, mode="wrap")
        rough_scores = rules.scorer.score(
            common.astype(rough),
            np.repeat(sizes.astype(rough), np.diff(offsets)),
            found[:, 0].astype(rough),
        )
        kept = contenders(offsets, rough_scores, rules.top + 1, rules.floor)

        offsets = kept.searchsorted(offsets)
        lengths = np.diff(offsets)
        (neighbour_sizes, neighbours), common = found.take(kept, axis=0).T, common.take(kept)
        scores = rules.scorer.score(
            common.astype(np.float64),
            np.repeat(sizes.astype(np.float64), lengths),
            neighbour_sizes.astype(np.float64),
        )
        listable = (neighbours != np.repeat(causes, lengths)) & (scores >= rules.floor)
        # Nearly all are listable, and then a mask is faster than `take`.
        scores, neighbours, common = scores[listable], neighbours[listable], common[listable]
        offsets -= np.flatnonzero(~listable).searchsorted(offsets)
        chosen, lengths = ranked(offsets, scores, neighbours, rules.top)
        common = common.take(chosen).astype(np.int64, copy=False)
        return Lists(lengths, neighbours.take(chosen), scores.take(chosen), common)
