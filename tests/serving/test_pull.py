import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from reco.serving.redis import pull as pulling


@pytest.fixture
def out(tmp_path):
    return tmp_path / "likes.parquet"


@pytest.fixture
def pull(redis_server, out):
    def run(match="likes:*"):
        reco.pull(out, redis=redis_server.url, match=match, overwrite=True)
        return sorted(tuple(row.values()) for row in pq.read_table(out).to_pylist())

    return run


def test_the_command_makes_memberships(cli, redis_server, out):
    redis_server.client.sadd("likes:1", 10, -11)
    redis_server.client.sadd("likes:2", 10)
    redis_server.client.sadd("follows:3", 10)
    done = cli("pull", "--redis", redis_server.url, "--match", "likes:*", "-o", out)
    assert done.stdout == "Pulled 3 memberships of 2 users.\n"
    table = pq.read_table(out).sort_by([("user_id", "ascending"), ("cause_id", "ascending")])
    assert table == pa.table({"user_id": [1, 1, 2], "cause_id": [-11, 10, 10]})


def test_scores_become_a_column(redis_server, pull):
    redis_server.client.zadd("likes:ann", {"a": 0.1 + 0.2, "b": 1.7e9})
    redis_server.client.sadd("likes:bob", "a")
    assert pull() == [("ann", "a", 0.1 + 0.2), ("ann", "b", 1.7e9), ("bob", "a", None)]


@pytest.mark.parametrize(
    "odd", ["007", "+7", "7.0", " 7", "-0", "0x7", "1e3", "9223372036854775808", "é", "a:b"]
)
def test_ids_stay_text_unless_every_one_is_a_plain_integer(redis_server, pull, monkeypatch, odd):
    monkeypatch.setattr(pulling, "SCAN_COUNT", 1)
    for user in [odd, *range(10)]:
        redis_server.client.sadd(f"likes:{user}", 7)
    assert pull() == sorted((str(user), 7) for user in [odd, *range(10)])
    redis_server.client.sadd("likes:7", odd)
    assert {cause for _, cause in pull()} == {"7", odd}


def test_bytes_that_are_not_text_stay_bytes(redis_server, pull):
    redis_server.client.sadd("likes:1", b"\xff\x00", "7")
    assert pull() == [(1, b"7"), (1, b"\xff\x00")]


@pytest.mark.parametrize(
    ("match", "key", "user"),
    [
        ("user:*:likes", "user:a:b:likes", "a:b"),
        ("likes:[0-9]*", "likes:12", 12),
        (r"é\*\[:??é", "é*[:abé", "ab"),
        (r"u[\]x]*", "u]1", "]1"),
        ("*", "ann", "ann"),
    ],
)
def test_the_id_is_what_the_wildcards_match(redis_server, pull, match, key, user):
    redis_server.client.sadd(key, 1)
    assert pull(match) == [(user, 1)]


def test_empty_ids_are_skipped_and_reported(redis_server, pull, capsys):
    redis_server.client.sadd("likes:", 1, 2)
    redis_server.client.sadd("likes:1", "", 5)
    assert pull() == [(1, 5)]
    assert "Skipped 3 rows" in capsys.readouterr().err


def test_large_sets_and_many_keys_are_read_in_steps(redis_server, pull, monkeypatch):
    monkeypatch.setattr(pulling, "_ROW_GROUP_ROWS", 1000)
    client = redis_server.client
    pipeline = client.pipeline(transaction=False)
    pipeline.sadd("likes:-1", *range(5000)).zadd("likes:-2", dict.fromkeys(range(5000), 1))
    for user in range(1500):
        pipeline.sadd(f"likes:{user}", user)
    pipeline.execute()
    expected = [(-2, n, 1) for n in range(5000)] + [(-1, n, None) for n in range(5000)]
    assert pull() == expected + [(n, n, None) for n in range(1500)]
    calls = {name: stats["calls"] for name, stats in client.info("commandstats").items()}
    assert min(calls["cmdstat_scan"], calls["cmdstat_zscan"], calls["cmdstat_sscan"] - 1500) > 2


def test_keys_that_a_scan_repeats_or_that_vanish(redis_server, pull, monkeypatch):
    redis_server.client.sadd("likes:1", 5)
    pages = iter([(1, [b"likes:1", b"likes:1"]), (2, []), (0, [b"likes:gone", b"likes:1"])])
    monkeypatch.setattr("redis.Redis.scan", lambda *arguments: next(pages))
    assert pull() == [(1, 5)]


def test_a_failed_pull_keeps_the_earlier_file(redis_server, pull, out):
    redis_server.client.sadd("likes:1", 5)
    pull()
    before = out.read_bytes()
    redis_server.client.set("likes:total", 1)
    with pytest.raises(reco.InputError, match="'likes:total' holds a string"):
        pull()
    with pytest.raises(reco.InputError, match=r"No key .* matches 'like:\*'"):
        pull("like:*")
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], before)


def test_the_output_must_be_a_parquet_file(redis_server, out):
    out.mkdir()
    for path in (out, out.with_suffix(".csv")):
        with pytest.raises(reco.InputError, match=r"name a FILE\.parquet"):
            reco.pull(path, redis=redis_server.url, match="*")


def test_a_file_is_replaced_only_when_asked(redis_server, out):
    redis_server.client.sadd("likes:1", 5, 6)
    out.write_text("mine")
    with pytest.raises(reco.InputError, match="add --overwrite"):
        reco.pull(out, redis=redis_server.url, match="likes:*")
    assert out.read_text() == "mine"
    counts = reco.pull(out, redis=redis_server.url, match="likes:*", overwrite=True)
    assert counts == {"users": 1, "memberships": 2}


def test_a_job_file_reports_its_redis_steps(redis_server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    redis_server.client.sadd("likes:1", 10, 11)
    (tmp_path / "job.toml").write_text(f"""step = [
        {{command = "pull", out = "in.parquet", match = "likes:*", redis = "{redis_server.url}"}},
        {{command = "similar", source = "in.parquet", out = "out"}},
        {{command = "publish", out = "out", name = "s", redis = "{redis_server.url}"}},
    ]""")
    reco.run("job.toml")
    log = capsys.readouterr().err
    assert "Pulled 2 memberships of 1 user." in log
    assert "Published 2 lists as s:ID" in log
