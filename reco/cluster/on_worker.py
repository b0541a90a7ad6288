"""The code that runs inside a Dask worker."""

import asyncio
import os
import pickle
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from distributed import Worker, get_worker
from distributed.system import MEMORY_LIMIT

from reco.cluster.budget import LEAST_TASK_MEMORY
from reco.cluster.workers import TaskResources, run_task
from reco.errors import RecoError, RunError
from reco.storage import files
from reco.units import format_bytes
from reco.version import VERSION

# Dask pauses a worker whose RSS, mapped pages included, reaches 80% of its limit.
_SHARE_OF_LIMIT = 0.7
_INTERPRETER = 200_000_000
_CACHE_PREFIX = "reco-cache-"
_SECONDS_UNTIL_ABANDONED = 24 * 3600


@dataclass(frozen=True)
class Call:
    """One task in transit. Dask logs a failed task's arguments, and these may hold keys."""

    pickled: bytes = field(repr=False)
    run: str
    resources: TaskResources | None
    """None where each worker works out its own."""
    version: str = VERSION


@dataclass(frozen=True)
class Reply:
    """An expected failure travels as a value: Dask would log and retry an exception."""

    result: Any = field(default=None, repr=False)
    error: Exception | None = None


def perform(call: Call) -> Reply:
    try:
        if call.version != VERSION:
            raise RunError(wrong_version("A worker that joined", VERSION, call.version))
        resources = call.resources or _own_resources(get_worker(), call.run)
        function, task = pickle.loads(call.pickled)
        return Reply(run_task(function, task, resources))
    except (RecoError, OSError) as error:
        return Reply(error=error.with_traceback(None))


def wrong_version(who: str, found: str, wanted: str) -> str:
    return f"{who} has reco {found}, but the command has {wanted}. Install the same everywhere."


def _own_resources(worker: Worker, run: str) -> TaskResources:
    folder = _cache_folder(worker, run)
    folder.mkdir(exist_ok=True)
    os.utime(folder)
    return TaskResources(_task_memory(worker), 1, str(folder))


def _task_memory(worker: Worker) -> int:
    threads = worker.state.nthreads
    limit = worker.memory_manager.memory_limit or MEMORY_LIMIT * min(1, threads / CPU_COUNT)
    least = (_INTERPRETER + threads * LEAST_TASK_MEMORY) / _SHARE_OF_LIMIT
    if limit < least:
        raise RunError(
            f"A memory limit of {format_bytes(limit)} is too small for a worker with {threads} "
            f"thread{'s' if threads > 1 else ''}. Give it at least {format_bytes(least)}."
        )
    return int((limit * _SHARE_OF_LIMIT - _INTERPRETER) / threads)


def _cache_folder(worker: Worker, run: str) -> Path:
    # Each worker's own directory lies in one that the machine's workers share.
    return Path(worker.local_directory).parent / f"{_CACHE_PREFIX}{run}"


async def examine(markers: list[str], inputs: list[str], dask_worker: Worker) -> Reply:
    """Give the memory for each task, once this worker has shown that it reaches the storage."""
    try:
        memory = _task_memory(dask_worker)
        await asyncio.to_thread(_reach, markers, inputs, dask_worker.id)
    except (RecoError, OSError) as error:
        return Reply(error=error.with_traceback(None))
    return Reply(memory)


def _reach(markers: list[str], inputs: list[str], worker_id: str) -> None:
    """Each marker is a folder that the driver has just made inside a shared one."""
    for uri in [*inputs, *markers]:
        if not files.exists(uri):
            place = files.shown(uri) if uri in inputs else files.shown(uri).rpartition("/")[0]
            raise RunError(
                f"It cannot see {place}. Input, output and scratch must be on storage that every "
                "worker shares, such as s3:// or a network disk."
            )
    for uri in inputs:
        files.open_file(uri).close()
    for marker in markers:
        files.write(files.join(marker, worker_id), [b""])


async def clear_cache(run: str, dask_worker: Worker) -> None:
    """Remove this run's node cache, and those that a killed run left long ago."""
    own = _cache_folder(dask_worker, run)
    for folder in own.parent.glob(f"{_CACHE_PREFIX}*"):
        with suppress(FileNotFoundError):
            if folder == own or time.time() - folder.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
