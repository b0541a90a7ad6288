"""Signals and deaths, with the real command and real workers."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import reco
from tests.faults.scene import SETTINGS, STAGES
from tests.results.folders import manifest_of

pytestmark = pytest.mark.slow
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def living(session):
    """The processes of a session, which includes those whose parent has gone."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def kill_tree(command):
    for process in living(command.pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def started(scene, *faults, flags=("--workers=2",)):
    """The command, in a session of its own. Nothing in it may outlive it."""
    script = json.dumps(dataclasses.asdict(scene.script) | {"faults": faults})
    arguments = ["similar", scene.source, "-o", scene.out, *flags, *FLAGS]
    with subprocess.Popen(
        [sys.executable, "-m", "tests.faults.scripts", script, *arguments],
        cwd=Path(__file__).parents[2],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        try:
            yield command
            wait_until(lambda: not living(command.pid))
        finally:
            kill_tree(command)


def wait_for_hang(scene, command, stage):
    def ready():
        assert command.poll() is None, command.stderr.read()
        has_finished_one = stage in dict(scene.script.tasks("finished"))
        return has_finished_one and Path(scene.script.folder, "hanging").exists()

    wait_until(ready)


def last_words(command, status):
    said = command.communicate(timeout=90)[1]
    assert command.returncode == status, said
    assert "Traceback" not in said, said
    return said.splitlines()[-1]


@pytest.mark.parametrize(
    ("stage", "number"),
    [("scan", signal.SIGTERM), ("index", signal.SIGKILL), ("compare", signal.SIGINT)],
)
def test_a_signal_keeps_the_finished_work(scene, stage, number):
    with started(scene, (stage, 2, "hang", 1)) as command:
        wait_for_hang(scene, command, stage)
        assert len(living(command.pid)) >= 3
        if number == signal.SIGKILL:
            kill_tree(command)
        else:
            os.killpg(command.pid, number)
            assert last_words(command, -number) == (
                "Interrupted. Finished work is kept: run the same command again to resume."
            )
    scene.assert_unfinished()
    scene.assert_resumes(scene.script.clear())


def test_ctrl_c_again_does_not_wait_for_a_task_in_the_command_s_own_process(scene):
    with started(scene, ("compare", 2, "hang", 1), flags=()) as command:
        wait_for_hang(scene, command, "compare")
        for _ in range(2):
            command.send_signal(signal.SIGINT)
            time.sleep(0.5)
        last_words(command, -signal.SIGINT)
    scene.assert_resumes(scene.script.clear())


def test_a_second_run_is_refused_until_the_first_is_killed(scene):
    with started(scene, ("index", 2, "hang", 1)) as command:
        wait_for_hang(scene, command, "index")
        for options in [{}, {"overwrite": True, "top": 1}, {"dry_run": True}]:
            with pytest.raises(reco.InputError, match="Another run is writing"):
                scene.run(**options)
        command.kill()  # The driver alone: its workers must notice by themselves.
    scene.assert_resumes(scene.script.clear())


def test_a_killed_worker_costs_only_its_tasks(scene):
    deadly = ["scan", "compare"]
    with started(scene, *((stage, 1, "die", 1) for stage in deadly)) as command:
        last_words(command, 0)
    scene.assert_finished()
    tasks = scene.script.tasks("started")
    assert [tasks.count((stage, 1)) for stage in deadly] == [2, 2]
    # A worker may also die before the driver has fetched the checkpoint of its previous task.
    assert len(tasks) - len(set(tasks)) <= 3 * len(deadly)
    assert list(dict.fromkeys(stage for stage, _ in tasks)) == STAGES


def test_a_range_that_keeps_killing_workers_is_named(scene):
    with started(scene, ("compare", 1, "die", 1000)) as command:
        message = last_words(command, 1)
    scene.assert_unfinished()
    scene.assert_resumes(scene.script.clear())
    part = manifest_of(reco.open(scene.out)).parts[1]
    assert f"ids {part.first_id} to {part.last_id} dies" in message
    assert "--memory" in message


class TestStreams:
    @pytest.fixture
    def unread_pipe(self):
        reading, writing = os.pipe()
        os.close(reading)
        yield writing
        os.close(writing)

    def run(self, scene, *flags, **streams):
        command = [sys.executable, "-m", "reco", "similar", scene.source, "-o", scene.out]
        streams = {"stderr": subprocess.PIPE} | streams
        return subprocess.run([*command, *FLAGS, *flags], text=True, timeout=90, **streams)

    def test_a_reader_that_leaves_early_is_no_error(self, scene, unread_pipe):
        done = self.run(scene, "--dry-run", stdout=unread_pipe)
        assert done.returncode == 0
        assert "pipe" not in done.stderr.lower()

    def test_a_closed_log_does_not_stop_the_job(self, scene, unread_pipe):
        assert self.run(scene, stdout=unread_pipe, stderr=unread_pipe).returncode == 0
        scene.assert_finished()

    def test_output_that_cannot_be_stored_is_an_error(self, scene, need):
        need(os.path.exists("/dev/full"), "there is no /dev/full")
        with open("/dev/full", "w") as full:
            done = self.run(scene, "--dry-run", stdout=full)
        assert done.returncode == 1
        assert "No space left" in done.stderr.splitlines()[-1]
