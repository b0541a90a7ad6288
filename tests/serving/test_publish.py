import hashlib
import itertools
import struct
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from reco.serving.redis import publish as publishing
from reco.serving.redis import wire
from tests.results.folders import recommend_part, write_folder


def edition(number, lists, length):
    """Lists that share no member and no score with those of any other number."""
    entries = [(number * 10**6 + rank, number + 1 / (rank + 2)) for rank in range(length)]
    return dict.fromkeys(range(lists), entries)


def as_served(lists):
    return {str(id): {str(member): score for member, score in lists[id]} for id in lists}


@pytest.fixture
def publish(redis_server):
    """With the guard off, which test_guarded.py tests."""
    return lambda out, name="s", **options: reco.publish(
        out, redis=redis_server.url, name=name, **{"max_drop": "off"} | options
    )


@pytest.fixture
def after_first_batch(monkeypatch):
    """`after_first_batch(action)` runs the action once, in the middle of the next publish."""

    def arrange(action):
        pipelined = wire.pipelined

        def interrupted(client, batches):
            monkeypatch.setattr(wire, "pipelined", pipelined)
            answers = pipelined(client, batches)
            yield next(answers)
            action()
            yield from answers

        monkeypatch.setattr(wire, "BATCH_ROWS", 7)
        monkeypatch.setattr(wire, "pipelined", interrupted)

    return arrange


def test_the_command_writes_layout_version_1(cli, redis_server, result):
    out = result({7: [(8, 0.5), (9, 0.25)]})
    done = cli("publish", out, "--redis", redis_server.url, "--name", "shop:similar")
    assert done.stdout == "Published 1 list as shop%3Asimilar:ID, and removed 0.\n"
    client = redis_server.client
    assert sorted(client.keys()) == [b"shop%3Asimilar%lists", b"shop%3Asimilar:7"]
    assert client.execute_command("ZRANGE", "shop%3Asimilar:7", 0, -1, "REV") == [b"8", b"9"]
    ledger = client.hgetall("shop%3Asimilar%lists")
    assert ledger[b"format"] == b"reco 1"
    # A change in the fingerprint would disown every list that is already out there.
    content = b"2:8" + struct.pack(">dI", 0.5, 1) + b"9" + struct.pack(">dI", 0.25, 1)
    assert ledger[b":7"] == hashlib.sha1(content).hexdigest()[:16].encode() + ledger[b"run"]


def test_any_ids_and_scores_arrive_exactly(redis_server, result, publish, served, monkeypatch):
    monkeypatch.setattr(wire, "BATCH_ROWS", 3)
    ids = st.text(min_size=1, max_size=12) | st.sampled_from(["a\r\n$1", "*", "a:b", "%lists"])
    scores = st.floats(allow_nan=False, allow_infinity=False)
    entries = st.dictionaries(ids, scores, min_size=1, max_size=7).map(lambda d: list(d.items()))

    @settings(max_examples=25)
    @given(st.dictionaries(ids, entries, min_size=1, max_size=5))
    def check(lists):
        assert publish(result(lists, id_type=pa.string()))["lists"] == len(lists)
        assert served() == as_served(lists)
        assert redis_server.client.dbsize() == len(lists) + 1

    check()


@pytest.mark.parametrize(
    ("id_type", "id", "text"),
    [
        (pa.int64(), -(2**63), "-9223372036854775808"),
        (pa.uint64(), 2**64 - 1, "18446744073709551615"),
        (pa.int16(), 7, "7"),
        (pa.large_string(), "007", "007"),
        (pa.binary(), b"\xff\x00", "ff00"),
        (pa.uuid(), uuid.UUID(int=1).bytes, str(uuid.UUID(int=1))),
    ],
)
def test_ids_are_written_as_people_type_them(result, publish, served, id_type, id, text):
    publish(result({id: [(id, 1.0)]}, id_type=id_type))
    assert served() == {text: {text: 1.0}}


def test_users_and_causes_may_have_different_types(tmp_path, publish, served):
    publish(write_folder(tmp_path, [recommend_part({1: ["a", "b"]})], job="recommend"))
    assert served() == {"1": {"a": 1.0, "b": 0.5}}


def test_redis_gives_ties_in_descending_byte_order(redis_server, result, publish):
    publish(result({1: [(5, 2.0), (2, 1.0), (9, 1.0), (10, 1.0)]}))
    assert redis_server.client.zrange("s:1", 0, -1, desc=True) == [b"5", b"9", b"2", b"10"]


def test_lists_do_not_outlive_their_data(redis_server, result, publish, served):
    publish(result({a: [(b, 1.0) for b in "ABC" if b != a] for a in "ABC"}))
    smaller = result({"A": [("B", 1.0)]}, {}, {"B": [("A", 1.0)]})
    assert publish(smaller)["removed"] == 1
    for _ in range(10):
        assert publish(smaller)["removed"] == 0
        assert served() == {"A": {"B": 1.0}, "B": {"A": 1.0}}
        assert (redis_server.client.dbsize(), redis_server.client.hlen("s%lists")) == (3, 6)


def test_thousands_of_lists_are_removed(result, publish, served):
    publish(result(edition(1, 3000, 1)))
    assert publish(result(edition(2, 2, 1)))["removed"] == 2998
    assert served() == as_served(edition(2, 2, 1))


def test_a_very_long_list(result, publish, served):
    for number in (1, 2):
        lists = edition(number, 1, 5 * wire.BATCH_ROWS + 1)
        publish(result(lists))
    assert served() == as_served(lists)


def test_names_never_collide(redis_server, result, publish):
    names = ["a", "a:b", "a%3Ab", "a:", "a*", "*", "a?", "[a]", "a\\", "a%lists", "a%edges", "é"]
    ids = ["b:c", "c", ":c", "%lists"]
    for score, name in enumerate(names):
        assert publish(result({id: [("x", score)] for id in ids}), name)["lists"] == len(ids)
    with reco.LiveGraph(redis_server.url, "a") as graph:
        graph.link("c", "x", 99)
    for score, name in enumerate(names):
        done = publish(result({"c": [("y", score)]}), name)
        assert done["removed"] == len(ids) - 1
        assert redis_server.client.zrange(done["prefix"] + "c", 0, -1, withscores=True) == [
            (b"y", score)
        ]
    assert redis_server.client.dbsize() == 2 * len(names) + 2


FOREIGN = [("SET", "x"), ("SADD", "x"), ("ZADD", 1, "x"), ("ZADD", 5, "1000000")]


@pytest.mark.parametrize("write", FOREIGN)
def test_a_new_name_whose_keys_are_taken_writes_nothing(redis_server, result, publish, write):
    redis_server.client.execute_command(write[0], "s:1", *write[1:])
    with pytest.raises(reco.InputError, match=r"'s:1' holds a (string|set|zset) that reco did not"):
        publish(result(edition(1, 3, 1)))
    assert redis_server.client.keys() == [b"s:1"]


@pytest.mark.parametrize("write", FOREIGN)
def test_other_keys_are_never_touched(redis_server, result, publish, write):
    client = redis_server.client
    publish(result(edition(1, 3, 1)))
    client.pexpireat("s:1", 1)
    keys = ["s:1", "s:3", "s:never", "s"]
    for key in keys:
        client.execute_command(write[0], key, *write[1:])
    before = [(client.dump(key), -1) for key in keys]

    with pytest.raises(reco.InputError, match=r"Published 3 lists but not 2,.* first is 's:1'"):
        publish(result(edition(2, 5, 1)), ttl=100)
    assert client.zrange("s:4", 0, -1) == [b"2000000"]
    assert publish(result(edition(3, 1, 1)))["removed"] == 2
    assert [(client.dump(key), client.ttl(key)) for key in keys] == before


def test_a_key_in_the_place_of_a_dropped_list_stays(redis_server, result, publish, served):
    publish(result(edition(1, 2, 1)))
    redis_server.client.delete("s:1")
    redis_server.client.zadd("s:1", {"mine": 1})
    assert publish(result(edition(1, 1, 1)))["removed"] == 0
    assert served()["1"] == {"mine": 1}


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (("SET", "x"), "holds a string that reco did not write"),
        (("HSET", "a", "b"), "holds a hash that reco did not write"),
        (("HSET", "format", "reco 2"), "layout version 2, and this reco knows up to version 1"),
    ],
)
def test_an_unknown_ledger_is_refused(redis_server, result, publish, write, words):
    redis_server.client.execute_command(write[0], "s%lists", *write[1:])
    before = redis_server.client.dump("s%lists")
    with pytest.raises(reco.InputError, match=words):
        publish(result(edition(1, 1, 1)))
    assert (redis_server.client.dump("s%lists"), redis_server.client.dbsize()) == (before, 1)


def test_ttl_covers_every_list_and_can_be_lifted(redis_server, result, publish):
    client, out = redis_server.client, result(edition(1, 2, 2))
    publish(out, ttl="2h")
    assert all(7_100 < client.ttl(key) <= 7_200 for key in ("s:0", "s:1"))
    publish(out)
    assert list(map(client.ttl, client.keys())) == [-1, -1, -1]


def test_a_server_that_evicts_keeps_the_ledger(redis_server, result, publish, served):
    client = redis_server.client
    publish(result(edition(1, 200, 1)), ttl="2h")
    client.config_set("maxmemory-policy", "volatile-lru")
    client.config_set("maxmemory", 1)  # All that may be evicted goes.
    while client.info("keyspace").get("db0", {}).get("expires"):
        time.sleep(0.01)
    client.config_set("maxmemory", 0)
    assert client.keys() == [b"s%lists"]
    for id in range(100):  # Those that a milder shortage would have spared.
        client.zadd(f"s:{id}", dict(edition(1, 1, 1)[0]))
    assert publish(result(edition(2, 70, 1)), ttl="2h", max_drop="40%")["removed"] == 30
    assert served() == as_served(edition(2, 70, 1))


@pytest.mark.parametrize("scores", [[-0.5] * 4, [0.0] * 4, [1, 2, 3, 4], [9, 5, 5, 1]])
def test_imported_lists_come_back_in_the_order_of_their_ranks(redis_server, publish, scores):
    rows = {"a": ["X"] * 4 + ["Y"], "b": list("BDCAE"), "rank": [1, 2, 3, 4, 1]}
    publish(reco.import_lists(pa.table(rows | {"score": [*scores, 100]})))
    found = redis_server.client.zrange("s:X", 0, -1, desc=True, withscores=True)
    assert b"".join(id for id, _ in found) == b"BDCA"
    assert [score for _, score in found] == pytest.approx(list(itertools.accumulate(scores, min)))
    assert redis_server.client.zscore("s:Y", "E") == 100


def test_a_reader_sees_only_whole_lists(redis_server, result, publish, monkeypatch):
    monkeypatch.setattr(wire, "BATCH_ROWS", 16)
    editions = [edition(number, 3, 100) for number in (1, 2)]
    outs = [result(lists) for lists in editions]
    publish(outs[0])
    seen = set()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(lambda: [publish(out) for out in outs * 10])
        while not writing.done():
            entries = redis_server.client.zrange("s:1", 0, -1, desc=True, withscores=True)
            seen.add(tuple((int(member), score) for member, score in entries))
        writing.result()
    assert seen == {tuple(lists[1]) for lists in editions}


def test_a_killed_publisher_leaves_whole_lists(redis_server, result, publish, served):
    old, new = edition(1, 60, 30), edition(2, 50, 30)
    publish(result(old))
    out = result(new)
    stalls_inside_a_list = f"""
import itertools, time, reco
from reco.serving.redis import wire
wire.BATCH_ROWS, batches = 20, wire.chunk_batches
def stalling(table):
    yield from itertools.islice(batches(table), 31)
    time.sleep(600)
wire.chunk_batches = stalling
reco.publish({out!r}, redis={redis_server.url!r}, name="s")
"""
    client = redis_server.client
    with subprocess.Popen([sys.executable, "-c", stalls_inside_a_list]) as publisher:
        deadline = time.monotonic() + 120
        while not (client.zscore("s:19", 2 * 10**6) and client.keys("s%draft:*")):
            if publisher.poll() is not None or time.monotonic() > deadline:
                break
            time.sleep(0.01)
        publisher.kill()
    assert served() == as_served(old | {id: new[id] for id in range(20)})
    assert len(client.keys("s%draft:*")) == 1

    assert publish(out)["removed"] == 10
    assert served() == as_served(new)
    assert client.dbsize() == 51


def test_the_later_of_two_publishers_wins(redis_server, result, publish, served, after_first_batch):
    later = edition(2, 10, 3)
    after_first_batch(lambda: publish(result(later)))
    with pytest.raises(reco.RunError, match="another publish of this name has started"):
        publish(result(edition(1, 30, 3)))
    assert served() == as_served(later)
    assert redis_server.client.dbsize() == 11


def test_an_overtaken_publisher_removes_nothing(result, publish, served, monkeypatch):
    remove_others, later = publishing._remove_others, edition(2, 5, 2)

    def overtaken_first(*arguments):
        monkeypatch.undo()
        publish(result(later))
        return remove_others(*arguments)

    monkeypatch.setattr(publishing, "_remove_others", overtaken_first)
    with pytest.raises(reco.RunError, match="another publish"):
        publish(result(edition(1, 2, 2)))
    assert served() == as_served(later)


def test_a_lost_draft_never_becomes_a_list(redis_server, result, publish, served, monkeypatch):
    old, zadd = edition(1, 1, 10), wire.SetChunk.zadd
    publish(result(old))

    def evicted_half_way(members, key):
        return zadd(members, key) if members.count == 7 else b"UNLINK %b\r\n" % key

    monkeypatch.setattr(wire, "BATCH_ROWS", 7)
    monkeypatch.setattr(wire.SetChunk, "zadd", evicted_half_way)
    with pytest.raises(reco.RunError, match="evicted"):
        publish(result(edition(2, 1, 10)))
    assert served() == as_served(old)


def test_a_leftover_draft_is_not_taken_for_the_next(result, publish, served, monkeypatch):
    publish(result({1: [(7, 1.0)], 2: [(8, 1.0)]}))
    before, commands = served(), publishing.commands

    def refused_for_a_moment(*arguments):
        """As by a busy server: the first list's `replace`, and the second's ZADD."""
        first, *rest = commands(*arguments)
        first.commands[1:3] = [b"REFUSED\r\n"] * 2
        return [first, *rest]

    monkeypatch.setattr(publishing, "commands", refused_for_a_moment)
    with pytest.raises(reco.RunError, match="REFUSED"):
        publish(result({1: [(5, 1.0)], 2: [(6, 1.0)]}))
    assert served() == before


@pytest.mark.parametrize(("lists", "length"), [(1500, 100), (4, 20_000)])
def test_a_full_server_keeps_whole_lists(redis_server, result, publish, served, lists, length):
    client, old, new = redis_server.client, edition(1, lists, 1), edition(2, lists, length)
    publish(result(old))
    out = result(new)
    room = 2_000_000 if length == 100 else 4_500_000
    client.config_set("maxmemory", client.info("memory")["used_memory"] + room)
    with pytest.raises(reco.RunError, match="out of memory"):
        publish(out)
    found, old, new = served(), as_served(old), as_served(new)
    assert all(found[id] in (old[id], new[id]) for id in old)
    assert old != found != new
    assert client.dbsize() == lists + 1

    client.config_set("maxmemory", 0)
    publish(out)
    assert served() == new


def test_a_server_that_dies_is_named(redis_server, result, publish, after_first_batch):
    after_first_batch(lambda: (redis_server.process.kill(), redis_server.process.wait()))
    with pytest.raises(reco.RunError, match=f"Cannot reach Redis at 127.0.0.1:{redis_server.port}"):
        publish(result(edition(1, 30, 3)))


def test_a_damaged_result_removes_nothing(result, publish, served):
    publish(result(edition(1, 3, 1)))
    out = result({0: [(5, 1.0)]}, {1: [(5, 1.0)]})
    part = Path(out, "lists", "part-00001.parquet")
    part.write_bytes(part.read_bytes()[::-1])
    with pytest.raises(reco.InputError, match="fails its checksum"):
        publish(out)
    assert served().keys() == {"0", "1", "2"}
