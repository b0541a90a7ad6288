"""The sizes that cut work into pieces. They change speed and memory, and never rows.

Tests shrink them, so that tiny data takes the paths of huge data. Every task runs under the
record that was in force on the driver.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from reco.kernels.count import CountTuning
from reco.kernels.sum import SumTuning


@dataclass(frozen=True)
class Limits:
    piece_rows: int = 1_000_000
    """Rows in a piece of the input, which is the least that one task reads."""
    batch_rows: int = 1 << 17
    """Rows decoded at a time."""
    stream_bytes: int = 64 << 20
    """The most that is held of a stream before it goes to a temporary file."""
    least_rows: int = 250_000
    """Fewer rows than this are not worth a task of their own."""
    task_memory: int | None = None
    """A cap on the bytes that a task is planned to hold."""
    workers: int | None = None
    """The worker count that the plan is cut for, in place of the real one."""
    merge_rows: int = 1 << 16
    """Rows of a spill file that are merged at once: few enough to stay in the processor's cache."""
    spill_blocks: int = 2048
    """Blocks in a spill file's index."""
    gather_bytes: int | None = None
    """A cap on the bytes of the right matrix that a task maps or copies."""
    counting: CountTuning = field(default_factory=CountTuning)
    summing: SumTuning = field(default_factory=SumTuning)


_DEFAULTS = Limits()
_in_force: ContextVar[Limits] = ContextVar("limits", default=_DEFAULTS)


def limits() -> Limits:
    return _in_force.get()


@contextmanager
def use_limits(record: Limits) -> Iterator[None]:
    token = _in_force.set(record)
    try:
        yield
    finally:
        _in_force.reset(token)
