"""What a job sees of any cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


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
    ) -> Iterator[tuple[int, R]]:
        """Start the tasks in order, and yield (position, result) as they finish.

        `seconds` estimates them all on one core. With `on_driver` they run in this process.
        """
        ...

    def make_room(self, task_bytes: int) -> None:
        """Raise `memory` to `task_bytes` if doing without worker processes frees that much."""
        ...
