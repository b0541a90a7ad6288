"""Time and memory of a whole process tree. Memory needs Linux, which alone reports PSS."""

import contextlib
import os
import resource
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]

_TUNING_PREFIXES = ("OPENBLAS_", "OMP_", "MKL_", "MALLOC_", "NPY_", "DASK_", "ARROW_")
_POLL_SECONDS = 0.025
_POLLS_PER_SEARCH = 8
_MOST_SECONDS_UNSAMPLED = 4
_GROWTH_WORTH_SAMPLING = 1.01


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_bytes: int | None
    """The peak of PSS, summed over the process tree. None unless it was watched."""
    watching_seconds: float
    """The CPU time that watching took from the machine."""


def measure(
    command: Sequence[object],
    *,
    watch_memory: bool = False,
    environment: Mapping[str, str] | None = None,
) -> Usage:
    """Run a command from the project's root, free of the caller's tuning variables.

    The kernel walks a process's page tables to give its PSS, which takes a core from a short run.
    Take such a run's time and memory from separate calls.
    """
    clean = {name: v for name, v in os.environ.items() if not name.startswith(_TUNING_PREFIXES)}
    arguments = [str(argument) for argument in command]
    cpu_before, started = _children_cpu_seconds(), time.perf_counter()
    with subprocess.Popen(
        arguments,
        cwd=ROOT,
        env={**clean, **(environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        watcher = _Watcher(process.pid)
        if watch_memory:
            watcher.start()
        output, _ = process.communicate()
    seconds = time.perf_counter() - started
    if watch_memory:
        watcher.finished.set()
        watcher.join()
    if process.returncode:
        raise RuntimeError(f"{' '.join(arguments)} ended with {process.returncode}:\n{output}")
    peak = watcher.peak if watch_memory else None
    return Usage(seconds, _children_cpu_seconds() - cpu_before, peak, watcher.cpu_seconds)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class _Watcher(threading.Thread):
    """Polls RSS, which is cheap, and reads PSS whenever the change in RSS could mean a new peak."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.root = psutil.Process(pid)
        self.finished = threading.Event()
        self.peak = 0
        self.cpu_seconds = 0.0

    def run(self) -> None:
        polls, counted_twice, sampled_at = 0, 0, 0.0
        tree = [self.root]
        while not self.finished.wait(_POLL_SECONDS):
            if polls % _POLLS_PER_SEARCH == 0:
                with contextlib.suppress(psutil.NoSuchProcess):
                    tree = [self.root, *self.root.children(recursive=True)]
            polls += 1
            rss, shared = _total(tree, psutil.Process.memory_info, "rss", "shared")
            estimate = rss - min(counted_twice, shared)
            is_due = time.monotonic() - sampled_at > _MOST_SECONDS_UNSAMPLED
            if is_due or estimate > self.peak * _GROWTH_WORTH_SAMPLING:
                rss, pss = _total(tree, psutil.Process.memory_full_info, "rss", "pss")
                counted_twice, sampled_at = rss - pss, time.monotonic()
                self.peak = max(self.peak, pss)
        self.cpu_seconds = time.thread_time()


def _total(tree, read, *fields: str) -> list[int]:
    readings = []
    for process in tree:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            readings.append(read(process))
    return [sum(getattr(reading, field) for reading in readings) for field in fields]
