"""Number the items that may be listed, so that most pairs go unscored, and rank those counted.

The kernel counts *numbers*, and maps only the winners back to item indexes. At equal `common`
the lower number ranks first, unless the measure's `at_equal_common` is "either".
"""

from dataclasses import dataclass

import numpy as np

from reco.kernels.allowed import Allowed, SharedValues
from reco.kernels.matrices import CELL, TopN, blank_cell
from reco.kernels.measures import Pruning, Scorer
from reco.kernels.ragged import stable_order
from reco.kernels.rank import contenders, ranked
from reco.types import Array, Mask


@dataclass(frozen=True)
class GroupRule:
    """One `same` or `different` rule. Groups have the narrowest signed dtype, to stay in cache."""

    same: bool
    by_item: Array
    by_number: Array
    """(width,). A blank's group is arbitrary."""
    shared: SharedValues | None = None
    """Decides where items have several values. Each item's group is then its own index."""

    def allows(self, items: Array, groups: Array) -> Mask:
        if self.shared:
            return self.shared.allows(items, groups)
        own = self.by_item.take(items)
        allowed: Mask = groups == own if self.same else groups != own
        return allowed


@dataclass(frozen=True)
class Neighbours:
    numbers: Array
    """(items + CELL,), uint16 or uint32: the number of each value in a stored cell. An item that
    no list may hold gets a blank, which is a number from `len(self)` up."""
    size_and_index: Array
    """(len(self), 2) int32, by number. Side by side, so that one cache miss fetches both."""
    rules: tuple[GroupRule, ...]

    @classmethod
    def build(cls, sizes: Array, allowed: Allowed, min_common: int, by_size: bool) -> "Neighbours":
        """Number by size and then id if `by_size`, and otherwise by id."""
        indexes = np.flatnonzero((sizes >= min_common) & allowed.listable)
        if by_size:
            indexes = indexes.take(stable_order(sizes.take(indexes)))
        blank = blank_cell(len(indexes))
        numbers = blank.take(np.arange(len(sizes) + CELL) % CELL)
        numbers[indexes] = np.arange(len(indexes))

        def rule(groups: Array, same: bool) -> GroupRule:
            groups = groups.astype(np.min_scalar_type(-1 - int(groups.max(initial=0))))
            return GroupRule(same, groups, np.pad(groups.take(indexes), (0, CELL)))

        rules = [] if allowed.same is None else [rule(allowed.same, True)]
        rules += [rule(groups, False) for groups in allowed.different]
        for each in allowed.shared:
            own = np.where(each.ruled, np.arange(len(sizes)), -1)
            rules.append(GroupRule(each.must_share, own, np.pad(indexes, (0, CELL)), each))
        size_and_index = np.stack([sizes.take(indexes), indexes], axis=1).astype(np.int32)
        return cls(numbers, size_and_index, tuple(rules))

    def __len__(self) -> int:
        return len(self.size_and_index)

    @property
    def width(self) -> int:
        """The length of a row with one counter for each number and each blank."""
        return len(self) + CELL

    @property
    def sizes(self) -> Array:
        return self.size_and_index[:, 0]

    def have_groups(self, items: Array) -> Mask:
        """Whether each item has a group in every rule. One that does not lists nothing."""
        grouped = np.ones(len(items), bool)
        for rule in self.rules:
            grouped &= rule.by_item.take(items) >= 0
        return grouped


@dataclass(frozen=True)
class Selection:
    """Which pairs are listed, and in what order."""

    scorer: Scorer
    pruning: Pruning
    top: int
    min_common: int
    floor: float
    """The lowest score to list: 0 or more."""
    row_sizes: Array
    """(items,) int64: `a` in the formulas."""
    neighbours: Neighbours

    def rank(self, items: Array, offsets: Array, numbers: Array, common: Array) -> TopN:
        """The lists of `items`, from candidate `numbers` and their `common`, ragged by `offsets`.

        Every candidate has `min_common` or more and meets the group rules. None is a blank, but a
        item may be among its own, so the rough pass keeps one more than `top`.
        """
        rough, sizes = np.float32 if self.pruning.float32 else np.float64, self.row_sizes[items]
        found = self.neighbours.size_and_index.take(numbers, axis=0, mode="wrap")
        rough_scores = self.scorer.score(
            common.astype(rough),
            np.repeat(sizes.astype(rough), np.diff(offsets)),
            found[:, 0].astype(rough),
        )
        kept = contenders(offsets, rough_scores, self.top + 1, self.floor)

        offsets = kept.searchsorted(offsets)
        lengths = np.diff(offsets)
        (neighbour_sizes, neighbours), common = found.take(kept, axis=0).T, common.take(kept)
        scores = self.scorer.score(
            common.astype(np.float64),
            np.repeat(sizes.astype(np.float64), lengths),
            neighbour_sizes.astype(np.float64),
        )
        listable = (neighbours != np.repeat(items, lengths)) & (scores >= self.floor)
        # Nearly all are listable, and then a mask is faster than `take`.
        scores, neighbours, common = scores[listable], neighbours[listable], common[listable]
        offsets -= np.flatnonzero(~listable).searchsorted(offsets)
        chosen, lengths = ranked(offsets, scores, neighbours, self.top)
        common = common.take(chosen).astype(np.int64, copy=False)
        return TopN(lengths, neighbours.take(chosen), scores.take(chosen), common)
