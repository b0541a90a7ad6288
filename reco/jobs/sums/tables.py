"""Ranked lists as the rows of a part."""

from typing import Any

import numpy as np
import pyarrow as pa

from reco.engine.checkpoints import Checkpoint
from reco.errors import InputError
from reco.jobs import keys
from reco.jobs.ranges import deliver
from reco.kernels.ragged import spans
from reco.kernels.weighted_lists import Ranked
from reco.storage.buffers import from_numpy


def check_names(*names: str) -> None:
    """A result's columns are partly named after the input's."""
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"The result would have two columns called {name!r}. Rename that id column."
            )


def deliver_lists(
    part_uri: str, ranked: Ranked, id_columns: dict[str, Any], more: dict[str, Any]
) -> Checkpoint:
    """`id_columns` has, by their names, the id of each row of `ranked` and of each target."""
    (row_name, row_ids), (target_name, target_ids) = id_columns.items()
    columns = {
        row_name: keys.take(row_ids, ranked.row_of_each()),
        target_name: keys.take(target_ids, ranked.targets),
        "rank": from_numpy(spans(np.ones_like(ranked.lengths), ranked.lengths).astype(np.int32)),
        "score": from_numpy(ranked.scores),
    }
    return deliver(part_uri, pa.table(columns | more), int(np.count_nonzero(ranked.lengths)))
