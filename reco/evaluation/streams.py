"""The lists, the test rows and the train rows as one input, which one shuffle groups by user.

Each row gets a `tag` that says what it is. Because the three share their id columns, the scan's
usual rule for mixed types applies: ids match if they are written alike.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from reco.inputs.batches import Batch
from reco.inputs.rows import ID_ROLES, Arrays, Rows, keys_as, reversed_edges
from reco.inputs.source import Input
from reco.matrix.rewritten import rewritten
from reco.storage import buffers, ids
from reco.types import Array, IdType

TEST_ROW, TRAIN_ROW = 0, -1
"""The tag of a list's entry is its rank, from 1."""


def list_entries(lists: Input, at: int) -> Input:
    """`lists` has the roles `user`, `item` and `rank`. Entries past rank `at` are left out."""
    return rewritten(lists, partial(_list_entries, at))


def test_rows(test: Input) -> Input:
    return rewritten(test, _test_rows)


def train_rows(train: Rows, listed_role: str) -> Input:
    """The ids in `listed_role` become the `item`, since they are the ones that can be popular."""
    rewrite = partial(
        _train_rows, train.id_types, train.input.names, train.with_reverses, listed_role
    )
    return rewritten(train.input, rewrite)


def _list_entries(at: int, _: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in (batch for batch in batches if batch.rows):
        ranks = buffers.to_numpy(batch.arrays["rank"])
        counted = buffers.from_numpy(ranks <= at)
        arrays = {role: batch.arrays[role].filter(counted) for role in ID_ROLES}
        yield Batch(_tagged(arrays, ranks[ranks <= at]), 0, {})


def _test_rows(_: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Only these keep their warnings and skipped rows. The job has reported on the others."""
    return (replace(batch, arrays=_tagged(batch.arrays, TEST_ROW)) for batch in batches)


def _train_rows(
    id_types: Mapping[str, IdType],
    names: Mapping[str, str],
    with_reverses: bool,
    listed_role: str,
    _: int,
    batches: Iterator[Batch],
) -> Iterator[Batch]:
    for batch in (batch for batch in batches if batch.rows):
        arrays = batch.arrays | {
            role: ids.from_keys(keys_as(batch.arrays[role], id_type, names[role]), id_type)
            for role, id_type in id_types.items()
        }
        if listed_role == "item":
            yield Batch(_tagged(arrays, TRAIN_ROW), 0, {})
        if listed_role == "user" or with_reverses:
            yield Batch(_tagged(reversed_edges(arrays), TRAIN_ROW), 0, {})


def _tagged(arrays: Arrays, tags: Array | int) -> Arrays:
    column = np.full(len(arrays["user"]), tags, np.int32)
    return {role: _comparable(arrays[role]) for role in ID_ROLES} | {
        "tag": buffers.from_numpy(column)
    }


def _comparable(array: pa.Array) -> pa.Array:
    """Bytes are written in hex, which is how a text file of test rows has them."""
    is_bytes = pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type)
    return ids.to_text(array) if is_bytes or pa.types.is_fixed_size_binary(array.type) else array
