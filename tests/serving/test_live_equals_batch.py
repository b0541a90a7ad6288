import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests.benchmarks.live_suggestions import batch_suggestions


def nodes_of(edges):
    return sorted({*edges.column(0).to_pylist(), *edges.column(1).to_pylist()})


@pytest.mark.slow
def test_every_node_of_wiki_vote(redis_server, reference_data, tmp_path):
    path = reference_data / "wiki-vote" / "edges.parquet"
    expected, nodes = batch_suggestions(path, tmp_path / "out"), nodes_of(pq.read_table(path))
    with reco.LiveGraph(redis_server.url, "votes") as graph:
        assert (graph.load(path), len(nodes)) == (103_689, 7115)
        assert {node: found for node in nodes if (found := graph.suggestions(node))} == expected
    assert len(expected) > 1000


@pytest.mark.parametrize(
    ("weights", "as_text", "undirected"),
    [
        (None, False, True),
        (None, True, False),
        ([0, 0.1, 0.2, 0.3, 0.7], False, False),
        ([0, 0.1, 0.2, 0.3, 0.7], True, True),
        ([1e-9, 1, 1 / 3, 1e16], False, True),
    ],
)
def test_generated_graphs(redis_server, tmp_path, weights, as_text, undirected):
    """Dense enough for many ties, repeats, self-loops, and sums that tie once rounded."""
    random = np.random.default_rng(7)
    ends = (random.random((2, 1500)) ** 2 * 130).astype(np.int64) - 15
    if as_text:
        ends = np.char.add(np.array(["", "é", "A"])[ends % 3], ends.astype(str))
    edges = pa.table({"a": ends[0], "b": ends[1], "w": random.choice(weights or [1], 1500)})
    options = {"undirected": undirected, "weight_column": weights and "w"}
    expected = batch_suggestions(edges, tmp_path / "out", cutoff=0.3, top=20, **options)
    with reco.LiveGraph(redis_server.url, "g") as graph:
        graph.load(edges, **options)
        live = {node: graph.suggestions(node, cutoff=0.3, limit=20) for node in nodes_of(edges)}
    assert {node: found for node, found in live.items() if found} == expected
    assert len(expected) > 100


def test_a_graph_built_link_by_link(redis_server, tmp_path):
    random = np.random.default_rng(8)
    sources, targets = np.divmod(random.choice(60 * 60, 900, replace=False), 60)
    edges = pa.table({"a": sources, "b": targets, "w": random.random(900)})
    expected = batch_suggestions(edges, tmp_path / "out", weight_column="w")
    with reco.LiveGraph(redis_server.url, "g") as graph:
        for edge in edges.to_pylist():
            graph.link(*edge.values())
        assert {node: graph.suggestions(node) for node in range(60)} == expected
