import subprocess
import sys
import time
import traceback

import pytest

import reco
from tests.redis_server import free_port, running_redis

LISTS = {1: [(2, 1.0)], 2: [(1, 1.0)]}


@pytest.fixture(params=["publish", "pull", "link"])
def use(request, result, tmp_path):
    def run(url):
        if request.param == "publish":
            reco.publish(result(LISTS), redis=url, name="s")
        elif request.param == "pull":
            reco.pull(tmp_path / "likes.parquet", redis=url, match="likes:*")
        else:
            with reco.LiveGraph(url, "g") as graph:
                graph.link(1, 2)

    return run


def everything_said(caught):
    return "".join(traceback.format_exception(caught.value))


def test_an_unreachable_server(redis_server, use):
    port = free_port()
    url = f"redis://:hunter2@127.0.0.1:{port}"
    with pytest.raises(reco.RunError, match=f"Cannot reach Redis at 127.0.0.1:{port}") as caught:
        use(url)
    assert "hunter2" not in everything_said(caught)


@pytest.mark.parametrize("login", [":hunter2@", "ann:hunter2@", ""])
def test_a_wrong_password(redis_server, use, login):
    redis_server.client.sadd("likes:1", 1)
    redis_server.client.config_set("requirepass", "p@ss/word")
    with pytest.raises(reco.InputError, match="password is wrong, missing") as caught:
        use(f"redis://{login}127.0.0.1:{redis_server.port}")
    assert "hunter2" not in everything_said(caught)
    use(f"redis://:p%40ss%2Fword@127.0.0.1:{redis_server.port}")


def test_a_password_that_the_server_does_not_want(redis_server, use):
    with pytest.raises(reco.InputError, match="not wanted"):
        use(f"redis://:hunter2@127.0.0.1:{redis_server.port}")


def test_the_command_exits_by_whose_fault_it_is(cli, redis_server, result):
    publish = ["publish", result(LISTS), "--name", "s", "--redis"]
    for port, status in [(free_port(), 1), (redis_server.port, 2)]:
        done = cli(*publish, f"redis://:hunter2@127.0.0.1:{port}", status=status)
        assert f"127.0.0.1:{port}" in done.stderr
        assert "hunter2" not in done.stderr


def test_url_options(redis_server, result, served):
    reco.publish(result(LISTS), redis=f"{redis_server.url}/3?decode_responses=True", name="s")
    assert list(redis_server.client.info("keyspace")) == ["db3"]
    with pytest.raises(reco.InputError, match="options after") as caught:
        reco.LiveGraph(f"{redis_server.url}?pasword=" + "hunter" + "2", "g")
    assert "hunter2" not in everything_said(caught)


def test_a_socket_file(redis_server, result, served, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with running_redis("--unixsocket", path) as server:
        reco.publish(result(LISTS), redis=f"unix://{path}", name="s")
        assert served("s", server.client) == {"1": {"2": 1}, "2": {"1": 1}}


def test_a_full_server(redis_server, result):
    with reco.LiveGraph(redis_server.url, "g") as graph:
        graph.link(1, 2, both_ways=True)
        graph.link(2, 3)
        redis_server.client.config_set("maxmemory", 1)
        with pytest.raises(reco.RunError, match="out of memory"):
            graph.link(2, 3, both_ways=True)
        with pytest.raises(reco.RunError, match="out of memory"):
            reco.publish(result(LISTS), redis=redis_server.url, name="s")
        assert graph.suggestions(1, cutoff=0) == [(3, 1)]
        graph.unlink(2, 3)
        assert graph.suggestions(1, cutoff=0) == []


def test_a_replica_answers_but_takes_no_writes(redis_server, result):
    with running_redis("--replicaof", "127.0.0.1", redis_server.port) as replica:
        with pytest.raises(reco.InputError, match="read-only replica"):
            reco.publish(result(LISTS), redis=replica.url, name="s")
        with reco.LiveGraph(replica.url, "g") as graph:
            assert graph.suggestions(1) == []


def test_a_user_limited_to_the_name(redis_server, result, served):
    redis_server.client.execute_command("ACL SETUSER ann on >pw ~s:* ~s%* +@all -@dangerous")
    url = f"redis://ann:pw@127.0.0.1:{redis_server.port}"
    assert reco.publish(result(LISTS), redis=url, name="s")["lists"] == 2
    with pytest.raises(reco.RunError, match="permissions"):
        reco.publish(result(LISTS), redis=url, name="other")


def test_redis_cluster(redis_server, result, served, tmp_path, need):
    version = redis_server.client.info("server")["redis_version"]
    need(not version.startswith("6."), "choosing the cluster's port needs redis-server 7")
    bus = free_port()
    with (
        running_redis("--cluster-enabled", "yes", "--cluster-port", bus) as owner,
        running_redis("--cluster-enabled", "yes", "--cluster-port", free_port()) as other,
    ):
        owner.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        other.client.execute_command("CLUSTER", "MEET", "127.0.0.1", owner.port, bus)
        deadline = time.monotonic() + 60
        for node in (owner, other):
            while b"state:ok" not in node.client.execute_command("CLUSTER", "INFO"):
                assert time.monotonic() < deadline
                time.sleep(0.05)

        out = result(LISTS)
        reco.publish(out, redis=owner.url, name="{s}")
        assert served("{s}", owner.client) == {"1": {"2": 1}, "2": {"1": 1}}
        with reco.LiveGraph(owner.url, "{g}") as graph:
            graph.link(1, 2)
            graph.link(2, 3)
            assert graph.suggestions(1, cutoff=0) == [(3, 1)]
        with pytest.raises(reco.InputError, match="Put the name in braces"):
            reco.publish(out, redis=owner.url, name="s")
        with pytest.raises(reco.InputError, match=f"slot is on 127.0.0.1:{owner.port}"):
            reco.publish(out, redis=other.url, name="{s}")
        with pytest.raises(reco.InputError, match="only one node's keys"):
            reco.pull(tmp_path / "likes.parquet", redis=owner.url, match="*")


def test_without_redis_py_the_extra_is_named(redis_server, use, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(reco.InputError, match=r"reco-dask\[redis\]"):
        use(redis_server.url)


def test_pandas_is_never_imported(redis_server, result, tmp_path):
    code = f"""
import sys, reco
url, likes = {redis_server.url!r}, {str(tmp_path / "likes.parquet")!r}
reco.publish({result(LISTS)!r}, redis=url, name="s")
reco.pull(likes, redis=url, match="s:*")
reco.LiveGraph(url, "g").load(likes, weight_column="score", undirected=True)
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
