"""What must hold of a cluster before any work goes to it."""

import pkgutil
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from distributed import Client

from reco.cluster.on_worker import Reply, examine, wrong_version
from reco.errors import RunError
from reco.progress import say, warn
from reco.storage import files
from reco.version import VERSION

_INPUT_FOLDERS_CHECKED = 16
_SECONDS_FOR_A_TRIAL = 30
_INSTALL = "Install reco-dask wherever Dask runs, the scheduler included."

# Versions are asked for through the standard library, since none of our code may be there.
_RECO = "reco.version:VERSION"
_ARROW = "pyarrow:__version__"
_DISTRIBUTED = "distributed:__version__"
_OWN_DISTRIBUTED = pkgutil.resolve_name(_DISTRIBUTED)


def check_cluster(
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
