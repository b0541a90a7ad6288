"""Many small jobs on files at once, so that workers do not wait while the driver does them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from reco.storage import files

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16
_SLOW_TO_REMOVE_BYTES = 1 << 20


def concurrently(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`. Only a few results are held ahead of the caller."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        for begin in range(0, len(items), _AT_ONCE):
            some = items[begin : begin + _AT_ONCE]
            for future in [threads.submit(copy_context().run, function, item) for item in some]:
                yield future.result()


def remove_scratch(folder: str) -> None:
    """Freeing a local file's cached pages takes a core about 0.2 s a gigabyte."""
    if files.is_local(folder) and not os.path.islink(folder):
        paths = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)
        large = [path for path in paths if os.lstat(path).st_size >= _SLOW_TO_REMOVE_BYTES]
        list(concurrently(files.remove, large))
    files.remove(folder)
