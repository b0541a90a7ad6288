"""The test rows, and the accuracy figures that follow from where they were ranked."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from reco.results.lists import keys_of
from reco.storage import buffers, ids

Indexes = NDArray[np.int64]


class Catalogue:
    """Numbers the distinct ids of a test column, and finds other ids among them."""

    def __init__(self, column: Any) -> None:
        encoded = keys_of(column).dictionary_encode()
        self.indexes: Indexes = buffers.to_numpy(encoded.indices).astype(np.int64)
        """Of the column's own rows."""
        self.ids = ids.from_keys(encoded.dictionary, column.type)

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, others: Any) -> Indexes:
        """Each one's index, or −1. Ids of different types match if they are written alike."""
        form = keys_of if others.type == self.ids.type else ids.to_text
        found = pc.index_in(form(others), value_set=form(self.ids)).fill_null(-1)
        return buffers.to_numpy(found).astype(np.int64)


class HeldOut:
    """Distinct (user, item) pairs, in memory."""

    def __init__(self, table: Any) -> None:
        self.users, self.items = Catalogue(table["user"]), Catalogue(table["item"])
        codes = np.sort(self.users.indexes * len(self.items) + self.items.indexes)
        self._codes = codes[np.diff(codes, prepend=-1) > 0]
        self.pair_users, self.pair_items = np.divmod(self._codes, len(self.items))

    def holds(self, users: Indexes, items: Indexes) -> NDArray[np.bool_]:
        return is_among(users * len(self.items) + items, self._codes) & (items >= 0)

    def figures(self, hit_users: Indexes, hit_ranks: Indexes, at: int) -> dict[str, float]:
        """Means over all test users, from each hit's user and rank (1 to `at`)."""
        sizes = np.bincount(self.pair_users)
        hits = np.bincount(hit_users, minlength=len(sizes))
        gains = np.bincount(hit_users, 1 / np.log2(hit_ranks + 1), minlength=len(sizes))
        ideal_gains = np.cumsum(1 / np.log2(np.arange(sizes.max()) + 2))
        return {
            "recall": float(np.mean(hits / sizes)),
            "ndcg": float(np.mean(gains / ideal_gains[np.minimum(sizes, at) - 1])),
            "precision": float(np.mean(hits) / at),
            "hit_rate": float(np.mean(hits > 0)),
        }


def is_among(values: Indexes, ordered: Indexes) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = np.searchsorted(ordered, values, "right") > np.searchsorted(
        ordered, values
    )
    return found
