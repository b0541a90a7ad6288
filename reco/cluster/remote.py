"""Any cluster but our own local one: an address, a cluster file or the caller's client."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec

import dask.config
from dask.utils import parse_timedelta
from distributed import Client

from reco.cluster import checks
from reco.cluster.client import ClusterClient, quietly
from reco.cluster.definition import Definition
from reco.cluster.launch import started
from reco.cluster.on_worker import clear_cache
from reco.cluster.task_resources import TaskResources
from reco.cluster.threads import map_on_threads
from reco.cluster.workers import R, Results, T
from reco.errors import InputError, RunError
from reco.progress import say
from reco.storage.uris import redacted, shown

_SECONDS_WITHOUT_WORKERS = 120
_TLS_SETTINGS = "Dask's settings distributed.comm.tls.ca-file, .client.cert and .client.key"


@dataclass
class RemoteWorkers:
    cluster: ClusterClient
    count: int
    memory: int
    budget: int | None = None

    def map(
        self,
        stage: str,
        function: Callable[[T], R],
        tasks: Sequence[T],
        label: Callable[[T], str],
        seconds: float = 0.0,
        on_driver: bool = False,
    ) -> Results[R]:
        if on_driver:  # One task at a time, since this machine has no budget.
            return map_on_threads(stage, function, tasks, 1, TaskResources(self.memory, 1, None))
        return self.cluster.map(stage, function, tasks, label)

    def make_room(self, task_bytes: int) -> None:
        """The workers' memory limits are not ours to change."""


@contextmanager
def remote_workers(
    cluster: object, shared: Sequence[str], readable: Sequence[str]
) -> Iterator[RemoteWorkers]:
    with client_of(cluster) as (client, wanted, patience):
        try:
            memory = checks.check_cluster(client, wanted, patience, shared, readable)
            count = max(1, sum(client.nthreads().values()))
        except OSError as error:
            raise RunError(f"The cluster's check failed: {redacted(str(error))}") from None
        if find_spec("bokeh") and client.dashboard_link:
            # A hosted dashboard's query holds its access token.
            say(f"Dashboard: {shown(client.dashboard_link)}")
        workers = RemoteWorkers(ClusterClient(client, patience), count, memory)
        try:
            yield workers
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(
                        clear_cache, workers.cluster.run, on_error="ignore", callback_timeout=5
                    )


@contextmanager
def client_of(cluster: object) -> Iterator[tuple[Client, int, float]]:
    """Yield a client, the number of workers to wait for, and for how many seconds."""
    configured = dask.config.get("distributed.scheduler.no-workers-timeout", None)
    patience = parse_timedelta(configured or _SECONDS_WITHOUT_WORKERS)
    if isinstance(cluster, Client):
        if cluster.status != "running" or cluster.asynchronous:
            raise InputError("--cluster: the Client must be open, and not asynchronous.")
        yield cluster, 1, patience
    elif not isinstance(cluster, str | os.PathLike):
        raise InputError(
            f"--cluster: expected an address, a cluster file or a Client, "
            f"got {type(cluster).__name__}."
        )
    elif re.search(r"://|:\d+$", text := os.fspath(cluster)):
        with quietly(_dial(text)) as client:
            yield client, 1, patience
    else:
        definition = Definition.load(text)
        with started(definition) as client:
            yield client, definition.workers or 1, definition.wait_seconds


def _dial(address: str) -> Client:
    if not re.fullmatch(r"(\w+://)?[^/@?\s]+:\d+/?", address):
        raise InputError(
            f"--cluster: {shown(address).rpartition('@')[2]} is not a scheduler address. "
            "Write it like tcp://host:8786 or tls://host:8786."
        )
    uses_tls = address.startswith("tls://")
    if uses_tls and not dask.config.get("distributed.comm.tls.client.cert", None):
        raise InputError(f"{address} needs a client certificate. Give it in {_TLS_SETTINGS}.")
    try:
        return Client(address.rstrip("/"), set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        remedy = "Check the address, and that `dask scheduler` is running there."
        if uses_tls:
            remedy += f" If it is, it may have refused the certificate in {_TLS_SETTINGS}."
        cause = redacted(str(error.__cause__ or error))
        raise RunError(f"Cannot reach the scheduler at {address}. {remedy} ({cause})") from None
