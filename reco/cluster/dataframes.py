"""Dask DataFrames: each partition is written by the worker that computes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dask.base
from dask.delayed import delayed
from distributed import Client, default_client

from reco.cluster.budget import divide
from reco.cluster.connect import chosen_cluster
from reco.cluster.local import local_workers
from reco.cluster.remote import client_of
from reco.config.execution import Execution
from reco.storage import files


def write_partitions(
    frame: Any, write: Callable[[int, Any], files.Stored], execution: Execution
) -> list[files.Stored]:
    """Call `write` on each partition's number and pandas frame. Only its results come back."""
    partitions = frame.to_delayed()
    tasks = [delayed(write, pure=False)(number, each) for number, each in enumerate(partitions)]
    with _client(execution) as client:
        return list(dask.base.compute(*tasks, scheduler=client or "threads"))


@contextmanager
def _client(execution: Execution) -> Iterator[Client | None]:
    """The job's cluster; or the caller's own, which may hold the frame; or else a local one."""
    if (cluster := chosen_cluster(execution)) is None:
        with suppress(ValueError):
            cluster = default_client()
    if cluster is not None:
        with client_of(cluster) as (client, _, _):
            yield client
        return
    budget = divide(execution.memory, execution.workers, large=True)
    with local_workers(budget, start_cluster=True, node_cache=False) as workers:
        yield workers.cluster.client if workers.cluster else None
