"""Load an edge file into a live graph."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.reading import EdgeFormat
from reco.inputs.columns import columns_of
from reco.matrix.side_files import read_table
from reco.progress import progress
from reco.serving.redis import wire
from reco.serving.redis.keys import INTEGER_ID, Keys
from reco.storage import buffers, ids
from reco.types import Array

if TYPE_CHECKING:
    from redis import Redis


def read_edges(source: object, settings: EdgeFormat) -> pa.Table:
    """Distinct rows of (from, to, weight), sorted, with both ends in one id type."""
    rows = read_table(source, columns_of(settings), settings)
    weighted = "weight" in rows.column_names
    if not len(rows):
        return rows
    id_type = ids.common_type([rows["user"].type, rows["item"].type])
    sources, targets = (ids.to_keys(rows[end], id_type) for end in ("user", "item"))
    weights = rows["weight"] if weighted else buffers.from_numpy(np.ones(len(rows)))
    edges = pa.table({"from": sources, "to": targets, "weight": weights})
    if settings.undirected:
        reverse = pa.table({"from": targets, "to": sources, "weight": weights})
        edges = pa.concat_tables([edges, reverse.filter(pc.not_equal(sources, targets))])
    sources, targets, sums = _merged(edges)
    ends = {"from": ids.from_keys(sources, id_type), "to": ids.from_keys(targets, id_type)}
    return pa.table(
        {**ends, "weight": buffers.from_numpy(sums if weighted else np.ones(len(sums)))}
    )


def _merged(edges: pa.Table) -> tuple[pa.Array, pa.Array, Array]:
    """Each edge once. Its weights are added smallest first, so the rows' order cannot matter."""
    ordered = edges.sort_by([(name, "ascending") for name in edges.column_names])
    sources, targets, weights = map(buffers.whole, ordered.columns)
    changes = pc.or_(*(pc.not_equal(end[1:], end[:-1]) for end in (sources, targets)))
    is_first = np.concatenate([[True], buffers.to_numpy(changes)])
    firsts = buffers.from_numpy(np.flatnonzero(is_first))
    sums = np.bincount(np.cumsum(is_first) - 1, buffers.to_numpy(weights))
    return sources.take(firsts), targets.take(firsts), sums


def id_kind(edges: pa.Table) -> tuple[str, bytes]:
    """For link.lua: `integer` or `text`, and one id that is no integer, if there is any."""
    if ids.is_numeric(edges["from"].type):
        return "integer", b""
    for end in ("from", "to"):
        texts = ids.to_text(edges[end])
        words = texts.filter(pc.invert(pc.match_substring_regex(texts, f"^({INTEGER_ID})$")))
        if len(words):
            return "text", words[0].as_py().encode()
    return "text", b""


def store(client: "Redis", keys: Keys, edges: pa.Table) -> None:
    batches = (
        wire.Batch(
            [chunk.zadd(keys.edges(chunk.owner)) for chunk in chunks],
            sum(chunk.count for chunk in chunks),
        )
        for chunks in wire.chunk_batches(edges)
    )
    with progress("load", len(edges)) as advance:
        for count, _ in wire.pipelined(client, batches):
            advance(count)
