"""Running a job's tasks through a Dask client, and noticing when they cannot finish."""

import queue
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import dask.config
from distributed import KilledWorker

from reco.cluster.on_worker import Call, Outcome, perform
from reco.cluster.task_resources import TaskResources
from reco.cluster.workers import R, T
from reco.errors import RunError

_SECONDS_BETWEEN_CHECKS = 1
_RESUME = "Finished work is kept: run the same command again to resume."


class _WorkersKilled(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


@dataclass
class OnClient:
    client: Any
    count: int
    memory: int
    patience: Callable[[], float]
    """Seconds for which it is worth waiting when no worker is left."""
    budget: int | None = None
    allowance: TaskResources | None = None
    in_process: bool = False
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def map(
        self, stage: str, function: Callable[[T], R], tasks: Sequence[T], label: Callable[[T], str]
    ) -> Iterator[tuple[int, R]]:
        unfinished = {
            position: Call(cloudpickle.dumps((function, task)), self.run, self.allowance)
            for position, task in enumerate(tasks)
        }
        batch = dict(unfinished)
        while batch:
            try:
                for position, outcome in self._outcomes(stage, batch):
                    if outcome.error:
                        raise outcome.error
                    del unfinished[position]
                    yield position, outcome.result
                batch = dict(unfinished)
            except _WorkersKilled as killed:
                if len(batch) == 1:
                    raise RunError(self._deadly(label(tasks[killed.position]))) from None
                # Dask blames every task that a dead worker held, so the suspect is tried alone.
                batch = {killed.position: unfinished[killed.position]}

    def _outcomes(self, stage: str, calls: dict[int, Call]) -> Iterator[tuple[int, Outcome]]:
        # The dashboard groups tasks by the words before the id.
        name = f"{stage}-{self.run[:16]}{uuid.uuid4().hex[:16]}"
        keys = [(name, position) for position in calls]
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        pending: set[Any] = set()
        try:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
                pending.update(self.client.map(perform, list(calls.values()), key=keys))
            for future in pending:
                future.add_done_callback(finished.put)
            while pending:
                future = self._patiently(lambda seconds: finished.get(timeout=seconds))
                try:
                    # This waits too, if the worker died just after it finished the task.
                    outcome = self._patiently(future.result)
                except KilledWorker:
                    raise _WorkersKilled(future.key[1]) from None
                pending.remove(future)
                future.release()
                yield future.key[1], outcome
        except (CancelledError, OSError):
            raise RunError(f"The scheduler was lost, or it cancelled the job. {_RESUME}") from None
        finally:
            for future in pending:
                future.release()

    def _patiently(self, wait: Callable[[float], Any]) -> Any:
        last_seen = time.monotonic()
        while True:
            try:
                return wait(_SECONDS_BETWEEN_CHECKS)
            except (queue.Empty, TimeoutError):
                if self.client.status != "running":
                    raise CancelledError from None
            if self.client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > self.patience():
                raise RunError(f"All workers are gone, and no new one has come. {_RESUME}")

    def _deadly(self, label: str) -> str:
        remedy = (
            "Give each worker more memory, or a true memory limit"
            if self.budget is None
            else "Lower --memory to what is really free, or use fewer --workers"
        )
        return (
            f"Every worker that takes on {label} dies, most likely for lack of memory. "
            f"{remedy}. {_RESUME}"
        )
