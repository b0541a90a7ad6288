"""The directory: every cause's id, and where its own list is on the shelves."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from reco.jobs.sums.lookup import overlap, positions
from reco.jobs.sums.shelves import Shelves
from reco.kernels.index import Memberships
from reco.kernels.ragged import offsets_of
from reco.kernels.weighted_lists import Held, cells_for
from reco.storage.array_files import ArrayFile
from reco.types import Array


def locate(
    wanted: Any, shelves: Shelves, owners: Iterable[tuple[int, Any, Array]]
) -> dict[str, Array]:
    """The `first_cell` and `cell_count` of the list of each of the ascending keys `wanted`.

    `owners` gives a shelf's number, and the keys and lengths of all its lists. A key without a
    list gets no cells.
    """
    first_cell, cell_count = np.zeros(len(wanted), np.int64), np.zeros(len(wanted), np.int32)
    starts = shelves.starts
    for number, owner_keys, lengths in owners:
        among, counts = overlap(wanted, owner_keys), cells_for(lengths)
        places = positions(owner_keys, wanted[among])
        found = np.flatnonzero(places >= 0)
        first_cell[among][found] = offsets_of(counts).take(places.take(found)) + starts[number]
        cell_count[among][found] = counts.take(places.take(found))
    return {"first_cell": first_cell, "cell_count": cell_count}


def lists_held(directory: ArrayFile, memberships: Memberships, weights: Array | None) -> Held:
    """The lists of each user's causes."""
    located = (directory.map(n).take(memberships.causes) for n in ("first_cell", "cell_count"))
    first_cell, cell_count = located
    return Held(memberships.offsets, first_cell, cell_count, weights)
