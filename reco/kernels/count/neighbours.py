"""Number the causes that may be listed, in an order that lets most pairs go unscored.

The kernel counts *numbers*, and maps only the winners back to cause indexes. At equal `common`
the lower number ranks first, unless the measure's `at_equal_common` is "either".
"""

from dataclasses import dataclass

import numpy as np

from reco.kernels.allowed import Allowed, SharedValues
from reco.kernels.matrices import CELL, blank_cell
from reco.kernels.ragged import stable_order
from reco.types import Array, Mask


@dataclass(frozen=True)
class GroupRule:
    """One `same` or `different` rule. Groups have the narrowest signed dtype, to stay in cache."""

    same: bool
    by_cause: Array
    by_number: Array
    """(width,). A blank's group is arbitrary."""
    shared: SharedValues | None = None
    """Decides where items have several values. Each item's group is then its own index."""

    def allows(self, causes: Array, groups: Array) -> Mask:
        if self.shared:
            return self.shared.allows(causes, groups)
        own = self.by_cause.take(causes)
        allowed: Mask = groups == own if self.same else groups != own
        return allowed


@dataclass(frozen=True)
class Neighbours:
    numbers: Array
    """(causes + CELL,), uint16 or uint32: the number of each value in a stored cell. A cause that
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

    def have_groups(self, causes: Array) -> Mask:
        """Whether each cause has a group in every rule. One that does not lists nothing."""
        grouped = np.ones(len(causes), bool)
        for rule in self.rules:
            grouped &= rule.by_cause.take(causes) >= 0
        return grouped
