"""Small jobs, on Dask's in-process scheduler: there is no cluster to start."""

import queue
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.threaded

from reco.cluster.attempt import attempt
from reco.cluster.budget import Budget
from reco.cluster.workers import R, T


class Threads:
    in_process = True

    def __init__(self, budget: Budget, local_folder: str | None) -> None:
        self.count = budget.workers
        self.memory = budget.task_memory
        self.budget: int | None = budget.total
        self._allowance = budget.allowance(local_folder)
        # Once glibc has freed one block this large, it keeps smaller ones for reuse. Worker
        # processes get the same from their environment.
        bytes(32_000_000)

    def map(
        self, stage: str, function: Callable[[T], R], tasks: Sequence[T], label: Callable[[T], str]
    ) -> Iterator[tuple[int, R]]:
        waiting = deque(enumerate(tasks))
        finished: queue.SimpleQueue[tuple[int, R] | None] = queue.SimpleQueue()

        def run_next() -> None:
            # Dask picks its own order among independent tasks, so each takes the next in ours.
            try:
                position, task = waiting.popleft()
            except IndexError:
                return
            finished.put((position, attempt(function, task, self._allowance)))

        graph: dict[Any, Any] = {(stage, number): (run_next,) for number in range(len(tasks))}
        # Leaving the pools waits for running tasks, so none writes after a failure is reported.
        with ThreadPoolExecutor(self.count) as pool, ThreadPoolExecutor(1) as background:
            scheduling = background.submit(dask.threaded.get, graph, list(graph), pool=pool)
            scheduling.add_done_callback(lambda _: finished.put(None))
            try:
                yield from iter(finished.get, None)
                scheduling.result()
            finally:
                waiting.clear()
