"""Bulk writing in Redis' own protocol.

redis-py runs Python for every argument, which takes longer than the server does to store it.
Here Arrow encodes whole columns, and Python runs once per sorted set.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.storage import buffers, ids
from reco.types import Array

if TYPE_CHECKING:
    from redis import Connection, Redis

BATCH_ROWS = 8192
"""Also the most members in one ZADD, so that no command holds the server up for long."""
BATCH_BYTES = 1 << 20
"""The most bytes of ids in a batch, unless it is a single row."""

_NOTHING, _DOLLAR, _CRLF = map(buffers.text_scalar, ["", "$", "\r\n"])

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class SetChunk:
    """Consecutive rows of one sorted set, encoded as the arguments of a ZADD."""

    owner: bytes
    count: int
    encoded: memoryview

    def zadd(self, key: bytes) -> bytes:
        return b"*%d\r\n$4\r\nZADD\r\n%b" % (2 + 2 * self.count, bulk(key)) + self.encoded


def bulk(value: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(value), value)


def id_bytes(array: pa.Array) -> list[bytes]:
    return list(ids.to_text(array).cast(pa.binary()).to_pylist())


def chunk_batches(table: pa.Table) -> Iterator[list[SetChunk]]:
    """Encode rows of (owner, member, score), sorted by owner. A set may span several batches."""
    for batch in table.to_batches(BATCH_ROWS):
        owners, members, _ = batch.columns
        bytes_before = _id_offsets(owners) + _id_offsets(members)
        start = 0
        while start < len(batch):
            fitting = bytes_before.searchsorted(bytes_before[start] + BATCH_BYTES, "right") - 1
            stop = max(int(fitting), start + 1)
            yield _encoded(*batch[start:stop].columns)
            start = stop


def _id_offsets(column: pa.Array) -> Array:
    """Where each id starts, and the last one ends, in bytes (int64)."""
    if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return buffers.offsets_and_bytes(column)[0].astype(np.int64)
    return np.arange(len(column) + 1) * int(column.type.byte_width)


def _encoded(owners: pa.Array, members: pa.Array, scores: pa.Array) -> list[SetChunk]:
    # Arrow prints the shortest decimal that reads back as the same double.
    arguments = [*_framed(scores.cast(pa.string())), *_framed(ids.to_text(members))]
    rows = pc.binary_join_element_wise(*arguments, _NOTHING, _CRLF)
    offsets, content = buffers.offsets_and_bytes(rows)

    keys = ids.to_keys(owners, owners.type)
    changes = buffers.to_numpy(pc.not_equal(keys[1:], keys[:-1]))
    bounds = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(keys)]])
    names = id_bytes(owners.take(buffers.from_numpy(bounds[:-1])))
    counts, cuts = np.diff(bounds).tolist(), offsets[bounds].tolist()
    return [
        SetChunk(name, count, content.data[start:stop])
        for name, count, start, stop in zip(names, counts, cuts[:-1], cuts[1:], strict=True)
    ]


def _framed(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each value's `$LENGTH` line, and the value."""
    lengths = pc.binary_length(values).cast(pa.string())
    return pc.binary_join_element_wise(_DOLLAR, lengths, _NOTHING), values


@dataclass(frozen=True)
class Batch(Generic[Tag]):
    commands: list[bytes]
    tag: Tag
    """Whatever the sender needs to interpret the replies."""


def pipelined(client: "Redis", batches: Iterable[Batch[Tag]]) -> Iterator[tuple[Tag, list[object]]]:
    """Send batches down one connection, and yield each one's tag with its replies.

    One batch is always sent ahead, so the server works while the next is being encoded. The first
    error reply is raised once the server has dealt with everything sent.
    """
    pool = client.connection_pool
    # Not one of the pool's own: an interrupt leaves it with replies unread.
    connection = pool.connection_class(**pool.connection_kwargs)
    unanswered: list[Batch[Tag]] = []
    try:
        for batch in batches:
            connection.send_packed_command([b"".join(batch.commands)], check_health=False)
            unanswered.append(batch)
            if len(unanswered) > 1:
                yield _answered(connection, unanswered)
        if unanswered:
            yield _answered(connection, unanswered)
    finally:
        connection.disconnect()


def _answered(connection: "Connection", unanswered: list[Batch[Tag]]) -> tuple[Tag, list[object]]:
    from redis import ResponseError

    batch = unanswered.pop(0)
    replies = []
    try:
        for _ in batch.commands:
            replies.append(connection.read_response())
    except ResponseError:
        owed = sum(len(sent.commands) for sent in [batch, *unanswered]) - len(replies) - 1
        for _ in range(owed):
            with suppress(ResponseError):
                connection.read_response()
        raise
    return batch.tag, replies
