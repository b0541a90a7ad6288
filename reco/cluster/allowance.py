"""What a running task may use of the machine that it finds itself on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Allowance:
    memory: int
    """Bytes that the task may use, the worker's own interpreter already taken off."""
    sharers: int
    """Tasks that count mapped pages only once between them."""
    local_folder: str | None
    """For cached files, shared by the machine's workers. None if all storage is local."""


_current: ContextVar[Allowance] = ContextVar("allowance")


def allowance() -> Allowance:
    """Call this inside a task."""
    return _current.get()


@contextmanager
def granted(given: Allowance) -> Iterator[None]:
    token = _current.set(given)
    try:
        yield
    finally:
        _current.reset(token)
