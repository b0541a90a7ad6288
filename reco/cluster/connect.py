"""Choosing where a job's tasks run."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from reco.cluster.budget import divide
from reco.cluster.workers import Workers
from reco.progress import say
from reco.settings.execution import Execution

__all__ = ["Workers", "connect"]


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
    if small and execution.workers is None:
        from reco.cluster.threads import Threads

        return nullcontext(Threads(divide(execution.memory, None, in_process=True)))

    from reco.cluster.local import local_cluster

    return local_cluster(execution.memory, execution.workers)
