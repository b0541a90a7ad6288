"""Read one set or sorted set per user out of Redis, into a Parquet file of memberships."""

import hashlib
import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reco.config.serving import Pull, literal_ends
from reco.errors import InputError
from reco.progress import progress, say
from reco.serving.redis.keys import shown
from reco.serving.redis.server import Server, connected
from reco.storage import buffers, files
from reco.storage.destination import new_file, open_to_write

_ROW_GROUP_ROWS = 1 << 19
_ROW_GROUP_BYTES = 32 << 20
_RAW = pa.schema({"user_id": pa.binary(), "cause_id": pa.binary(), "score": pa.float64()})
_NARROWEST_FIRST = [pa.int64(), pa.string(), pa.binary()]
SCAN_COUNT = 500
BATCH_BYTES = 32 << 20
_PYTHON_BYTES_PER_ROW = 100
_LONGEST_KEPT_WHOLE = 32
_SCAN_COMMANDS = {b"set": "SSCAN", b"zset": "ZSCAN"}

Scores = dict[bytes, float | None]
"""Member -> score, which is None in a plain set."""


class Page(NamedTuple):
    """Some of one user's items. None of them is in another page."""

    user: bytes
    scores: Scores
    is_first: bool


@dataclass
class _SetScan:
    """How far one key has been read."""

    key: bytes
    command: str
    cursor: int = 0
    seen: set[bytes] = field(default_factory=set)
    has_rows: bool = False

    def advance(self, cursor: int, found: list[bytes] | list[tuple[bytes, float]]) -> Scores:
        """The members of a reply that no earlier reply had."""
        scores: Scores = dict(found) if self.command == "ZSCAN" else dict.fromkeys(found)  # type: ignore[arg-type]
        if self.cursor or cursor:
            scores = {id: score for id, score in scores.items() if _is_new(id, self.seen)}
        self.cursor = cursor
        return scores


def pages(server: Server, pattern: str) -> Iterator[list[Page]]:
    """Every membership once, less those with an empty id, in batches of about `BATCH_BYTES`."""
    prefix, suffix = (len(end.encode()) for end in literal_ends(pattern))
    skipped = 0
    for replies in _replies(server, pattern):
        batch = []
        for scan, scores in replies:
            user = scan.key[prefix : len(scan.key) - suffix]
            if not user:
                skipped += len(scores)
                continue
            if b"" in scores:
                skipped += 1
                del scores[b""]
            if scores:
                batch.append(Page(user, scores, not scan.has_rows))
                scan.has_rows = True
        yield batch
    if skipped:
        say(f"Skipped {skipped:,} rows with an empty id.")


def _replies(server: Server, pattern: str) -> Iterator[list[tuple[_SetScan, Scores]]]:
    """One round trip at a time, which asks each of several keys for its next members.

    Redis cannot limit a reply's bytes. So the first trip asks one key, and each later one as many
    as would fit if all sent a full reply of the longest id seen so far.
    """
    pipeline = server.client.pipeline(transaction=False)
    width, longest_member = 1, 0
    for keys in _matching_keys(server, pattern):
        waiting = deque(_scans(server, keys))
        longest_key = max(map(len, keys), default=0)
        while waiting:
            asked = [waiting.popleft() for _ in range(min(width, len(waiting)))]
            for scan in asked:
                pipeline.execute_command(scan.command, scan.key, scan.cursor, "COUNT", SCAN_COUNT)
            found = [
                (scan, scan.advance(*reply))
                for scan, reply in zip(asked, pipeline.execute(), strict=True)
            ]
            # Unfinished keys go first, so that few sets of seen members are held at once.
            waiting.extendleft(scan for scan in asked if scan.cursor)
            lengths = (max(map(len, scores), default=0) for _, scores in found)
            longest_member = max(longest_member, *lengths)
            row_bytes = longest_key + longest_member + _PYTHON_BYTES_PER_ROW
            width = max(1, BATCH_BYTES // (SCAN_COUNT * row_bytes))
            yield found


def _matching_keys(server: Server, pattern: str) -> Iterator[list[bytes]]:
    seen: set[bytes] = set()
    cursor = percent = 0
    with progress("pull", 100) as advance:
        while True:
            cursor, keys = server.client.scan(cursor, pattern, SCAN_COUNT)
            yield [key for key in cast(list[bytes], keys) if _is_new(key, seen)]
            # The cursor counts through the table with its bits reversed.
            reached = int(f"{cursor:064b}"[::-1], 2) * 100 >> 64 if cursor else 100
            advance(max(reached - percent, 0))
            percent = max(reached, percent)
            if not cursor:
                return


def _is_new(name: bytes, seen: set[bytes]) -> bool:
    """A scan repeats names when the server resizes its table. Long ones are noted by a hash."""
    if len(name) > _LONGEST_KEPT_WHOLE:
        name = hashlib.blake2b(name, digest_size=_LONGEST_KEPT_WHOLE + 1).digest()
    if name in seen:
        return False
    seen.add(name)
    return True


def _scans(server: Server, keys: list[bytes]) -> Iterator[_SetScan]:
    """One for each key that still exists."""
    pipeline = server.client.pipeline(transaction=False)
    for key in keys:
        pipeline.type(key)
    for key, found in zip(keys, pipeline.execute(), strict=True):
        if found in _SCAN_COMMANDS:
            yield _SetScan(key, _SCAN_COMMANDS[found])
        elif found != b"none":
            raise InputError(
                f"The key {shown(key)} holds a {found.decode()}, and pull reads only sets and "
                "sorted sets. Narrow --match so that it leaves this key out."
            )


def pull(uri: str, settings: Pull) -> dict[str, int]:
    if not files.name_of(uri).endswith(".parquet") or os.path.isdir(uri):
        raise InputError(f"{files.shown(uri)} cannot be the output: name a FILE.parquet.")
    # The ids' types are known only after the last key, so the rows wait on disk as bytes.
    with (
        new_file(uri, settings.overwrite) as draft,
        connected(settings.redis) as server,
        tempfile.TemporaryDirectory(prefix="reco-") as folder,
    ):
        _refuse_cluster(server)
        spool = os.path.join(folder, "rows.arrow")
        pulled, schema = _spool(pages(server, settings.match), spool)
        if not pulled["users"]:
            raise InputError(
                f"No key of Redis at {server.address} matches {settings.match!r}, so nothing was "
                "written. Check the pattern, and the database number that ends the URL."
            )
        _convert(spool, draft, schema)
    return pulled


def _refuse_cluster(server: Server) -> None:
    hello = server.client.execute_command("HELLO")
    if dict(zip(hello[::2], hello[1::2], strict=True))[b"mode"] == b"cluster":
        raise InputError(
            f"Redis at {server.address} is part of a Redis Cluster, where a scan sees only one "
            "node's keys. Pull from a server that holds them all."
        )


def _spool(batches: Iterable[list[Page]], path: str) -> tuple[dict[str, int], pa.Schema]:
    """Write the rows as bytes. Returns their counts, and the narrowest schema that holds them."""
    types = {"user_id": pa.int64(), "cause_id": pa.int64()}
    users = rows = scored = 0
    with open_to_write(path) as file, pa.ipc.new_stream(file, _RAW) as stream:
        for batch in filter(None, batches):
            table = _rows(batch)
            stream.write_table(table)
            types = {name: _type_holding(table[name], types[name]) for name in types}
            users += sum(page.is_first for page in batch)
            rows += len(table)
            scored += len(table) - table["score"].null_count
    counts = {"users": users, "memberships": rows}
    return counts, pa.schema(types | ({"score": pa.float64()} if scored else {}))


def _rows(batch: list[Page]) -> pa.Table:
    page_of_row = np.repeat(np.arange(len(batch)), [len(page.scores) for page in batch])
    # None becomes NaN, which no Redis score can be.
    scores = np.array([score for page in batch for score in page.scores.values()], float)
    present = np.packbits(~np.isnan(scores), bitorder="little")
    columns = [
        _binary([page.user for page in batch]).take(buffers.from_numpy(page_of_row)),
        _binary([cause for page in batch for cause in page.scores]),
        pa.Array.from_buffers(
            pa.float64(), len(scores), list(map(pa.py_buffer, [present, scores]))
        ),
    ]
    return pa.Table.from_arrays(columns, schema=_RAW)


def _binary(values: list[bytes]) -> pa.Array:
    """Not `pa.array`, which imports pandas."""
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    content = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), content).cast(pa.binary())


def _type_holding(ids: pa.ChunkedArray, at_least: pa.DataType) -> pa.DataType:
    """The narrowest type that gives every id back byte for byte, which keeps `007` apart from 7."""
    for id_type in _NARROWEST_FIRST[_NARROWEST_FIRST.index(at_least) : -1]:
        try:
            if pc.all(pc.equal(ids.cast(id_type).cast(pa.string()).cast(ids.type), ids)).as_py():
                return id_type
        except pa.ArrowInvalid:
            continue
    return pa.binary()


def _convert(spool: str, draft: BinaryIO, schema: pa.Schema) -> None:
    with pa.OSFile(spool) as stream, pq.ParquetWriter(draft, schema) as writer:
        group: list[pa.RecordBatch] = []
        rows = size = 0
        for batch in pa.ipc.open_stream(stream):
            if rows >= _ROW_GROUP_ROWS or size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, rows, size = [], 0, 0
            group.append(batch.select(schema.names).cast(schema))
            rows, size = rows + len(batch), size + group[-1].nbytes
        writer.write_table(pa.Table.from_batches(group))
