"""A Dask cluster on this machine's loopback interface."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from reco.cluster.budget import divide
from reco.cluster.keeper import Keeper
from reco.cluster.workers import Workers
from reco.progress import say

_SECONDS_TO_REPLACE_A_WORKER = 60

_CONFIG = {
    # TLS settings that are meant for a remote cluster.
    "distributed.comm.require-encryption": False,
    # A worker gets its next task when it is free, so none waits behind a long one.
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.work-stealing-interval": "100ms",
    # A laptop that wakes from sleep has missed its heartbeats, but lost nothing.
    "distributed.scheduler.worker-ttl": None,
    # Monitors that would take turns with the kernel for the cores and the GIL.
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.tick.interval": "1s",
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],
    "distributed.scheduler.http.routes": ["reco.cluster.dashboard", "distributed.http.statics"],
}


@contextmanager
def local_cluster(
    memory: int | None, workers: int | None, local_folder: str | None
) -> Iterator[Workers]:
    with Keeper() as keeper:
        # Dask is imported only from here on, while the keeper imports on another core.
        budget = divide(memory, workers, in_process=False)

        import dask.config
        from distributed import Client, LocalCluster
        from distributed.utils import silence_logging_cmgr

        from reco.cluster.on_client import OnClient

        with (
            dask.config.set(_CONFIG),
            # The cluster's own silence ends before it has finished closing.
            silence_logging_cmgr(logging.CRITICAL),
            LocalCluster(
                n_workers=0,
                protocol="tcp://",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=False,
            ) as cluster,
        ):
            keeper.start_workers(cluster.scheduler_address, budget.workers, _CONFIG)
            if find_spec("bokeh"):
                say(f"Dashboard: http://127.0.0.1:{cluster.scheduler.http_server.port}/")
            with Client(
                cluster.scheduler_address, loop=cluster.loop, set_as_default=False
            ) as client:
                try:
                    yield OnClient(
                        client,
                        count=budget.workers,
                        memory=budget.task_memory,
                        patience=lambda: _SECONDS_TO_REPLACE_A_WORKER if keeper.is_alive() else 0,
                        budget=budget.total,
                        allowance=budget.allowance(local_folder),
                    )
                finally:
                    keeper.kill()
