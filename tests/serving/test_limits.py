"""Long ids make batches shorter, and many threads share a bounded pool."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from reco.serving.redis import pull, wire
from tests.cluster.hosts import wait_until


def long_id(number):
    return f"{number:x>1000}"


@pytest.fixture
def sent(monkeypatch):
    """The size in bytes of each batch that goes to the server."""
    sizes, pipelined = [], wire.pipelined

    def measured(batch):
        sizes.append(sum(map(len, batch.commands)))
        return batch

    monkeypatch.setattr(wire, "pipelined", lambda to, sent: pipelined(to, map(measured, sent)))
    return sizes


def test_publish_sends_long_ids_in_small_batches(redis_server, result, served, sent):
    lists = {"a": [(long_id(n), 5000 - n) for n in range(5000)], "b": [(long_id(1), 1)]}
    reco.publish(result(lists), redis=redis_server.url, name="s")
    assert served() == {id: dict(entries) for id, entries in lists.items()}
    assert max(sent) < 1.1 * wire.BATCH_BYTES < sum(sent)


def test_load_sends_long_ids_in_small_batches(redis_server, sent):
    edges = pa.table({"a": [long_id(n) for n in range(5000)], "b": ["hub"] * 5000})
    with reco.LiveGraph(redis_server.url, "g") as graph:
        assert graph.load(edges) == 5000
    assert len(redis_server.client.keys("g%edges:*")) == 5000
    assert max(sent) < 1.1 * wire.BATCH_BYTES < sum(sent)


def test_a_row_longer_than_a_batch_goes_alone(redis_server, result, served, monkeypatch):
    monkeypatch.setattr(wire, "BATCH_BYTES", 1)
    reco.publish(result({1: [(2, 3), (4, 1)]}), redis=redis_server.url, name="s")
    assert served() == {"1": {"2": 3, "4": 1}}


@pytest.mark.parametrize(("users", "each"), [(1, 20_000), (200, 100)])
def test_pull_holds_a_small_part_of_20_mb_of_ids(redis_server, tmp_path, monkeypatch, users, each):
    monkeypatch.setattr(pull, "BATCH_BYTES", 2 << 20)
    monkeypatch.setattr(pull, "_ROW_GROUP_BYTES", 2 << 20)
    for user in range(users):
        redis_server.client.sadd(f"likes:{user}", *map(long_id, range(each)))
    out = tmp_path / "likes.parquet"
    tracemalloc.start()
    try:
        counts = reco.pull(out, redis=redis_server.url, match="likes:*")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts == {"users": users, "memberships": 20_000}
    assert peak < 12e6
    file = pq.ParquetFile(out)
    assert max(file.read_row_group(n).nbytes for n in range(file.num_row_groups)) < 5e6
    assert file.read().group_by(["user_id", "cause_id"]).aggregate([]).num_rows == 20_000


def test_a_member_that_a_scan_repeats_is_pulled_once(redis_server, tmp_path, monkeypatch):
    redis_server.client.sadd("likes:1", 5)
    long = long_id(0).encode()
    replies = iter([[b"set"], [(1, [b"a", long])], [(2, [long])], [(0, [b"b", b"a"])]])
    monkeypatch.setattr("redis.client.Pipeline.execute", lambda pipeline: next(replies))
    counts = reco.pull(tmp_path / "likes.parquet", redis=redis_server.url, match="likes:*")
    assert counts == {"users": 1, "memberships": 3}


def test_more_threads_than_connections_wait_their_turn(redis_server):
    client = redis_server.client
    with reco.LiveGraph(redis_server.url, "g") as graph, ThreadPoolExecutor(150) as threads:
        graph.link("a", "b")
        client.execute_command("CLIENT PAUSE 60000 WRITE")
        links = [threads.submit(graph.link, "b", "c") for _ in range(150)]
        try:
            wait_until(lambda: all(link.running() or link.done() for link in links), seconds=30)
            wait_until(lambda: client.info("clients")["blocked_clients"] >= 100, seconds=30)
        finally:
            client.execute_command("CLIENT UNPAUSE")
        assert [link.exception() for link in links] == [None] * 150
        assert graph.suggestions("a") == [("c", 150)]
