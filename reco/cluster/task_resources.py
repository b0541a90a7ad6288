"""What a running task may use of the machine that it finds itself on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class TaskResources:
    memory: int
    """Bytes that the task may use, the worker's own interpreter already taken off."""
    sharers: int
    """Tasks that count mapped pages only once between them."""
    local_folder: str | None
    """For cached files, shared by the machine's workers. None if all storage is local."""


_current: ContextVar[TaskResources] = ContextVar("task_resources")


def task_resources() -> TaskResources:
    """Call this inside a task."""
    return _current.get()


@contextmanager
def granted(given: TaskResources) -> Iterator[None]:
    token = _current.set(given)
    try:
        yield
    finally:
        _current.reset(token)
