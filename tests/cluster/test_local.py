import asyncio
import copy
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import dask.config
import psutil
import pytest
from dask.utils import key_split

from reco import InputError, RunError
from reco.cluster import budget
from reco.cluster.workers import TaskResources
from tests.cluster import tasks
from tests.cluster.hosts import wait_until
from tests.cluster.tasks import connected, results

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def processes():
    with connected(workers=2, memory="2GB") as workers:
        workers.cluster.client.wait_for_workers(2)
        yield workers


@pytest.fixture(params=["threads", "processes"])
def workers(request):
    if request.param == "processes":
        yield request.getfixturevalue("processes")
    else:
        with connected(small=True, memory="2GB") as threads:
            yield threads


def script(folder, text):
    """A plain script, with no `__main__` guard."""
    (folder / "script.py").write_text("from tests.cluster.tasks import *\n" + text)
    return subprocess.Popen(
        [sys.executable, folder / "script.py"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def test_each_task_gives_its_own_result_and_learns_its_resources(workers):
    assert results(workers, str, [1, 1, ("a", 0), None]) == ["1", "1", "('a', 0)", "None"]
    assert results(workers, str, []) == []
    assert results(workers, tasks.report, [0]) == [
        TaskResources(workers.memory, workers.count, None)
    ]
    assert workers.count * workers.memory < workers.budget == 2 * 10**9


@pytest.mark.parametrize("options", [{"small": True, "memory": "500MB"}, {"workers": 1}])
def test_tasks_start_in_the_order_given(options):
    with connected(**options) as alone:
        assert alone.count == 1
        starts = results(alone, tasks.started_at, range(25))
    assert starts == sorted(starts)


@pytest.mark.parametrize("options", [{"small": True}, {"workers": 1}])
def test_a_run_on_object_storage_has_a_cache_for_as_long_as_it_lasts(options):
    with connected(shared=["/out", "s3://bucket/scratch"], **options) as caching:
        [path] = results(caching, tasks.cache_a_file, ["shard"])
        assert path.exists()
    assert not path.parent.exists()


def test_a_tasks_refusal_reaches_the_caller_and_the_workers_carry_on(workers):
    with pytest.raises(InputError, match=r"^7 is bad$"):
        results(workers, tasks.refuse, [7])
    with pytest.raises(FileNotFoundError, match="/no/such/file"):
        results(workers, open, ["/no/such/file"])
    with pytest.raises(RunError, match="ran out of memory"):
        results(workers, bytearray, [1 << 60])
    assert results(workers, abs, [-1]) == [1]


def test_a_passing_disk_error_is_retried(workers, tmp_path):
    assert results(workers, tasks.stale_once, [tmp_path / "attempts"]) == ["read"]


def test_tasks_carry_their_stages_name_and_never_share_a_key(processes):
    keys = results(processes, tasks.task_key, [0, 0]) + results(processes, tasks.task_key, [0])
    assert [key_split(key) for key in keys] == ["trial"] * 3
    assert len(set(keys)) == 3


def test_a_killed_worker_costs_only_its_own_task(processes, tmp_path):
    names = [str(number) for number in range(12)]
    work = [(tmp_path / name, name == "6") for name in names]
    assert results(processes, tasks.die_once, work) == names
    attempts = [len(path.read_text()) for path, _ in work]
    assert attempts[6] == 2
    # Results that were not yet fetched die with their worker. No other is computed again.
    assert sum(attempts) <= len(work) + 3
    first_workers = [(tmp_path / f"{name}.worker").read_text() for name in names]
    for worker, count in zip(first_workers, attempts, strict=True):
        assert count <= (2 if worker == first_workers[6] else 1)


@pytest.mark.parametrize("work", [[0], [1, 2, 0, 3]])
def test_a_task_that_kills_every_worker_is_named(processes, work):
    with pytest.raises(RunError, match=r"takes on task 0 dies.*--memory.*resume"):
        results(processes, tasks.die_on_zero, work)


def test_the_loss_of_the_whole_cluster_ends_the_run():
    with connected(workers=1) as doomed:
        [group] = results(doomed, os.getpgid, [0])
        assert group != os.getpgid(0)
        os.killpg(group, signal.SIGKILL)
        with pytest.raises(RunError, match=r"The scheduler was lost.*resume"):
            results(doomed, abs, [1])


def test_a_plain_script_gets_quiet_light_workers_on_loopback(tmp_path):
    text = """
import json, psutil, sys
import pyarrow.compute, pyarrow.parquet
before = dict(os.environ)
with connected(workers=2) as workers:
    workers.cluster.client.wait_for_workers(2)
    settings = results(workers, os.getenv, ["MALLOC_TRIM_THRESHOLD_", "OPENBLAS_NUM_THREADS"])
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = getattr(psutil.Process, "net_connections", None) or psutil.Process.connections
    hosts = {each.laddr.ip for process in tree for each in sockets(process)}
    idle = sum(getattr(process.memory_full_info(), "pss", 0) for process in tree)
heavy = [name for name in ["bokeh", "pandas", "scipy"] if name in sys.modules]
print(json.dumps([settings, list(hosts), idle, heavy, os.environ == before]))
"""
    out, err = script(tmp_path, text).communicate(timeout=120)
    assert re.fullmatch(r"(Dashboard: \S+\n)?", err)
    settings, hosts, idle, heavy, environment_kept = json.loads(out)
    assert settings == [str(256 << 20), "1"]
    assert hosts == ["127.0.0.1"]
    if heavy == ["pandas"] and dask.__version__ < "2026":
        # Dask 2025 imports it by itself, in the driver and in the supervisor.
        heavy, idle = [], idle - 50_000_000
    assert idle < budget.DRIVER + budget.SCHEDULER_AND_SUPERVISOR + 2 * budget.WORKER
    assert (heavy, environment_kept) == ([], True)


def test_a_cluster_starts_inside_a_running_event_loop_as_in_a_notebook():
    async def cell():
        with connected(workers=1) as workers:
            return results(workers, abs, [-1])

    assert asyncio.run(cell()) == [1]


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(budget, "cores", lambda: 2)


def is_here(workers, count=2, **options):
    return set(results(workers, tasks.process_id, range(count), **options)) == {os.getpid()}


def test_a_run_moves_to_a_cluster_at_the_first_stage_that_is_worth_one(two_cores):
    with connected(small=True, memory="2GB") as workers:
        on_threads = results(workers, tasks.report, [0])
        assert is_here(workers, seconds=1)
        assert is_here(workers, count=1, seconds=100)
        assert is_here(workers, seconds=100, on_driver=True)
        assert workers.cluster is None
        assert not is_here(workers, seconds=100)
        assert not is_here(workers)
        assert is_here(workers, on_driver=True)
        assert results(workers, tasks.report, [0]) == on_threads


@pytest.mark.parametrize("small", [True, False])
def test_a_budget_with_no_room_for_a_cluster_stays_on_threads(two_cores, small):
    with connected(small=small, memory="700MB" if small else "500MB") as workers:
        assert is_here(workers, seconds=100)


def test_tasks_that_fit_only_without_a_cluster_get_its_memory(two_cores):
    with connected(small=True, memory="1GB") as workers:
        assert not is_here(workers, seconds=100)
        for task_bytes in (295_000_000, 376_000_000):
            workers.make_room(task_bytes)
            assert (workers.memory, is_here(workers)) == (295_000_000, False)
        workers.make_room(375_000_000)
        assert (workers.memory, is_here(workers, seconds=100)) == (375_000_000, True)


def test_the_callers_dask_settings_are_never_changed(processes, monkeypatch):
    strict = {"comm.require-encryption": True, "comm.tls.ca-file": "/no/such/file"}
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "true")
    with dask.config.set({f"distributed.{key}": value for key, value in strict.items()}):
        before = copy.deepcopy(dask.config.config)
        with monkeypatch.context() as patch:
            # Even a change that is undone at once could be seen by another thread.
            patch.delattr(dask.config, "set")
            with connected(workers=1) as overlapping, connected(small=True) as threads:
                for workers in (processes, overlapping, threads):
                    assert results(workers, abs, [-1]) == [1]
                    assert dask.config.config == before
        assert dask.config.config == before


@pytest.mark.filterwarnings("error")
def test_a_stage_larger_than_dask_likes_runs_without_a_warning(processes):
    assert results(processes, len, [os.urandom(1_500_000) for _ in range(8)]) == [1_500_000] * 8


def test_a_small_job_never_imports_distributed(tmp_path):
    text = """
import sys
with connected(small=True) as workers:
    print(results(workers, abs, [-1]), "distributed" in sys.modules)
"""
    assert script(tmp_path, text).communicate(timeout=120) == ("[1] False\n", "")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_driver(tmp_path, stop):
    (busy := tmp_path / "busy").mkdir()
    text = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
with connected(workers=2) as workers:
    results(workers, announce_and_hang, [{str(busy)!r}] * 9)
"""
    with script(tmp_path, text) as driver:
        try:
            wait_until(lambda: len(list(busy.iterdir())) == 2)
            family = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(stop)
            driver.communicate(timeout=30)
        finally:
            driver.kill()
    assert {int(path.name) for path in busy.iterdir()} < {process.pid for process in family}
    wait_until(lambda: all(map(is_gone, family)), seconds=10)


def test_the_dashboard_link_leads_to_the_dashboard(need, capsys):
    need(find_spec("bokeh"), "bokeh is not installed")
    with connected(workers=1):
        link = capsys.readouterr().err.removeprefix("Dashboard: ").strip()
        for _ in range(2):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"Task Stream" in direct.open(link).read()


def test_recommending_does_not_load_pandas(tmp_path):
    """It would cost a third of a second, and 50 MB of the budget."""
    (log := tmp_path / "log.csv").write_text("user_id,cause_id\n1,1\n1,2\n2,1\n")
    text = f"""
import sys, reco
reco.recommend({str(log)!r}, lists=reco.similar({str(log)!r}))
print("pandas" in sys.modules)
"""
    assert script(tmp_path, text).communicate(timeout=120)[0] == "False\n"
