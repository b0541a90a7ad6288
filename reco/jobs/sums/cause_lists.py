"""Putting the lists of `--lists` on shelves, where they are lists of causes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reco.jobs import keys
from reco.jobs.machine_cache import nearby
from reco.jobs.receipts import Receipt
from reco.jobs.stages import Run
from reco.jobs.sums.directory import locate
from reco.jobs.sums.lookup import Key, positions
from reco.jobs.sums.shelves import Shelves, write_shelf
from reco.jobs.sums.side_inputs import Side
from reco.kernels.index import CELL
from reco.kernels.ragged import Array, slices_within
from reco.kernels.weighted_lists import cells_for, lay_out, normalized
from reco.storage import files
from reco.storage.bundles import Bundle, write_bundle

_BYTES_PER_ROW = 48


@dataclass(frozen=True)
class ShelveListsTask:
    label: str
    lists: Side
    bounds: tuple[Key | None, Key | None]
    catalogue: files.Stored
    normalize: bool
    uri: str


def shelve_lists(
    run: Run, lists: Side, catalogue: Any, normalize: bool
) -> tuple[Shelves, dict[str, Array]]:
    """The shelves, as few as memory allows, and where each cause's list is on them."""
    lengths = np.zeros(len(catalogue), np.int64)
    for owners, counts in lists.lengths():
        lengths[positions(catalogue, owners)] += counts
    cuts = list(slices_within(cells_for(lengths) * CELL * _BYTES_PER_ROW, run.grain.memory))
    stored = write_bundle(run.uri("catalogue"), {"keys": catalogue})
    tasks = [
        ShelveListsTask(
            f"shelf {number + 1} of {len(cuts)} of --lists",
            lists,
            (
                catalogue[cut.start].as_py(),
                catalogue[cut.stop].as_py() if cut.stop < len(catalogue) else None,
            ),
            stored,
            normalize,
            run.uri("shelves", str(number)),
        )
        for number, cut in enumerate(cuts)
    ]
    receipts = run.stage("shelve", shelve_some_lists, len(tasks), lambda: tasks)
    shelves = Shelves.of(receipts, len(catalogue))
    by_shelf = ((number, catalogue[cut], lengths[cut]) for number, cut in enumerate(cuts))
    return shelves, locate(catalogue, shelves, by_shelf)


def shelve_some_lists(task: ShelveListsTask) -> Receipt:
    catalogue = Bundle(*nearby([task.catalogue])).read_keys("keys")
    lists = task.lists.between(*task.bounds)
    targets, scores = keys.finder(catalogue)(lists.columns.pop("cause")), lists.columns["score"]
    if task.normalize:
        scores = normalized(lists.lengths, scores)
    return write_shelf(task.uri, lay_out(lists.lengths, targets, scores, len(catalogue)), {})
