"""Addresses, a caller's client and the checks before any work, on loopback."""

import logging
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import dask.config
import pytest
from distributed import Client, LocalCluster

import reco
from reco import InputError, RunError
from reco.cluster import on_worker, remote
from tests.cluster import tasks
from tests.cluster.tasks import connected, results
from tests.s3_server import free_ports

pytestmark = pytest.mark.slow
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextmanager
def threaded_cluster(workers=1, **options):
    with (
        LocalCluster(
            n_workers=workers,
            processes=False,
            protocol="tcp://",
            scheduler_kwargs={"dashboard": False},
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            **LOOPBACK | {"threads_per_worker": 1, "memory_limit": "20GB"} | options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with threaded_cluster(2, threads_per_worker=3, memory_limit="5GB") as client:
        yield client


@contextmanager
def dask_process(folder, role, *arguments, reco_source):
    """A scheduler or worker to which `reco.version` reads as given."""
    (folder / "reco").mkdir()
    (folder / "reco/__init__.py").touch()
    (folder / "reco/version.py").write_text(reco_source)
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", role, *arguments, *options]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def test_a_callers_client_is_used_and_left_open(client, tmp_path):
    with connected(cluster=client, small=True, shared=[str(tmp_path)]) as workers:
        assert (workers.count, workers.budget) == (6, None)
        # 70% of 5GB, less the interpreter, between three threads.
        assert workers.memory == 1_100_000_000
        [resources] = results(workers, tasks.report, [0])
        assert (resources.memory, resources.sharers) == (workers.memory, 1)
    assert client.submit(abs, -1).result() == 1
    assert not list(tmp_path.iterdir())


def test_one_machines_workers_share_a_cache_that_ends_with_the_run(client):
    with connected(cluster=client) as workers:
        cached = results(workers, tasks.cache_a_file, [str(number) for number in range(30)])
        [folder] = {path.parent for path in cached}
        (abandoned := folder.with_name(f"{folder.name}-abandoned")).mkdir()
        (busy := folder.with_name(f"{folder.name}-busy")).mkdir()
        os.utime(abandoned, (0, 0))
    assert [path.exists() for path in (folder, abandoned, busy)] == [False, False, True]
    busy.rmdir()


def test_the_address_comes_from_the_option_or_the_environment(client, monkeypatch, capsys):
    address = client.scheduler.address
    with connected(cluster=address.removeprefix("tcp://"), memory="1MB") as workers:
        assert results(workers, abs, [-2]) == [2]
    assert "--memory and --workers are for local runs" in capsys.readouterr().err

    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
    with connected(small=True) as workers:
        assert workers.count == 6
    with connected(workers=1) as workers:
        assert workers.count == 1
    assert len(client.nthreads()) == 2


def test_workers_with_several_threads_give_a_local_runs_rows(client, tmp_path):
    reco.generate(tmp_path / "data", scale=0.0001)
    here = reco.similar(tmp_path / "data", tmp_path / "here", top=5)
    there = reco.similar(tmp_path / "data", tmp_path / "there", top=5, cluster=client)
    assert tasks.rows(there).equals(tasks.rows(here))


def test_a_failed_tasks_arguments_stay_out_of_the_log(client, caplog):
    logger = logging.getLogger("distributed.worker")
    logger.addHandler(caplog.handler)
    try:
        with (
            caplog.at_level(logging.WARNING, logger.name),
            connected(cluster=client) as workers,
            pytest.raises(TypeError),
        ):
            results(workers, abs, ["s3://key:hush@bucket"])
    finally:
        logger.removeHandler(caplog.handler)
    assert "Compute Failed" in caplog.text
    assert "hush" not in caplog.text


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("tcp://scheduler", "not a scheduler address"),
        ("tcp://me:hush@127.0.0.1:9", "tcp://127.0.0.1:9 is not a scheduler address"),
        ("tls://127.0.0.1:9", "needs a client certificate"),
        ("missing.toml", "cannot read missing.toml.*or an address"),
        (8786, "expected an address, a cluster file or a Client, got int"),
    ],
)
def test_a_senseless_cluster_is_refused(cluster, message):
    with pytest.raises(InputError, match=message), connected(cluster=cluster):
        pass


def test_an_unreachable_scheduler_is_named():
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "200ms"}),
        pytest.raises(RunError, match=f"Cannot reach the scheduler at {address}"),
        connected(cluster=address),
    ):
        pass


def test_a_cluster_without_workers_is_refused_in_time():
    with (
        threaded_cluster(0) as empty,
        dask.config.set({"distributed.scheduler.no-workers-timeout": "300ms"}),
        pytest.raises(RunError, match=r"no workers after 0\.3 s"),
        connected(cluster=empty),
    ):
        pass


def test_an_adaptive_cluster_is_woken():
    with threaded_cluster(0) as adaptive:
        adaptive.cluster.adapt(maximum=1, interval="50ms", wait_count=1000)
        with connected(cluster=adaptive) as workers:
            assert results(workers, abs, [-1]) == [1]


def test_a_worker_with_too_little_memory_is_refused():
    with (
        threaded_cluster(threads_per_worker=4, memory_limit="1GB") as tight,
        pytest.raises(RunError, match=r"1GB is too small .* 4 threads. Give it at least 1\.5GB"),
        connected(cluster=tight),
    ):
        pass


def test_input_that_a_worker_cannot_see_is_named(client):
    with (
        pytest.raises(RunError, match=r"Worker tcp://\S+ cannot run .* cannot see /no/such/file"),
        connected(cluster=client, readable=["/no/such/file"]),
    ):
        pass


def test_a_worker_with_another_reco_is_refused(tmp_path):
    with threaded_cluster(0) as empty:
        arguments = ["worker", empty.scheduler.address, "--no-nanny"]
        with (
            dask_process(tmp_path, *arguments, reco_source="VERSION = '0.0.1'"),
            pytest.raises(RunError, match=r"Worker \S+ has reco 0\.0\.1, but the command has"),
            connected(cluster=empty),
        ):
            pass


@pytest.mark.parametrize("trial_passes", [True, False])
def test_another_distributed_is_named(client, monkeypatch, capsys, trial_passes):
    monkeypatch.setattr(remote, "_OWN_DISTRIBUTED", "2000.1.0")
    named = r"The scheduler has distributed \S+, but the command has 2000\.1\.0"
    if trial_passes:
        with connected(cluster=client):
            assert re.search(f"Warning: {named}", capsys.readouterr().err)
    else:
        monkeypatch.setattr(client, "map", lambda *_, **__: [client.submit(abs, "text")])
        with pytest.raises(RunError, match=named), connected(cluster=client):
            pass


def test_a_worker_that_joins_with_another_reco_runs_nothing():
    outcome = on_worker.perform(on_worker.Call(b"", "run", None, version="0.0.1"))
    assert "but the command has 0.0.1" in str(outcome.error)


def test_a_scheduler_without_reco_is_refused(tmp_path):
    [port] = free_ports(1)
    with (
        dask_process(tmp_path, "scheduler", f"--port={port}", reco_source="import reco.missing"),
        pytest.raises(RunError, match=r"The scheduler does not have reco.*Install reco-dask"),
        connected(cluster=f"tcp://127.0.0.1:{port}"),
    ):
        pass


@pytest.mark.parametrize(
    ("lose", "message"),
    [
        (lambda cluster: cluster.scale(0), "All workers are gone"),
        (lambda cluster: cluster.sync(cluster.scheduler.close), "The scheduler was lost"),
    ],
    ids=["workers", "scheduler"],
)
def test_a_cluster_that_vanishes_ends_the_run(lose, message, monkeypatch):
    monkeypatch.setattr("reco.cluster.client._SECONDS_BETWEEN_CHECKS", 0.1)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        threaded_cluster() as doomed,
        dask.config.set({"distributed.scheduler.no-workers-timeout": "300ms"}),
        connected(cluster=doomed.scheduler.address) as workers,
    ):
        running = workers.map("trial", time.sleep, [0.05] * 1000, str)
        next(running)
        lose(doomed.cluster)
        with pytest.raises(RunError, match=f"{message}.*resume"):
            list(running)
