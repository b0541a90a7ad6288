"""Which neighbours each item may list."""

from dataclasses import dataclass

import numpy as np

from reco.kernels.matrices import Csr
from reco.kernels.ragged import pairs, places_in, slices_within, stable_order
from reco.types import Array, Mask

_VALUES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class SharedValues:
    """`--same` or `--different` on a column in which an item may have several values."""

    must_share: bool
    ruled: Mask
    """False for the items that list nothing under this rule."""
    values: Csr
    entries: Array
    """Each (item, value) as by `pairs`, ascending."""
    common: Array
    """uint64 by item: a bit for each of the 64 commonest values that it has."""
    rare: Array
    """uint64 by item: its other values that recur, several to a bit. A bit in common is a maybe."""

    @classmethod
    def build(cls, values: Csr, must_share: bool, ruled: Mask) -> "SharedValues":
        counts = np.bincount(values.columns)
        ranks = np.empty(len(counts), np.uint64)
        ranks[stable_order(counts.max() - counts)] = np.arange(len(counts))
        rank, items = ranks.take(values.columns), values.row_of_each()
        bits, (common, rare) = np.uint64(1) << rank % 64, np.zeros((2, len(values)), np.uint64)
        np.bitwise_or.at(common, items, bits * (rank < 64))
        np.bitwise_or.at(rare, items, bits * ((rank >= 64) & (counts.take(values.columns) > 1)))
        return cls(must_share, ruled, values, pairs(values.lengths, values.columns), common, rare)

    def allows(self, rows: Array, columns: Array) -> Mask:
        """Whether each item in `rows` may list another one in `columns`. The two broadcast."""
        shares = (self.common.take(rows) & self.common.take(columns)) != 0
        unsure = np.nonzero(((self.rare.take(rows) & self.rare.take(columns)) != 0) & ~shares)
        own, others = (np.broadcast_to(each, shares.shape)[unsure] for each in (rows, columns))
        found = np.zeros(len(own), bool)
        lengths = self.values.offsets.take(own + 1) - self.values.offsets.take(own)
        for some in slices_within(lengths, _VALUES_AT_ONCE):
            wanted = self.values.take(own[some])
            pair = wanted.row_of_each() + some.start
            looked_up = others.take(pair).astype(np.int64) << 32 | wanted.columns
            found[pair[places_in(self.entries, looked_up) >= 0]] = True
        shares[unsure] = found
        allowed: Mask = (shares == self.must_share) & self.ruled.take(rows)
        return allowed


@dataclass(frozen=True)
class Allowed:
    """Each array has one value for each item. A group is an int32 from 0, or −1 for none."""

    listable: Mask
    """Whether any list may hold it. False for every item without a group in a rule below."""
    same: Array | None = None
    """A neighbour must be in the item's own group."""
    different: tuple[Array, ...] = ()
    """In each of these, a neighbour must be in another group than the item."""
    shared: tuple[SharedValues, ...] = ()

    @property
    def differs_by_row(self) -> bool:
        return self.same is not None or bool(self.different or self.shared)

    def pairs(self, rows: Array, columns: Array) -> Mask:
        """Whether each item in `rows` may list the one in `columns`. The two broadcast.

        No item lists itself, and an item without a group in some rule lists nothing.
        """
        allowed: Mask = self.listable.take(columns) & (rows != columns)
        if self.same is not None:
            allowed &= self.same.take(rows) == self.same.take(columns)
        for groups in self.different:
            own = groups.take(rows)
            allowed &= (own != groups.take(columns)) & (own >= 0)
        for rule in self.shared:
            allowed &= rule.allows(rows, columns)
        return allowed
