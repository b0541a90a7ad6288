"""Read one set or sorted set per user out of Redis, into a Parquet file of memberships."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reco.config.serving import Pull, literal_ends
from reco.errors import InputError
from reco.progress import progress, say
from reco.serving.keys import shown
from reco.serving.server import Server, connected
from reco.storage import buffers, files
from reco.storage.new_file import new_file, open_to_write

_SCAN_COUNT = 500
_ROW_GROUP_ROWS = 1 << 19
_SCANS = {b"set": "SSCAN", b"zset": "ZSCAN"}
_RAW = pa.schema({"user_id": pa.binary(), "cause_id": pa.binary(), "score": pa.float64()})
_NARROWEST_FIRST = [pa.int64(), pa.string(), pa.binary()]

Members = dict[bytes, float | None]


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
        pulled, schema = _spool(_users(server, settings.match), spool)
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


def _users(server: Server, pattern: str) -> Iterator[dict[bytes, Members]]:
    """Batches of user id -> members."""
    prefix, suffix = (len(end.encode()) for end in literal_ends(pattern))
    skipped = 0
    for keys in _scan(server, pattern):
        users = {}
        for key, members in _read(server, keys).items():
            user = key[prefix : len(key) - suffix]
            if not user:
                skipped += len(members)
                continue
            if b"" in members:
                skipped += 1
                del members[b""]
            if members:
                users[user] = members
        yield users
    if skipped:
        say(f"Skipped {skipped:,} rows with an empty id.")


def _scan(server: Server, pattern: str) -> Iterator[list[bytes]]:
    """Each matching key once, though SCAN repeats some when the server resizes its table."""
    seen: set[bytes] = set()
    cursor = percent = 0
    with progress("pull", 100) as advance:
        while True:
            cursor, keys = server.client.scan(cursor, pattern, _SCAN_COUNT)
            new = [key for key in dict.fromkeys(keys) if key not in seen]
            seen.update(new)
            yield new
            # The cursor counts through the table with its bits reversed.
            reached = int(f"{cursor:064b}"[::-1], 2) * 100 >> 64 if cursor else 100
            advance(max(reached - percent, 0))
            percent = max(reached, percent)
            if not cursor:
                return


def _read(server: Server, keys: list[bytes]) -> dict[bytes, Members]:
    """The members of each key that still exists. Large sets are read a few hundred at a time."""
    pipeline = server.client.pipeline(transaction=False)
    for key in keys:
        pipeline.type(key)
    types = {
        k: found for k, found in zip(keys, pipeline.execute(), strict=True) if found != b"none"
    }
    for key, found in types.items():
        if found not in _SCANS:
            raise InputError(
                f"The key {shown(key)} holds a {found.decode()}, and pull reads only sets and "
                "sorted sets. Narrow --match so that it leaves this key out."
            )
    members: dict[bytes, Members] = {key: {} for key in types}
    cursors = dict.fromkeys(types, 0)
    while cursors:
        for key, cursor in cursors.items():
            pipeline.execute_command(_SCANS[types[key]], key, cursor, "COUNT", _SCAN_COUNT)
        replies = dict(zip(cursors, pipeline.execute(), strict=True))
        for key, (_, found) in replies.items():
            members[key].update(found if types[key] == b"zset" else dict.fromkeys(found))
        cursors = {key: cursor for key, (cursor, _) in replies.items() if cursor}
    return members


def _spool(batches: Iterable[dict[bytes, Members]], path: str) -> tuple[dict[str, int], Any]:
    """Write the rows as bytes. Returns their counts, and the narrowest schema that holds them."""
    types = {"user_id": pa.int64(), "cause_id": pa.int64()}
    users = rows = scored = 0
    with open_to_write(path) as file, pa.ipc.new_stream(file, _RAW) as stream:
        for batch in filter(None, batches):
            table = _rows(batch)
            stream.write_table(table)
            types = {name: _type_holding(table[name], types[name]) for name in types}
            users, rows = users + len(batch), rows + len(table)
            scored += len(table) - table["score"].null_count
    counts = {"users": users, "memberships": rows}
    return counts, pa.schema(types | ({"score": pa.float64()} if scored else {}))


def _rows(users: dict[bytes, Members]) -> Any:
    owners = np.repeat(np.arange(len(users)), [len(members) for members in users.values()])
    causes = [cause for members in users.values() for cause in members]
    # None becomes NaN, which no Redis score can be.
    scores = np.array([score for members in users.values() for score in members.values()], float)
    present = np.packbits(~np.isnan(scores), bitorder="little")
    columns = [
        _binary(list(users)).take(buffers.from_numpy(owners)),
        _binary(causes),
        pa.Array.from_buffers(
            pa.float64(), len(scores), list(map(pa.py_buffer, [present, scores]))
        ),
    ]
    return pa.Table.from_arrays(columns, schema=_RAW)


def _binary(values: list[bytes]) -> Any:
    """Not `pa.array`, which imports pandas."""
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    content = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), content).cast(pa.binary())


def _type_holding(ids: Any, at_least: Any) -> Any:
    """The narrowest type that gives every id back byte for byte, which keeps `007` apart from 7."""
    for id_type in _NARROWEST_FIRST[_NARROWEST_FIRST.index(at_least) : -1]:
        try:
            if pc.all(pc.equal(ids.cast(id_type).cast(pa.string()).cast(ids.type), ids)).as_py():
                return id_type
        except pa.ArrowInvalid:
            continue
    return pa.binary()


def _convert(spool: str, draft: BinaryIO, schema: Any) -> None:
    with pa.OSFile(spool) as rows, pq.ParquetWriter(draft, schema) as writer:
        group: list[Any] = []
        size = 0
        for batch in pa.ipc.open_stream(rows):
            if size >= _ROW_GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
            group.append(batch.select(schema.names).cast(schema))
            size += len(batch)
        writer.write_table(pa.Table.from_batches(group))
