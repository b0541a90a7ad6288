"""What a job sees of any cluster."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol, TypeAlias, TypeVar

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
