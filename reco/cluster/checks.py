"""What must hold of a cluster before any work goes to it."""

import pkgutil
import time
import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from reco.cluster.on_worker import Outcome, examine, wrong_version
from reco.errors import RunError
from reco.progress import say
from reco.storage import files
from reco.version import VERSION

_INPUT_FOLDERS_CHECKED = 16
# Through the standard library, since none of our code may be there to answer.
_ASK_VERSION = (pkgutil.resolve_name, "reco.version:VERSION")
_INSTALL = "Install reco-dask wherever Dask runs, the scheduler included."


def wait_for_workers(client: Any, wanted: int, seconds: float) -> None:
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
        say(f"Starting with {present:,} of {wanted:,} workers.")


def check_scheduler(client: Any) -> None:
    try:
        version = client.run_on_scheduler(*_ASK_VERSION)
    except ImportError as error:
        version = error
    _check_version("The scheduler", version)


def _check_version(who: str, version: str | Exception) -> None:
    if isinstance(version, Exception):
        raise RunError(f"{who} does not have reco ({version}). {_INSTALL}")
    if version != VERSION:
        raise RunError(wrong_version(who, version, VERSION))


def check_worker_versions(client: Any) -> None:
    for who, version in _on_workers(client, *_ASK_VERSION).items():
        _check_version(who, version)
    # Dask itself warns of a different Python, Dask or NumPy.
    for who, version in _on_workers(client, pkgutil.resolve_name, "pyarrow:__version__").items():
        if isinstance(version, Exception):
            raise RunError(f"{who} does not have pyarrow ({version}). {_INSTALL}")
        if version != pa.__version__:
            say(f"Warning: {who} has pyarrow {version}, but the command has {pa.__version__}.")
            break


def check_workers(client: Any, shared: Sequence[str], readable: Sequence[str]) -> int:
    """Have every worker try the storage. Give the least memory that any has for a task."""
    one_per_folder = {files.shown(uri).rpartition("/")[0]: uri for uri in readable}
    inputs = list(one_per_folder.values())[:_INPUT_FOLDERS_CHECKED]
    markers = [files.join(folder, f"check-{uuid.uuid4().hex}") for folder in shared]
    try:
        for marker in markers:
            files.write(files.join(marker, "driver"), [b""])
        outcomes = _on_workers(client, examine, markers, inputs)
    finally:
        for marker in markers:
            files.remove(marker)
    if not outcomes:
        raise RunError("The cluster's workers left before the job began. Look in their logs.")
    for who, outcome in outcomes.items():
        if error := outcome.error if isinstance(outcome, Outcome) else outcome:
            raise RunError(f"{who} cannot run this job. {error}")
    return int(min(outcome.result for outcome in outcomes.values()))


def _on_workers(client: Any, function: Any, *arguments: Any) -> dict[str, Any]:
    """Each worker's answer or exception. One that has just left is no fault."""
    answers = client.run(function, *arguments, on_error="return")
    return {
        f"Worker {address}": answer
        for address, answer in answers.items()
        if not isinstance(answer, OSError)
    }
