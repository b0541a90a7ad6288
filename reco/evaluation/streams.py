"""The lists, the test rows and the train rows as one input, which one shuffle groups by user.

Each row gets a `tag` that says what it is. Because the three share their id columns, the scan's
usual rule for mixed types applies: ids match if they are written alike. Where the train rows have
times, every row also gets a `time`, and the flag `LEFT` on the rows whose time counts.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from reco.inputs.batches import Batch
from reco.inputs.columns import LEFT, RIGHT
from reco.inputs.source import Input
from reco.matrix.keyed_rows import ID_ROLES, Arrays, Rows, keys_as, reversed_edges
from reco.matrix.rewritten import rewritten
from reco.storage import buffers, ids
from reco.types import Array, IdType, Mask

TEST_ROW, TRAIN_ROW, TRAIN_ROW_NOT_SEEN, ONLY_SEEN, MODELS_ROW = 0, -1, -2, -3, -4
"""The tag of a list's entry is its rank, from 1. A train row counts for popularity, and as seen
unless `--seen` says otherwise. A row that the job's filters left out may still count as seen."""


def is_train_row(tags: Array) -> Mask:
    return np.isin(tags, [TRAIN_ROW, TRAIN_ROW_NOT_SEEN])


def list_entries(lists: Input, at: int, has_times: bool) -> Input:
    """`lists` has the roles `user`, `item` and `rank`. Entries past rank `at` are left out."""
    return rewritten(lists, partial(_list_entries, at, has_times))


def test_rows(test: Input, has_times: bool) -> Input:
    return rewritten(test, partial(_test_rows, has_times))


def models_rows(rows: Input, both_sides: bool, has_times: bool) -> Input:
    """The rows that the result's `--lists` or `--model` was made from: the left ones, or all."""
    sides = (LEFT, RIGHT) if both_sides else (LEFT,)
    return rewritten(rows, partial(_models_rows, sides, has_times))


def train_rows(train: Rows, listed_role: str, predicts_input_rows: bool, has_times: bool) -> Input:
    """The ids in `listed_role` become the `item`, since they are the ones that can be popular."""
    side = LEFT if predicts_input_rows else RIGHT  # The rows that score, or else `--to-where`.
    reading = train.id_types, train.input.names, train.with_reverses
    return rewritten(train.input, partial(_train_rows, *reading, listed_role, side, has_times))


def _list_entries(at: int, has_times: bool, _: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in (batch for batch in batches if batch.rows):
        ranks = buffers.to_numpy(batch.arrays["rank"])
        yield _kept(batch.arrays, ranks, ranks <= at, has_times)


def _test_rows(has_times: bool, _: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Only these keep their warnings and skipped rows. The job has reported on the others."""
    for batch in batches:
        yield replace(batch, arrays=_tagged(batch.arrays, TEST_ROW, has_times))


def _models_rows(
    sides: tuple[str, ...], has_times: bool, _: int, batches: Iterator[Batch]
) -> Iterator[Batch]:
    for batch in (batch for batch in batches if batch.rows):
        used = np.zeros(batch.rows, bool)
        for side in sides:
            used |= buffers.to_numpy(batch.arrays[side]) if side in batch.arrays else True
        arrays = {role: batch.arrays[role] for role in ID_ROLES}
        yield _kept(arrays, np.full(batch.rows, MODELS_ROW), used, has_times)


def _train_rows(
    id_types: Mapping[str, IdType],
    names: Mapping[str, str],
    with_reverses: bool,
    listed_role: str,
    popular_side: str,
    has_times: bool,
    _: int,
    batches: Iterator[Batch],
) -> Iterator[Batch]:
    for batch in (batch for batch in batches if batch.rows):
        arrays = batch.arrays | {
            role: ids.from_keys(keys_as(batch.arrays[role], id_type, names[role]), id_type)
            for role, id_type in id_types.items()
        }
        chosen, seen = (
            buffers.to_numpy(arrays[role]) if role in arrays else np.ones(batch.rows, bool)
            for role in (popular_side, RIGHT)
        )
        tags = np.where(chosen, np.where(seen, TRAIN_ROW, TRAIN_ROW_NOT_SEEN), ONLY_SEEN)
        if listed_role == "item":
            yield _kept(arrays, tags, chosen | seen, has_times)
        if listed_role == "user" or with_reverses:
            yield _kept(reversed_edges(arrays), tags, chosen | seen, has_times)


def _kept(arrays: Arrays, tags: Array, kept: Mask, has_times: bool) -> Batch:
    if not kept.all():
        arrays = {role: array.filter(buffers.from_numpy(kept)) for role, array in arrays.items()}
    return Batch(_tagged(arrays, tags[kept], has_times), 0, {})


def _tagged(arrays: Arrays, tags: Array | int, has_times: bool) -> Arrays:
    column = np.full(len(arrays["user"]), tags, np.int32)
    tagged = {role: comparable(arrays[role]) for role in ID_ROLES}
    if has_times:
        tagged["time"] = arrays.get("time", buffers.from_numpy(np.zeros(len(column), np.int64)))
        tagged[LEFT] = buffers.from_numpy(is_train_row(column))
    return tagged | {"tag": buffers.from_numpy(column)}


def comparable(array: pa.Array) -> pa.Array:
    """Bytes are written in hex, which is how a text file of test rows has them."""
    is_bytes = pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type)
    return ids.to_text(array) if is_bytes or pa.types.is_fixed_size_binary(array.type) else array
