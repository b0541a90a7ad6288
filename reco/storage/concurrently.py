"""Many small jobs on files at once, so that workers do not wait while the driver does them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from reco.storage import files

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16
_SLOW_TO_REMOVE_BYTES = 1 << 20


def concurrently(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in order. Each call sees the caller's context variables."""
    context = copy_context()
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(lambda item: context.copy().run(function, item), items))


def remove_scratch(folder: str) -> None:
    """Freeing a local file's cached pages takes a core about 0.2 s a gigabyte."""
    if files.is_local(folder) and not os.path.islink(folder):
        paths = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)
        large = [path for path in paths if os.lstat(path).st_size >= _SLOW_TO_REMOVE_BYTES]
        concurrently(files.remove, large)
    files.remove(folder)
