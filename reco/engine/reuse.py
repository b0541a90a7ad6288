"""Letting the steps of one command share an index, in place of each scanning the same rows.

A job that keeps its index leaves its scratch files in place after its commit. They go when another
index is needed, or when the command ends. After a crash, the next run of that job removes them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from reco.engine.stages import Run
from reco.storage import files


@dataclass
class _Kept:
    key: str = ""
    value: object = None
    scratch: str = ""
    remove: Callable[[], None] | None = None

    def release(self) -> None:
        remove, self.key, self.value, self.scratch, self.remove = self.remove, "", None, "", None
        if remove:
            remove()


_kept: ContextVar[_Kept | None] = ContextVar("kept_index", default=None)


@contextmanager
def reusing_indexes() -> Iterator[None]:
    token = _kept.set(kept := _Kept())
    try:
        yield
    finally:
        _kept.reset(token)
        kept.release()


def kept_index(key: str) -> object:
    """What an earlier job kept under `key`, or None. Anything else that was kept goes."""
    if (kept := _kept.get()) is None:
        return None
    if kept.key != key or not files.exists(kept.scratch):
        kept.release()
    return kept.value


def keep_index(run: Run, key: str, value: object) -> None:
    """Offer later jobs a `value` whose files are in this run's scratch."""
    if (kept := _kept.get()) and not run.dry:
        kept.key, kept.value, kept.scratch = key, value, run.scratch


def remove_once_unused(scratch: str, remove: Callable[[], None]) -> bool:
    """If the kept index is in the folder `scratch`, put off `remove` and say so."""
    kept = _kept.get()
    if kept is None or not kept.scratch.startswith(scratch.partition("?")[0]):
        return False
    kept.remove = remove
    return True
