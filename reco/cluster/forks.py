"""Forked copies of the `reco` command, to run a small job's tasks clear of the GIL.

Half of the kernel's time is in NumPy calls that hold the GIL, so two threads gain little over one.
A fork needs no imports, where a cluster takes as long to start as such a job takes to run.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar

_owns_process: ContextVar[bool] = ContextVar("owns_process", default=False)


def own_this_process() -> None:
    """For the command alone: a program that imports reco may hold locks that a fork would copy."""
    _owns_process.set(True)


@contextmanager
def forks(count: int) -> Iterator[Executor | None]:
    """None where forking is unsafe or pointless."""
    alone = _owns_process.get() and threading.active_count() == 1
    if count == 1 or not alone or sys.platform != "linux":
        yield None
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _follow_parent)
    try:
        pool.submit(int)  # The first call forks them all, and must come before any thread starts.
        yield pool
    finally:
        for child in multiprocessing.active_children():
            child.kill()
        pool.shutdown()


def _follow_parent() -> None:
    """Leave Ctrl-C to the command, and end when it does, however that happens."""
    import multiprocessing

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
