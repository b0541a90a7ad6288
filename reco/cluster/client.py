"""Running a stage through a Dask client, and noticing when it cannot finish."""

import asyncio
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field

import cloudpickle
from distributed import Client, Future, KilledWorker, Security

from reco.cluster.on_worker import Call, Reply, perform
from reco.cluster.workers import R, Results, T, TaskResources
from reco.errors import RunError

_SECONDS_BETWEEN_CHECKS = 1
# Dask warns of a graph above 10 MB.
_BYTES_PER_GRAPH = 4_000_000
_RESUME = "Finished work is kept: run the same command again to resume."


def loopback_client(address: str) -> AbstractContextManager[Client]:
    # The user's TLS settings are meant for a remote cluster.
    plain = Security(require_encryption=False, tls_ca_file=None)
    return quietly(Client(address, security=plain, set_as_default=False))


@contextmanager
def quietly(client: Client) -> Iterator[Client]:
    """Mute a client of our own, and close it afterwards. reco reports its failures in words."""
    own_thread = None

    def is_from_another_client(record: logging.LogRecord) -> bool:
        return record.thread != own_thread

    async def mute_loop() -> int:
        # A timer that fires as the client closes would be reported as an unhandled exception.
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        return threading.get_ident()

    with ExitStack() as stack:
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(is_from_another_client)
            stack.callback(handler.removeFilter, is_from_another_client)
        stack.callback(client.close)
        own_thread = client.sync(mute_loop)
        yield client


class _WorkersKilled(Exception):
    def __init__(self, position: int) -> None:
        self.position = position


@dataclass
class ClusterClient:
    client: Client
    patience: float
    """Seconds to wait for a new worker when none is left."""
    resources: TaskResources | None = None
    """None on a remote cluster, where each worker works out its own."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def map(
        self, stage: str, function: Callable[[T], R], tasks: Sequence[T], label: Callable[[T], str]
    ) -> Results[R]:
        unfinished = {
            position: Call(cloudpickle.dumps((function, task)), self.run, self.resources)
            for position, task in enumerate(tasks)
        }
        batch = dict(unfinished)
        while batch:
            try:
                for position, reply in self._replies(stage, batch):
                    if reply.error:
                        raise reply.error
                    del unfinished[position]
                    yield position, reply.result
                batch = dict(unfinished)
            except _WorkersKilled as killed:
                if len(batch) == 1:
                    raise RunError(self._deadly(label(tasks[killed.position]))) from None
                # Dask blames every task that a dead worker held, so the suspect is tried alone.
                batch = {killed.position: unfinished[killed.position]}

    def _replies(self, stage: str, calls: dict[int, Call]) -> Iterator[tuple[int, Reply]]:
        # The dashboard groups tasks by the words before the id.
        name = f"{stage}-{self.run[:16]}{uuid.uuid4().hex[:16]}"
        finished: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        pending: dict[Future[Reply], int] = {}
        try:
            for order, positions in enumerate(_graphs(calls)):
                keys = [(name, position) for position in positions]
                graph = [calls[position] for position in positions]
                futures = self.client.map(perform, graph, key=keys, priority=-order)
                pending.update(zip(futures, positions, strict=True))
            for future in pending:
                future.add_done_callback(finished.put)
            while pending:
                future = self._patiently(lambda seconds: finished.get(timeout=seconds))
                try:
                    # This waits too, if the worker died just after it finished the task.
                    reply = self._patiently(future.result)
                except KilledWorker:
                    raise _WorkersKilled(pending[future]) from None
                position = pending.pop(future)
                future.release()
                yield position, reply
        except (CancelledError, OSError):
            raise RunError(f"The scheduler was lost, or it cancelled the job. {_RESUME}") from None
        finally:
            for future in pending:
                future.release()

    def _patiently(self, wait: Callable[[float], R]) -> R:
        """Call `wait(seconds)` until it answers, for as long as the cluster is alive."""
        last_seen = time.monotonic()
        while True:
            try:
                return wait(_SECONDS_BETWEEN_CHECKS)
            except (queue.Empty, TimeoutError):
                if self.client.status != "running":
                    raise CancelledError from None
            if self.client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > self.patience:
                raise RunError(f"All workers are gone, and no new one has come. {_RESUME}")

    def _deadly(self, label: str) -> str:
        remedy = (
            "Give each worker more memory, or a true memory limit"
            if self.resources is None
            else "Lower --memory to what is really free, or use fewer --workers"
        )
        return (
            f"Every worker that takes on {label} dies, most likely for lack of memory. "
            f"{remedy}. {_RESUME}"
        )


def _graphs(calls: dict[int, Call]) -> Iterator[list[int]]:
    """The positions, in groups that are small enough to submit as one graph."""
    positions: list[int] = []
    size = 0
    for position, call in calls.items():
        if positions and size + len(call.pickled) > _BYTES_PER_GRAPH:
            yield positions
            positions, size = [], 0
        positions.append(position)
        size += len(call.pickled)
    yield positions
