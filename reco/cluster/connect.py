"""Choosing where a job's tasks run."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from tempfile import TemporaryDirectory

from reco.cluster.budget import divide
from reco.cluster.forks import forks
from reco.cluster.workers import Workers
from reco.config.execution import Execution
from reco.progress import say
from reco.storage.uris import is_local

__all__ = ["Workers", "connect"]

_MOST_FOR_A_SMALL_JOB = 8


def connect(
    execution: Execution, *, small: bool, shared: Sequence[str], readable: Sequence[str]
) -> AbstractContextManager[Workers]:
    """Start or reach the workers, and afterwards close whatever was started.

    A `small` job may run in this process. Every worker must be able to write in the `shared`
    folders and to see the `readable` files.
    """
    cluster = execution.cluster
    if cluster is None and execution.workers is None:
        cluster = os.environ.get("DASK_SCHEDULER_ADDRESS") or None

    # Each kind is imported only if it is used: a small job ends before `distributed` would load.
    if cluster is not None:
        from reco.cluster.remote import remote_cluster

        if execution.memory is not None or execution.workers is not None:
            say("--memory and --workers are for local runs. The cluster's own limits apply.")
        return remote_cluster(cluster, shared, readable)
    return _on_this_machine(execution, small, caches=not all(map(is_local, shared)))


@contextmanager
def _on_this_machine(execution: Execution, small: bool, caches: bool) -> Iterator[Workers]:
    with TemporaryDirectory(prefix="reco-cache-") if caches else nullcontext() as folder:
        if small and execution.workers is None:
            from reco.cluster.threads import Threads

            budget = divide(execution.memory, None, in_process=True)
            budget = replace(budget, workers=min(budget.workers, _MOST_FOR_A_SMALL_JOB))
            # Once glibc has freed one block this large, it keeps smaller ones for reuse. A
            # cluster's workers get the same from their environment.
            bytes(32_000_000)
            with forks(budget.workers) as pool:
                yield Threads(budget, folder, pool)
        else:
            from reco.cluster.local import local_cluster

            with local_cluster(execution.memory, execution.workers, folder) as workers:
                yield workers
