"""Bulk writing in Redis' own protocol.

redis-py runs Python for every argument, which takes longer than the server does to store it.
Here Arrow encodes whole columns, and Python runs once per sorted set.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.storage import buffers, ids

BATCH_ROWS = 8192
"""Also the most members in one ZADD, so that no command holds the server up for long."""

_NOTHING, _DOLLAR, _CRLF = map(buffers.text_scalar, ["", "$", "\r\n"])

Note = TypeVar("Note")


@dataclass(frozen=True)
class Members:
    """Consecutive rows of one sorted set, encoded as the arguments of a ZADD."""

    owner: bytes
    count: int
    encoded: memoryview

    def zadd(self, key: bytes) -> bytes:
        return b"*%d\r\n$4\r\nZADD\r\n%b" % (2 + 2 * self.count, bulk(key)) + self.encoded


def bulk(value: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(value), value)


def id_bytes(array: Any) -> list[bytes]:
    return list(ids.to_text(array).cast(pa.binary()).to_pylist())


def member_batches(table: Any) -> Iterator[list[Members]]:
    """Encode rows of (owner, member, score), sorted by owner. A set may span several batches."""
    for batch in table.to_batches(BATCH_ROWS):
        if len(batch):
            yield _encoded(*batch.columns)


def _encoded(owners: Any, members: Any, scores: Any) -> list[Members]:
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
        Members(name, count, content.data[start:stop])
        for name, count, start, stop in zip(names, counts, cuts[:-1], cuts[1:], strict=True)
    ]


def _framed(values: Any) -> tuple[Any, Any]:
    """Each value's `$LENGTH` line, and the value."""
    lengths = pc.binary_length(values).cast(pa.string())
    return pc.binary_join_element_wise(_DOLLAR, lengths, _NOTHING), values


@dataclass(frozen=True)
class Batch(Generic[Note]):
    commands: list[bytes]
    note: Note


def pipelined(client: Any, batches: Iterable[Batch[Note]]) -> Iterator[tuple[Note, list[Any]]]:
    """Send batches down one connection, and yield each one's note with its replies.

    One batch is always sent ahead, so the server works while the next is being encoded. The first
    error reply is raised once the server has dealt with everything sent.
    """
    pool = client.connection_pool
    # Not one of the pool's own: an interrupt leaves it with replies unread.
    connection = pool.connection_class(**pool.connection_kwargs)
    unanswered: list[Batch[Note]] = []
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


def _answered(connection: Any, unanswered: list[Batch[Note]]) -> tuple[Note, list[Any]]:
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
    return batch.note, replies
