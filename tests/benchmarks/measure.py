"""Time and memory of a whole process tree. Memory needs Linux, which alone reports PSS."""

import contextlib
import os
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from reco.cluster.machine import avoid_slow_instructions

ROOT = Path(__file__).parents[2]

_TUNING_PREFIXES = ("OPENBLAS_", "OMP_", "MKL_", "MALLOC_", "NPY_", "DASK_", "ARROW_")
_POLL_SECONDS = 0.025
_POLLS_PER_SEARCH = 8
_MOST_SECONDS_UNSAMPLED = 4
_MOST_READINGS = 3
_TOLERANCE = 0.01
# Adopts the processes that the command leaves behind, whose CPU time would be lost.
_ADOPTING = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
status = os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:])
while True:
    try:
        os.wait()
    except ChildProcessError:
        sys.exit(status)
"""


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
    clean.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages come compiled; a checkout not.
    clean |= environment or {}
    avoid_slow_instructions(clean)  # reco would do so for itself, so the peers get it too.
    arguments = [str(argument) for argument in command]
    started, cpu_before = time.perf_counter(), _children_seconds()
    with subprocess.Popen(
        [sys.executable, "-IS", "-c", _ADOPTING, *arguments],
        cwd=ROOT,
        env=clean,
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
    return Usage(seconds, _children_seconds() - cpu_before, peak, watcher.cpu_seconds)


def _children_seconds() -> float:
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
        polls, sampled_at = 0, 0.0
        sampled_pss, sampled_sizes = 0, {}
        tree = []
        while not self.finished.wait(_POLL_SECONDS):
            if polls % _POLLS_PER_SEARCH == 0 or not tree:
                with contextlib.suppress(psutil.NoSuchProcess):
                    tree = self.root.children(recursive=True)
            polls += 1
            sizes = _readings(tree, psutil.Process.memory_info)
            estimate = sampled_pss + _most_growth(sampled_sizes, sizes)
            is_due = time.monotonic() - sampled_at > _MOST_SECONDS_UNSAMPLED
            if is_due or estimate > self.peak * (1 + _TOLERANCE):
                sampled_pss, sampled_sizes = self._sample(tree)
                sampled_at = time.monotonic()
                self.peak = max(self.peak, sampled_pss)
        self.cpu_seconds = time.thread_time()

    def _sample(self, tree) -> tuple[int, dict]:
        """The summed PSS, and the sizes that go with it.

        Processes are read one after another. If one maps a shared file in between, the first has
        all of it and the second half, so a new peak is read again while mappings are changing.
        """
        for _ in range(_MOST_READINGS):
            before = _readings(tree, psutil.Process.memory_info)
            pss = sum(s.pss for s in _readings(tree, psutil.Process.memory_full_info).values())
            after = _readings(tree, psutil.Process.memory_info)
            moved = sum(
                abs(size.shared - (after[pid].shared if pid in after else 0))
                for pid, size in before.items()
            )
            if pss <= self.peak or moved <= pss * _TOLERANCE:
                break
        return pss, after


def _readings(tree, read) -> dict:
    readings = {}
    for process in tree:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            readings[process.pid] = read(process)
    return readings


def _most_growth(before: dict, now: dict) -> int:
    """Own pages count both ways. A mapped page that one process drops may still be another's."""
    growth = 0
    for pid, size in now.items():
        old_rss, old_mapped = (before[pid].rss, before[pid].shared) if pid in before else (0, 0)
        growth += size.rss - old_rss + max(0, old_mapped - size.shared)
    return growth
