"""Read one set or sorted set per user out of Redis, into a Parquet file of memberships."""

import os
import tempfile
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reco.config.serving import Pull
from reco.errors import InputError
from reco.serving.redis.scanning import Page, pages
from reco.serving.redis.server import Server, connected
from reco.storage import buffers, files
from reco.storage.destination import new_file, open_to_write

_ROW_GROUP_ROWS = 1 << 19
_ROW_GROUP_BYTES = 32 << 20
_RAW = pa.schema({"user_id": pa.binary(), "cause_id": pa.binary(), "score": pa.float64()})
_NARROWEST_FIRST = [pa.int64(), pa.string(), pa.binary()]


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
