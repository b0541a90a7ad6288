"""Choosing where a job's tasks run."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager

from reco.cluster.budget import divide
from reco.cluster.local import local_workers
from reco.cluster.workers import Workers
from reco.config.execution import Execution
from reco.progress import warn
from reco.storage.uris import is_local

__all__ = ["Workers", "chosen_cluster", "connect"]


def chosen_cluster(execution: Execution) -> object:
    """None for a local run."""
    if execution.cluster is None and execution.workers is None:
        return os.environ.get("DASK_SCHEDULER_ADDRESS") or None
    return execution.cluster


def connect(
    execution: Execution, *, large: bool, shared: Sequence[str], readable: Sequence[str]
) -> AbstractContextManager[Workers]:
    """Start or reach the workers, and afterwards close whatever was started.

    A `large` job is sure to be worth a cluster, so it does not begin on threads. Every worker must
    be able to write in the `shared` folders and to see the `readable` files.
    """
    if (cluster := chosen_cluster(execution)) is None:
        return local_workers(
            divide(execution.memory, execution.workers, large=large),
            start_cluster=large or execution.workers is not None,
            node_cache=not all(map(is_local, shared)),
        )

    # Importing `distributed` takes as long as a small job does.
    from reco.cluster.remote import remote_workers

    if execution.memory is not None or execution.workers is not None:
        warn("--memory and --workers are for local runs. The cluster's own limits apply.")
    return remote_workers(cluster, shared, readable)
