"""What a job sees of any cluster, and what a running task may use of its machine."""

from collections.abc import Callable, Generator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

from reco.errors import RunError
from reco.storage.object_store import retried

T = TypeVar("T")
R = TypeVar("R")
Results: TypeAlias = Generator[tuple[int, R], None, None]
"""Each task's (position, result) as it finishes. Closing it starts no further task."""


class Workers(Protocol):
    count: int
    """Tasks that run at once."""
    memory: int
    """The task memory of the smallest worker."""
    budget: int | None
    """The whole local budget. None on a remote cluster."""

    def map(
        self,
        stage: str,
        function: Callable[[T], R],
        tasks: Sequence[T],
        label: Callable[[T], str],
        seconds: float = 0.0,
        on_driver: bool = False,
    ) -> Results[R]:
        """Start the tasks in their order.

        `seconds` estimates them all on one core. With `on_driver` they run in this process.
        """
        ...

    def make_room(self, task_bytes: int) -> None:
        """Raise `memory` to `task_bytes` if doing without worker processes frees that much."""
        ...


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
