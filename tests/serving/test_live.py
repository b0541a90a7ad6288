import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from tests.sums_oracle import stored, total


@pytest.fixture
def graph(redis_server):
    with reco.LiveGraph(redis_server.url, "g") as graph:
        yield graph


def contents(client):
    return {key: client.dump(key) for key in client.scan_iter()}


def plain_suggestions(weights, node, cutoff, limit):
    """From {(source, target): weight}."""
    middles = sorted(b for a, b in weights if a == node)
    scores = {}
    for middle, ((a, b), weight) in itertools.product(middles, weights.items()):
        if a == middle and b != node and b not in middles:
            scores.setdefault(b, []).append(weight)
    passing = [(id, total(terms)) for id, terms in scores.items() if total(terms) > stored(cutoff)]
    return sorted(passing, key=lambda pair: (-pair[1], pair[0]))[:limit]


def test_friends_of_friends(redis_server, graph):
    for a, b in ["bc", "dc", "ef", "ab", "ad", "ae"]:
        graph.link(a, b)
    before = contents(redis_server.client)
    assert graph.suggestions("a") == [("c", 2)]
    assert graph.suggestions("a", cutoff=0) == [("c", 2), ("f", 1)]
    assert graph.suggestions("a", cutoff=0, limit=1) == [("c", 2)]
    assert graph.suggestions("a", limit=2**63) == [("c", 2)]
    assert graph.suggestions("c") == graph.suggestions("nobody") == []
    assert contents(redis_server.client) == before


def test_an_empty_graph_has_no_keys(redis_server, graph):
    graph.unlink(1, 2)
    assert (graph.suggestions(1), redis_server.client.dbsize()) == ([], 0)


def test_layout_version_1(redis_server, graph):
    graph.link(1, 2, 0.5, both_ways=True)
    graph.link(1, 2)
    graph.link(1, 1, both_ways=True)
    client = redis_server.client
    assert client.hgetall("g%graph") == {b"format": b"reco 1", b"ids": b"integer"}
    assert client.zrange("g%edges:1", 0, -1, withscores=True) == [(b"1", 1), (b"2", 1.5)]
    assert client.zrange("g%edges:2", 0, -1, withscores=True) == [(b"1", 0.5)]


@pytest.mark.parametrize(
    "ids",
    [
        [-(2**63), -10, -9, 0, 9, 10, 2**63 - 2, 2**63 - 1],
        ["10", "9", "B", "a", "a\0", "a:b", "é", "😀"],
    ],
)
def test_any_sequence_of_changes_matches_a_plain_model(redis_server, graph, ids):
    nodes = st.sampled_from(ids)
    weights = st.sampled_from([None, 0, 1, 1, 1, 0.1, 0.2, 0.3, 1e16])
    changes = st.lists(st.tuples(nodes, nodes, weights, st.booleans()), min_size=10, max_size=30)

    @settings(max_examples=30)
    @given(changes, st.sampled_from([-1, 0, 0.3, 1]), st.integers(1, 6))
    def check(changes, cutoff, limit):
        redis_server.client.flushdb()
        model = {}
        for a, b, weight, both_ways in changes:
            edges = {(a, b), (b, a)} if both_ways else {(a, b)}
            if weight is None:
                graph.unlink(a, b, both_ways)
                model = {edge: model[edge] for edge in model.keys() - edges}
            else:
                graph.link(a, b, weight, both_ways)
                model |= {edge: model.get(edge, 0.0) + weight for edge in edges}
        for id in ids:
            assert graph.suggestions(id, cutoff, limit) == plain_suggestions(
                model, id, cutoff, limit
            )

    check()
    redis_server.client.flushdb()
    for a, b in [(ids[3], ids[4]), *((ids[4], id) for id in ids)]:
        graph.link(a, b)
    assert graph.suggestions(ids[3], cutoff=0) == [(id, 1) for id in ids[:3] + ids[5:]]


def test_the_first_edge_settles_the_kind_of_id(redis_server, graph):
    graph.link(np.int64(1), 2)
    graph.link("2", "3")
    assert graph.suggestions("1", cutoff=0) == [(3, 1)]
    with pytest.raises(reco.InputError, match="ids are integers, and '007' is not one"):
        graph.link(2, "007")
    with reco.LiveGraph(redis_server.url, "text") as text:
        text.link("1", "2")
        text.link(2, 3)
        assert text.suggestions(1, cutoff=0) == [("3", 1)]


@pytest.mark.parametrize(
    ("method", "arguments", "words"),
    [
        ("link", (1, 2, -1), "weight"),
        ("link", (1, 2, float("nan")), "weight"),
        ("link", (1, 2, "1"), "weight"),
        ("link", (1, None), "cannot be an id"),
        ("link", (1.5, 2), "cannot be an id"),
        ("unlink", ("", 2), "cannot be an id"),
        ("suggestions", (1, float("inf")), "cutoff"),
        ("suggestions", (1, 1, 0), "limit"),
    ],
)
def test_bad_arguments(redis_server, graph, method, arguments, words):
    with pytest.raises(reco.InputError, match=words):
        getattr(graph, method)(*arguments)
    assert redis_server.client.dbsize() == 0


def test_a_key_of_the_wrong_type_is_named_and_nothing_changes(redis_server, graph):
    graph.link(1, 2)
    redis_server.client.set("g%edges:2", "x")
    before = contents(redis_server.client)
    for call in (graph.link, graph.unlink):
        with pytest.raises(reco.InputError, match="'g%edges:2' holds a string"):
            call(1, 2, both_ways=True)
    with pytest.raises(reco.InputError, match="'g%edges:2' holds a string"):
        graph.suggestions(1)
    with pytest.raises(reco.InputError, match="key of the wrong type"):
        graph.load(pa.table({"from": [2], "to": [3]}))
    assert contents(redis_server.client) == before


def test_scripts_come_back_after_the_server_forgets_them(redis_server, graph):
    graph.link(1, 2)
    redis_server.client.script_flush()
    graph.link(2, 3, 5)
    assert graph.suggestions(1) == [(3, 5)]


def test_concurrent_writers(graph):
    graph.link("x", "a")
    graph.link("x", "b")
    graph.link("y", "a")
    with ThreadPoolExecutor(4) as pool:
        writers = [
            pool.submit(lambda m=m: [graph.link(m, "c") for _ in range(200)]) for m in "aabb"
        ]
        totals = []
        while not all(writer.done() for writer in writers):
            totals += [score for _, score in graph.suggestions("x", cutoff=0)]
    assert totals == sorted(totals)
    assert (graph.suggestions("x"), graph.suggestions("y")) == ([("c", 800)], [("c", 400)])


def test_an_application_need_not_import_arrow(redis_server):
    code = f"""
import sys, reco
reco.LiveGraph({redis_server.url!r}, "g").link(1, 2)
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_node_with_20000_edges(graph):
    middles = list(range(1, 20_001))
    targets = [100_000 + middle % 300 for middle in middles]
    assert graph.load(pa.table({"a": [0] * 20_000 + middles, "b": middles + targets})) == 40_000
    graph.link(-1, 0)
    assert graph.suggestions(0) == [(100_000 + n, 67) for n in range(1, 51)]
    assert graph.suggestions(-1, cutoff=0, limit=20_000) == [(middle, 1) for middle in middles]


def test_load_merges_repeats_and_can_be_repeated(redis_server, graph, tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("trust,to,from\n0.5,2,1\n2,3,2\n0.25,3,2\n1,2,3\n4,2,2\n")
    columns = {"from_column": "from", "to_column": "to"}
    graph.link(2, 9, 7)
    for _ in range(2):
        assert graph.load(path, **columns, weight_column="trust", undirected=True) == 5
        assert graph.suggestions(1) == [(9, 7), (3, 3.25)]
        assert redis_server.client.zscore("g%edges:2", 2) == 4
    assert graph.load(path, **columns) == 4
    assert graph.suggestions(1, cutoff=0) == [(9, 7), (3, 1)]


def test_load_gives_both_ends_one_kind_of_id(graph):
    graph.load(pa.table({"from": [1, 2, 2, 2], "to": ["2", "x", "9", "10"]}))
    assert graph.suggestions(1, cutoff=0) == [("10", 1), ("9", 1), ("x", 1)]


def test_load_refuses_before_it_writes(redis_server, graph):
    graph.link(1, 2)
    before = contents(redis_server.client)
    with pytest.raises(reco.InputError, match="'x' is not one"):
        graph.load(pa.table({"from": [1, 2], "to": ["3", "x"]}))
    with pytest.raises(reco.InputError, match="Did you mean 'weight_column'"):
        graph.load(pa.table({"from": [1], "to": [3]}), weights_column="w")
    assert contents(redis_server.client) == before


def test_load_reports_rows_with_a_missing_id(graph, capsys):
    assert graph.load(pa.table({"from": [1, None, 2], "to": [2, 3, None]})) == 1
    assert "Skipped 2 rows with a missing id." in capsys.readouterr().err


def test_load_keeps_ids_past_64_bits_as_numbers(graph):
    ends = [-(10**30), 9, 10, 10**30]
    columns = {"from": [1, *[10**20] * 4], "to": [10**20, *ends]}
    graph.load(pa.table({end: pa.array(ids, pa.decimal128(38, 0)) for end, ids in columns.items()}))
    assert graph.suggestions(1, cutoff=0) == [(end, 1) for end in ends]
