"""A few ids' memberships, after the filters of `reco similar`, straight from the input.

This shares no code with the job's index, which is what makes `reco explain` a check on it.
A membership is left if its user passes --max-memberships and its item then passes --min-members.
Each question below is one more reading of the input, and is asked only if its filter is set.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.similar import Similar
from reco.matrix.keyed_rows import Rows, other_role
from reco.storage import buffers
from reco.types import Array, Keys

_LEAST_BYTES_TO_MERGE = 16 << 20


def distinct_pairs(rows: Rows, role: str, keys: Keys, most: int | None = None) -> pa.Table:
    """The memberships of `keys`, as `key`, `partner` and any `weight`, sorted by the first two.

    With `most`, each key keeps only that many partners, and memory is bounded accordingly.
    """
    held: list[pa.Table] = []
    for table in rows.matching(role, keys):
        names = {role: "key", other_role(role): "partner", "weight": "weight"}
        present = [name for name in names if name in table.column_names]
        held.append(table.select(present).rename_columns([names[name] for name in present]))
        if sum(each.nbytes for each in held) > 2 * held[0].nbytes + _LEAST_BYTES_TO_MERGE:
            held = [_merged(held, most)]
    return _merged(held, most)


def _merged(tables: list[pa.Table], most: int | None) -> pa.Table:
    table = pa.concat_tables(tables)
    sums = [("weight", "sum")] if "weight" in table.column_names else []
    table = table.group_by(["key", "partner"], use_threads=False).aggregate(sums)
    table = table.rename_columns([name.removesuffix("_sum") for name in table.column_names])
    table = table.sort_by([("key", "ascending"), ("partner", "ascending")])
    if most is None:
        return table
    group = buffers.to_numpy(buffers.whole(table["key"]).dictionary_encode().indices)
    return table.filter(np.arange(len(table)) - np.searchsorted(group, group) < most)


def sizes(pairs: pa.Table, keys: Keys) -> Array:
    """How many rows each of the distinct `keys` has in `pairs`."""
    positions = buffers.to_numpy(pc.index_in(pairs["key"], value_set=keys))
    return np.bincount(positions, minlength=len(keys))


class FilteredInput:
    """Applies --max-memberships and --min-members to a few ids at a time."""

    def __init__(self, rows: Rows, settings: Similar) -> None:
        self._rows = rows
        self._most_memberships = settings.max_memberships
        self._least_users = settings.min_members

    def with_partners_left(self, role: str, pairs: pa.Table) -> pa.Table:
        """The `pairs` whose partner passes its filter. Their `key` is an id in `role`."""
        partners = pairs["partner"].unique()
        left = self._users_left(partners) if role == "item" else self.items_left(partners)
        return pairs.filter(pc.is_in(pairs["partner"], value_set=left))

    def _users_left(self, users: Keys) -> Keys:
        if self._most_memberships is None or not len(users):
            return users
        pairs = distinct_pairs(self._rows, "user", users, self._most_memberships + 1)
        return users.filter(sizes(pairs, users) <= self._most_memberships)

    def items_left(self, items: Keys) -> Keys:
        """Count a sample of each item's users, and a larger one only if it falls short."""
        if self._least_users == 1 or not len(items):
            return items  # Each has at least the user through which it was found.
        left = []
        most = self._least_users * (1 if self._most_memberships is None else 8)
        while len(items):
            sample = distinct_pairs(self._rows, "item", items, most)
            passes = sizes(self.with_partners_left("item", sample), items) >= self._least_users
            left.append(items.filter(passes))
            items = items.filter(~passes & (sizes(sample, items) == most))
            most *= 16
        return pa.concat_arrays(left)
