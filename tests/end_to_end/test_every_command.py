"""One pass through the commands as a user types them. CI repeats it on the oldest libraries."""

import csv

import pyarrow.parquet as pq
import pytest

from tests.redis_server import redis_server  # noqa: F401

MEMBERSHIPS = "user_id,cause_id\nann,A\nann,B\nbob,A\nbob,B\nbob,C\ncat,A\n"
SIMILAR = [
    ("A", "B", 1, 2),
    ("A", "C", 2, 1),
    ("B", "A", 1, 2),
    ("B", "C", 2, 1),
    ("C", "A", 1, 1),
    ("C", "B", 2, 1),
]


def rows(folder):
    return [tuple(row.values())[:4] for row in pq.read_table(folder / "lists").to_pylist()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("commands")
    (folder / "in.csv").write_text(MEMBERSHIPS)
    cli("similar", folder / "in.csv", "-o", folder / "similar", "--measure", "common")
    return folder


def test_similar_gives_the_same_rows_on_a_local_cluster(cli, folder, tmp_path):
    cli("similar", folder / "in.csv", "-o", tmp_path / "out", "--measure", "common", "--workers", 2)
    assert rows(tmp_path / "out") == rows(folder / "similar") == SIMILAR


def test_recommend(cli, folder, tmp_path):
    cli("recommend", folder / "in.csv", "--lists", folder / "similar", "-o", tmp_path / "out")
    assert rows(tmp_path / "out") == [("ann", "C", 1, 2), ("cat", "B", 1, 2), ("cat", "C", 2, 1)]


def test_suggest(cli, tmp_path):
    (tmp_path / "edges.csv").write_text("from,to\n1,2\n1,3\n2,4\n3,4\n")
    cli("suggest", tmp_path / "edges.csv", "-o", tmp_path / "out")
    assert rows(tmp_path / "out") == [(1, 4, 1, 2)]


def test_show_explain_and_export(cli, folder, tmp_path):
    shown = cli("show", folder / "similar", "C").stdout
    assert shown.rindex("A") < shown.rindex("B")
    assert "C is number 2 of 2" in cli("explain", folder / "similar", "A", "C").stdout
    cli("export", folder / "similar", tmp_path / "lists.csv")
    _, *exported = csv.reader((tmp_path / "lists.csv").read_text("utf-8-sig").splitlines())
    assert [tuple(row[:2]) for row in exported] == [row[:2] for row in SIMILAR]


def test_publish_and_pull(cli, folder, redis_server, tmp_path):  # noqa: F811
    cli("publish", folder / "similar", "--redis", redis_server.url, "--name", "s")
    cli("pull", "--redis", redis_server.url, "--match", "s:*", "-o", tmp_path / "back.parquet")
    pulled = [tuple(row.values()) for row in pq.read_table(tmp_path / "back.parquet").to_pylist()]
    assert sorted(pulled) == [(a, b, score) for a, b, _, score in SIMILAR]
