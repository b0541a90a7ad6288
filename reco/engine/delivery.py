"""Top-N lists as the rows of one part of the result."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import pyarrow as pa

from reco.engine.checkpoints import Checkpoint
from reco.errors import InputError
from reco.kernels.matrices import TopN
from reco.kernels.ragged import spans
from reco.storage import files, keys
from reco.storage.buffers import from_numpy
from reco.storage.parts import write_part


def refuse_repeated_names(*names: str) -> None:
    """Given a result's columns other than `rank` and `score`. Some are named after the input's."""
    for name in names:
        if [*names, "rank", "score"].count(name) > 1:
            raise InputError(
                f"The result would have two columns called {name!r}. Rename that id column."
            )


def deliver(
    uri: str,
    lists: TopN,
    names: tuple[str, str],
    row_ids: pa.Array,
    column_ids: pa.Array,
    more: Mapping[str, pa.Array],
) -> Checkpoint:
    """Write the part: the two id columns under their `names`, `rank`, `score`, and any `more`."""
    columns = {
        names[0]: keys.take(row_ids, lists.row_of_each()),
        names[1]: keys.take(column_ids, lists.columns),
        "rank": from_numpy(spans(np.ones_like(lists.lengths), lists.lengths).astype(np.int32)),
        "score": from_numpy(lists.scores),
        **more,
    }
    part = write_part(uri, pa.table(columns), int(np.count_nonzero(lists.lengths)))
    return Checkpoint([files.Stored(uri, part.size, part.crc32)], asdict(part))
