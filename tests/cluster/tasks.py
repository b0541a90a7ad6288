"""Tasks that report on their worker, or misbehave. Workers import this, so it stays light."""

import errno
import os
import signal
import time
from pathlib import Path

from reco import InputError
from reco.cluster.connect import connect
from reco.cluster.workers import task_resources
from reco.config.execution import Execution


def connected(*, small=False, shared=(), readable=(), **options):
    return connect(Execution(**options), large=not small, shared=shared, readable=readable)


def results(workers, function, tasks, **options):
    done = dict(workers.map("trial", function, tasks, lambda task: f"task {task}", **options))
    return [done[position] for position in range(len(tasks))]


def report(_):
    return task_resources()


def process_id(_):
    return os.getpid()


def started_at(_):
    started = time.monotonic()
    time.sleep(0.005)
    return started


def task_key(_):
    from distributed import get_worker

    return get_worker().get_current_task()


def refuse(task):
    raise InputError(f"{task} is bad")


def _is_first_attempt(path):
    with open(path, "a") as file:
        return file.write("x") and file.tell() == 1


def die_once(task):
    path, dies = task
    time.sleep(0.1)  # Instant tasks would outrun a busy driver, and pile up unfetched results.
    if _is_first_attempt(path):
        Path(f"{path}.worker").write_text(str(os.getpid()))
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
    return Path(path).name


def die_on_zero(task):
    if task == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return task


def stale_once(path):
    if _is_first_attempt(path):
        raise OSError(errno.ESTALE, "Stale file handle")
    return "read"


def announce_and_hang(folder):
    Path(folder, str(os.getpid())).touch()
    time.sleep(600)


def cache_a_file(name):
    path = Path(task_resources().local_folder, name)
    path.touch()
    return path


def rows(result):
    return result.to_arrow()
