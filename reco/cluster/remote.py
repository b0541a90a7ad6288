"""Reaching a cluster by its address, file or client, and checking it before it gets work."""

import os
import pkgutil
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import dask.config
import pyarrow as pa
from dask.utils import parse_timedelta
from distributed import Client

from reco.cluster.client import ClusterClient, quietly
from reco.cluster.definition import Definition
from reco.cluster.launch import started
from reco.cluster.on_worker import Reply, clear_cache, examine, wrong_version
from reco.cluster.threads import map_on_threads
from reco.cluster.workers import R, Results, T, TaskResources
from reco.errors import InputError, RunError
from reco.progress import say, warn
from reco.storage import files
from reco.storage.uris import redacted, shown
from reco.version import VERSION

_SECONDS_WITHOUT_WORKERS = 120
_TLS_SETTINGS = "Dask's settings distributed.comm.tls.ca-file, .client.cert and .client.key"
_INPUT_FOLDERS_CHECKED = 16
_SECONDS_FOR_A_TRIAL = 30
_INSTALL = "Install reco-dask wherever Dask runs, the scheduler included."

# Versions are asked for through the standard library, since none of our code may be there.
_RECO = "reco.version:VERSION"
_ARROW = "pyarrow:__version__"
_DISTRIBUTED = "distributed:__version__"
_OWN_DISTRIBUTED = pkgutil.resolve_name(_DISTRIBUTED)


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
            memory = _check_cluster(client, wanted, patience, shared, readable)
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


def _check_cluster(
    client: Client, workers: int, seconds: float, shared: Sequence[str], readable: Sequence[str]
) -> int:
    """Wait up to `seconds` for the workers, check everything, and give the least task memory."""
    _check_reco("The scheduler", _on_scheduler(client, _RECO))
    _check_distributed(client, "The scheduler", _on_scheduler(client, _DISTRIBUTED))
    _wait_for_workers(client, workers, seconds)
    _check_worker_versions(client)
    return _check_storage(client, shared, readable)


def _wait_for_workers(client: Client, wanted: int, seconds: float) -> None:
    """Settle for fewer when the time is up: the rest may still join."""
    if len(client.nthreads()) >= wanted:
        return
    say(f"Waiting up to {seconds:g} s for {wanted:,} worker{'s' if wanted > 1 else ''}.")
    deadline = time.monotonic() + seconds
    # An adaptive cluster starts workers only once it has a task.
    demand = client.submit(int, pure=False)
    while (present := len(client.nthreads())) < wanted and time.monotonic() < deadline:
        time.sleep(0.1)
    demand.release()
    if not present:
        raise RunError(
            f"The cluster has no workers after {seconds:g} s. "
            "Start some, or look in their logs for why they cannot reach the scheduler."
        )
    if present < wanted:
        warn(f"Starting with {present:,} of {wanted:,} workers.")


def _on_scheduler(client: Client, name: str) -> str | Exception:
    try:
        return str(client.run_on_scheduler(pkgutil.resolve_name, name))
    except ImportError as error:
        return error


def _check_reco(who: str, version: str | Exception) -> None:
    if isinstance(version, Exception):
        raise RunError(f"{who} does not have reco ({version}). {_INSTALL}")
    if version != VERSION:
        raise RunError(wrong_version(who, version, VERSION))


def _check_distributed(client: Client, who: str, version: str | Exception) -> None:
    """Some versions work together and some do not, so a trial task decides."""
    if version == _OWN_DISTRIBUTED:
        return
    difference = f"{who} has distributed {version}, but the command has {_OWN_DISTRIBUTED}."
    if client.nthreads():
        try:
            client.map(abs, [0], pure=False)[0].result(_SECONDS_FOR_A_TRIAL)
        except Exception:
            raise RunError(
                f"{difference} A trial task failed. Install the same everywhere."
            ) from None
    warn(f"{difference} Install the same everywhere.")


def _check_worker_versions(client: Client) -> None:
    for who, version in _on_workers(client, pkgutil.resolve_name, _RECO).items():
        _check_reco(who, version)
    versions = _on_workers(client, pkgutil.resolve_name, _DISTRIBUTED)
    for version, who in {version: who for who, version in versions.items()}.items():
        _check_distributed(client, who, version)
    # Dask itself warns of a different Python or NumPy.
    for who, version in _on_workers(client, pkgutil.resolve_name, _ARROW).items():
        if isinstance(version, Exception):
            raise RunError(f"{who} does not have pyarrow ({version}). {_INSTALL}")
        if version != pa.__version__:
            warn(f"{who} has pyarrow {version}, but the command has {pa.__version__}.")
            break


def _check_storage(client: Client, shared: Sequence[str], readable: Sequence[str]) -> int:
    """Have every worker try the storage. Give the least memory that any has for a task."""
    one_per_folder = {files.shown(uri).rpartition("/")[0]: uri for uri in readable}
    inputs = list(one_per_folder.values())[:_INPUT_FOLDERS_CHECKED]
    markers = [files.join(folder, f"check-{uuid.uuid4().hex}") for folder in shared]
    try:
        for marker in markers:
            files.write(files.join(marker, "driver"), [b""])
        replies = _on_workers(client, examine, markers, inputs)
    finally:
        for marker in markers:
            files.remove(marker)
    if not replies:
        raise RunError("The cluster's workers left before the job began. Look in their logs.")
    for who, reply in replies.items():
        if error := reply.error if isinstance(reply, Reply) else reply:
            raise RunError(f"{who} cannot run this job. {error}")
    return int(min(reply.result for reply in replies.values()))


def _on_workers(
    client: Client, function: Callable[..., object], *arguments: object
) -> dict[str, Any]:
    """Each worker's answer or exception. One that has just left is no fault."""
    answers = client.run(function, *arguments, on_error="return")
    return {
        f"Worker {address}": answer
        for address, answer in answers.items()
        if not isinstance(answer, OSError)
    }
