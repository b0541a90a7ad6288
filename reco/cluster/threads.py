"""Small jobs, on Dask's in-process scheduler: there is no cluster to start."""

import queue
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from reco.cluster.attempt import attempt
from reco.cluster.budget import Budget
from reco.cluster.workers import R, T


class Threads:
    """Each thread runs a task itself, or hands it to one of the `forks` and waits."""

    def __init__(self, budget: Budget, local_folder: str | None, forks: Executor | None) -> None:
        self.in_process = forks is None
        self._forks = forks
        self.count = budget.workers
        self.memory = budget.task_memory
        self.budget: int | None = budget.total
        self._allowance = budget.allowance(local_folder)

    def map(
        self, stage: str, function: Callable[[T], R], tasks: Sequence[T], label: Callable[[T], str]
    ) -> Iterator[tuple[int, R]]:
        waiting = deque(enumerate(tasks))
        finished: queue.SimpleQueue[tuple[int, R] | None] = queue.SimpleQueue()
        failures: list[BaseException] = []

        def run_next() -> None:
            # Dask picks its own order among independent tasks, so each takes the next in ours.
            try:
                position, task = waiting.popleft()
            except IndexError:
                return
            try:
                finished.put((position, self._run(function, task)))
            except BaseException as error:
                waiting.clear()
                failures.append(error)

        def schedule() -> None:
            # Dask takes as long to load as a small stage takes to run, so the first tasks go ahead.
            first = [pool.submit(run_next) for _ in range(self.count)]
            import dask.threaded

            graph: dict[Any, Any] = {(stage, n): (run_next,) for n in range(len(first), len(tasks))}
            dask.threaded.get(graph, list(graph), pool=pool)
            wait(first)
            if failures:
                raise failures[0]

        # Leaving the pools waits for running tasks, so none writes after a failure is reported.
        with ThreadPoolExecutor(self.count) as pool, ThreadPoolExecutor(1) as background:
            scheduling = background.submit(schedule)
            scheduling.add_done_callback(lambda _: finished.put(None))
            try:
                yield from iter(finished.get, None)
                scheduling.result()
            finally:
                waiting.clear()

    def _run(self, function: Callable[[T], R], task: T) -> R:
        if self._forks:
            with suppress(BrokenExecutor):  # One was killed, so the threads do what is left.
                return self._forks.submit(attempt, function, task, self._allowance).result()
        return attempt(function, task, self._allowance)
