"""Which neighbours each cause may list."""

from dataclasses import dataclass

from reco.types import Array, Mask


@dataclass(frozen=True)
class Allowed:
    """Each array has one value for each cause. A group is an int32 from 0, or −1 for none."""

    listable: Mask
    """Whether any list may hold it. False for every cause without a group in a rule below."""
    same: Array | None = None
    """A neighbour must be in the cause's own group."""
    different: tuple[Array, ...] = ()
    """In each of these, a neighbour must be in another group than the cause."""

    @property
    def differs_by_row(self) -> bool:
        return self.same is not None or bool(self.different)

    def pairs(self, rows: Array, columns: Array) -> Mask:
        """Whether each cause in `rows` may list the one in `columns`. The two broadcast.

        No cause lists itself, and a cause without a group in some rule lists nothing.
        """
        allowed: Mask = self.listable.take(columns) & (rows != columns)
        if self.same is not None:
            allowed &= self.same.take(rows) == self.same.take(columns)
        for groups in self.different:
            own = groups.take(rows)
            allowed &= (own != groups.take(columns)) & (own >= 0)
        return allowed
