"""However the start of a cluster ends, no machine is left, and the caller's state is as it was."""

import copy
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dask.config
import pytest

from reco import RunError
from reco.cluster import launch, teardown
from reco.cluster.definition import Definition
from reco.cluster.launch import started
from tests.cluster.hosts import wait_until
from tests.cluster.scripted_cloud import running

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
MODULE = "tests.cluster.scripted_cloud"


def cloud(folder, script, workers=3, kind="Cloud", wait_seconds=60, **arguments):
    arguments |= {"folder": str(folder), "script": script}
    return Definition(f"{MODULE}.{kind}", workers, wait_seconds, arguments)


def process_state():
    return copy.deepcopy(dask.config.config), dict(os.environ), sys.modules["__main__"].__spec__


def test_machines_run_for_the_job_and_no_longer(tmp_path, capsys):
    with started(cloud(tmp_path, {})):
        assert running(tmp_path) == ["0", "1", "2", "scheduler"]
    assert running(tmp_path) == []
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("refused", "options"),
    [("1", {}), ("1", {"workers": None, "n_workers": 3}), ("scheduler", {})],
    ids=["in scale", "in the constructor", "the scheduler"],
)
def test_one_refused_machine_leaves_no_other(tmp_path, capsys, refused, options):
    definition = cloud(tmp_path, {refused: "refused"}, **options)
    with pytest.raises(RunError, match="InsufficientInstanceCapacity"), started(definition):
        pass
    assert running(tmp_path) == []
    assert "Warning" not in capsys.readouterr().err


def test_a_scheduler_that_cannot_be_reached_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "LEAST_START_SECONDS", 0)
    definition = cloud(tmp_path, {"scheduler": "unreachable"}, wait_seconds=1)
    with pytest.raises(RunError, match="did not start within 1 s"), started(definition):
        pass
    assert (tmp_path / "booting").exists()
    assert running(tmp_path) == []


@pytest.mark.parametrize("fate", ["stuck", "silent"])
def test_a_machine_that_cannot_be_ended_is_reported_and_spares_no_other(
    tmp_path, capsys, monkeypatch, fate
):
    monkeypatch.setattr(teardown, "PATIENCE_SECONDS", 2)
    with started(cloud(tmp_path, {"1": fate}, wait_seconds=1)):
        pass
    assert running(tmp_path) == ["1"]
    assert "Check that none of it is still running" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "event", "options"),
    [
        ({"scheduler": "slow"}, "requested", {}),
        ({"scheduler": "unreachable"}, "booting", {}),
        ({"1": "slow"}, "requested", {}),
        ({"1": "slow", "2": "refused"}, "requested", {}),
        ({"1": "slow"}, "requested", {"workers": None, "n_workers": 3}),
        ({"1": "slow to close"}, "closing", {}),
        ({}, "requested", {"kind": "Hosted"}),
    ],
    ids=str,
)
def test_ctrl_c_at_any_point_leaves_no_machine(tmp_path, capsys, script, event, options):
    def interrupt():
        wait_until((tmp_path / event).exists, seconds=60)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        (tmp_path / "acted").touch()

    before = process_state()
    with ExitStack() as stack:
        # A test run in the background inherits a SIGINT that is ignored.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, handler)
        stack.enter_context(ThreadPoolExecutor(1)).submit(interrupt)
        with pytest.raises(KeyboardInterrupt), started(cloud(tmp_path, script, **options)):
            pass
    assert running(tmp_path) == []
    assert "Warning" not in capsys.readouterr().err
    assert process_state() == before


def test_sigterm_inside_the_constructor_leaves_no_machine(data, tmp_path):
    (tmp_path / "cloud.toml").write_text(
        f"class = '{MODULE}.Cloud'\n"
        f"arguments = {{folder = '{tmp_path}', script = {{scheduler = 'unreachable'}}}}"
    )
    command = [sys.executable, "-m", "reco", "similar", data, "-o", tmp_path / "out"]
    command += ["--cluster", tmp_path / "cloud.toml"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until((tmp_path / "booting").exists, seconds=120)
            assert running(tmp_path) == ["scheduler"]
            process.terminate()
            log = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, running(tmp_path)) == (-signal.SIGTERM, [])
    assert "Traceback" not in log


def test_overlapping_runs_leave_the_callers_settings_and_environment(monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # Any plain LocalCluster sets it.
    local = Definition.load(str(ROOT / "cluster/local.toml"))
    local = Definition(local.import_path, 1, arguments=local.arguments | {"n_workers": 1})
    before = process_state()
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(started(local))
        client = second.enter_context(started(local))
        assert process_state()[:2] == before[:2]
        first.close()
        assert client.submit(os.getenv, "MALLOC_TRIM_THRESHOLD_").result() == str(256 << 20)
    assert process_state() == before
