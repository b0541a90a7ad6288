"""Running on this machine: on threads, until a stage is worth starting a cluster for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pyarrow as pa

from reco.cluster.budget import Budget
from reco.cluster.machine import keep_freed_memory, return_freed_memory
from reco.cluster.supervisor import Supervisor
from reco.cluster.workers import R, Results, T, TaskResources
from reco.progress import say

if TYPE_CHECKING:
    from reco.cluster.client import ClusterClient

_SECONDS_TO_START_A_CLUSTER = 1.0
_SECONDS_TO_REPLACE_A_WORKER = 60
_SHARE_HOLDING_THE_GIL = 0.5
_MOST_THREADS = 8


@contextmanager
def local_workers(
    budget: Budget, *, start_cluster: bool, node_cache: bool
) -> Iterator["LocalWorkers"]:
    with (
        TemporaryDirectory(prefix="reco-cache-") if node_cache else nullcontext() as folder,
        ExitStack() as processes,
    ):
        workers = LocalWorkers(budget, folder, processes)
        if start_cluster and budget.cluster:
            workers.start_cluster()
        else:
            keep_freed_memory()
        yield workers


def cluster_pays(seconds: float, tasks_at_once: int) -> bool:
    """Whether processes save more than their start-up, on `seconds` of single-core work.

    Threads take turns at the part of the work that holds the GIL. Processes share that part too.
    """
    saved = seconds * _SHARE_HOLDING_THE_GIL * (1 - 1 / max(tasks_at_once, 1))
    return saved > _SECONDS_TO_START_A_CLUSTER


class LocalWorkers:
    """Stages meet in storage, so each one can run on threads or on the cluster."""

    def __init__(self, division: Budget, node_cache: str | None, processes: ExitStack) -> None:
        self.count, self.memory = division.workers, division.task_memory
        self.budget: int | None = division.total
        self.cluster: ClusterClient | None = None
        self._division, self._node_cache, self._processes = division, node_cache, processes

    def map(
        self,
        stage: str,
        function: Callable[[T], R],
        tasks: Sequence[T],
        label: Callable[[T], str],
        seconds: float = 0.0,
        on_driver: bool = False,
    ) -> Results[R]:
        if not on_driver:
            may_start = self._division.cluster and not self.cluster
            if may_start and cluster_pays(seconds, min(self.count, len(tasks))):
                self.start_cluster()
            if self.cluster:
                return self.cluster.map(stage, function, tasks, label)
        from reco.cluster.threads import map_on_threads  # It loads Dask: see `start_cluster`.

        threads = min(self.count, _MOST_THREADS)
        return map_on_threads(stage, function, tasks, threads, self._resources)

    def make_room(self, task_bytes: int) -> None:
        on_threads = replace(self._division, cluster=False)
        if self.memory < task_bytes <= on_threads.task_memory:
            self._processes.close()
            self._division, self.memory, self.cluster = on_threads, on_threads.task_memory, None

    def start_cluster(self) -> None:
        supervisor = self._processes.enter_context(Supervisor(self.count))
        # What tasks on threads have freed belongs to the workers' share of the budget now.
        pa.default_memory_pool().release_unused()
        return_freed_memory()
        # Dask loads only here, while the supervisor loads it on another core.
        from reco.cluster.client import ClusterClient, loopback_client

        address, dashboard_port = supervisor.wait_for_scheduler()
        if find_spec("bokeh"):
            say(f"Dashboard: http://127.0.0.1:{dashboard_port}/")
        self.cluster = ClusterClient(
            self._processes.enter_context(loopback_client(address)),
            patience=_SECONDS_TO_REPLACE_A_WORKER,
            resources=self._resources,
        )

    @property
    def _resources(self) -> TaskResources:
        return TaskResources(self.memory, self.count, self._node_cache)
