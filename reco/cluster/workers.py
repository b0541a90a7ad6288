"""What a job sees of any cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Workers(Protocol):
    count: int
    """Tasks that run at once."""
    memory: int
    """The smallest `TaskResources.memory` at the start."""
    budget: int | None
    """The whole local budget. None on a remote cluster."""
    in_process: bool

    def map(
        self, stage: str, function: Callable[[T], R], tasks: Sequence[T], label: Callable[[T], str]
    ) -> Iterator[tuple[int, R]]:
        """Start the tasks in order, and yield (position, result) as they finish."""
        ...
