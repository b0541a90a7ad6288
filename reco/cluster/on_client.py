"""Running a job's tasks through a Dask client."""

import queue
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distributed import KilledWorker

from reco.cluster.allowance import Allowance, granted
from reco.cluster.budget import Budget
from reco.cluster.workers import R, T
from reco.errors import RunError


def _run(task: T, function: Callable[[T], R], allowance: Allowance) -> R:
    with granted(allowance):
        return function(task)


class OnClient:
    in_process = False

    def __init__(self, client: Any, budget: Budget) -> None:
        self.count = budget.workers
        self.memory = budget.task_memory
        self.budget: int | None = budget.total
        self._client = client
        self._allowance = budget.allowance

    def map(
        self, stage: str, function: Callable[[T], R], tasks: Sequence[T], label: Callable[[T], str]
    ) -> Iterator[tuple[int, R]]:
        run = uuid.uuid4().hex
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        positions = {}
        for position, task in enumerate(tasks):
            future = self._client.submit(
                _run,
                task,
                function,
                self._allowance,
                key=(f"{stage}-{run}", position),
                priority=-position,
            )
            positions[future] = position
            future.add_done_callback(finished.put)
        while positions:
            future = finished.get()
            position = positions.pop(future)
            try:
                result = future.result()
            except KilledWorker:
                raise RunError(f"{label(tasks[position])} keeps killing workers.") from None
            yield position, result
