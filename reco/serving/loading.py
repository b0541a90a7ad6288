"""Load an edge file into a live graph."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs.columns import Column
from reco.inputs.tables import read_table
from reco.progress import progress
from reco.serving import wire
from reco.serving.keys import Keys
from reco.settings.edges import EdgeFormat
from reco.storage import ids


def read_edges(source: Any, settings: EdgeFormat) -> Any:
    """Distinct rows of (from, to, weight), sorted, with both ends in one id type."""
    columns = [
        Column("from", "id", settings.from_column, None, 1, "--from-column"),
        Column("to", "id", settings.to_column, None, 2, "--to-column"),
    ]
    weighted = settings.weight_column is not None
    if weighted:
        columns.append(
            Column("weight", "weight", settings.weight_column, None, None, "--weight-column")
        )
    rows = read_table(source, columns, settings)
    id_type = ids.common_type([rows["from"].type, rows["to"].type])
    sources, targets = (ids.to_keys(rows[end].combine_chunks(), id_type) for end in ("from", "to"))
    weights = rows["weight"] if weighted else np.ones(len(rows))
    edges = pa.table({"from": sources, "to": targets, "weight": weights})
    if settings.undirected:
        reverse = pa.table({"from": targets, "to": sources, "weight": weights})
        edges = pa.concat_tables([edges, reverse.filter(pc.not_equal(sources, targets))])
    if not len(edges):
        return edges
    sources, targets, sums = _merged(edges)
    ends = {"from": ids.from_keys(sources, id_type), "to": ids.from_keys(targets, id_type)}
    return pa.table({**ends, "weight": sums if weighted else np.ones(len(sums))})


def _merged(edges: Any) -> tuple[Any, Any, Any]:
    """Each edge once. Its weights are added smallest first, so the rows' order cannot matter."""
    ordered = edges.sort_by([(name, "ascending") for name in edges.column_names])
    sources, targets, weights = (column.combine_chunks() for column in ordered.columns)
    changes = pc.or_(*(pc.not_equal(end[1:], end[:-1]) for end in (sources, targets)))
    is_first = np.concatenate([[True], changes.to_numpy(zero_copy_only=False)])
    firsts = np.flatnonzero(is_first)
    sums = np.bincount(np.cumsum(is_first) - 1, weights.to_numpy())
    return sources.take(firsts), targets.take(firsts), sums


def id_kind(edges: Any) -> tuple[str, bytes]:
    """The first two arguments of link.lua."""
    if ids.is_numeric(edges["from"].type):
        return "integer", b""
    for end in ("from", "to"):
        texts = wire.id_bytes(edges[end])
        position = pc.index(pc.match_substring_regex(texts, "^(0|-?[1-9][0-9]*)$"), False).as_py()
        if position >= 0:
            return "text", texts[position].as_py()
    return "text", b""


def store(client: Any, keys: Keys, edges: Any) -> None:
    batches = (
        wire.Batch(
            [members.zadd(keys.edges(members.owner)) for members in sets],
            sum(members.count for members in sets),
        )
        for sets in wire.member_batches(edges)
    )
    with progress("load", len(edges)) as advance:
        for count, _ in wire.pipelined(client, batches):
            advance(count)
