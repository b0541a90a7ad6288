"""What a running task may use of its machine, and how every kind of worker runs one."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from reco.cluster.workers import R, T
from reco.errors import RunError
from reco.storage.object_store import retried


@dataclass(frozen=True)
class TaskResources:
    memory: int
    """The task memory: bytes that it may use, after the worker's own interpreter."""
    sharers: int
    """How many tasks share one copy of a mapped file, and so can split its cost."""
    local_folder: str | None
    """The node cache, which the machine's workers share. None if all storage is local."""


_current: ContextVar[TaskResources] = ContextVar("task_resources")


def task_resources() -> TaskResources:
    """Call this inside a task."""
    return _current.get()


def run_task(function: Callable[[T], R], task: T, resources: TaskResources) -> R:
    """Tasks write whole files, so one that meets a passing disk error can simply start again."""
    token = _current.set(resources)
    try:
        return retried(lambda: function(task))
    except MemoryError:
        raise RunError(
            "A worker ran out of memory. Lower --memory to what is really free, or give a "
            "cluster's workers a true memory limit; then run the same command to resume."
        ) from None
    finally:
        _current.reset(token)
