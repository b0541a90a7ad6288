"""A Dask cluster on this machine's loopback interface."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from reco.cluster import keeper
from reco.cluster.budget import Budget
from reco.cluster.workers import Workers

_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def local_cluster(budget: Budget) -> Iterator[Workers]:
    with keeper.launch() as workers:
        # Imported only now, while the keeper imports on another core.
        import dask.config
        from distributed import Client, LocalCluster

        from reco.cluster.on_client import OnClient

        with (
            dask.config.set(_CONFIG),
            LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            ) as cluster,
        ):
            workers.start_workers(cluster.scheduler_address, budget.workers, _CONFIG)
            with Client(cluster, set_as_default=False) as client:
                try:
                    yield OnClient(client, budget)
                finally:
                    workers.kill()
