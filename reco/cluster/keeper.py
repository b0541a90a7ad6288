"""The process that starts a local cluster's workers, replaces the dead, and ends with the driver.

It does the work of Dask's nanny, with three differences. It imports the libraries once, while the
driver imports its own, and forks workers that share those pages. It never imports the user's
script, which therefore needs no `__main__` guard. And it leaves the driver's environment alone.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Any, Self

import psutil

WORKER_ENVIRONMENT = {
    # Freed blocks are kept for reuse. Dask's default returns them, to be faulted in afresh.
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
_PRELOADED = ["pyarrow.compute", "pyarrow.parquet", "reco.cluster.on_worker"]
_CANNOT_START = 78


class Keeper:
    """The driver's handle on the process."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C then reaches the driver alone, and one signal ends all the workers.
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()
        self._process.communicate()

    def start_workers(self, address: str, count: int, config: dict[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps([address, count, config]).encode() + b"\n")

    def is_alive(self) -> bool:
        # Unlike `poll`, this leaves a dead keeper unreaped, so that its group id stays ours.
        return bool(psutil.Process(self._process.pid).status() != psutil.STATUS_ZOMBIE)

    def kill(self) -> None:
        """Workers hold nothing that is not in storage, so they need no orderly close."""
        # Signalling a group of zombies is an error on macOS.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _keep() -> None:
    from multiprocessing import connection, get_context

    # Frozen objects are never visited by the collector, so their pages stay shared.
    gc.disable()
    for module in _PRELOADED:
        import_module(module)
    gc.freeze()

    if not (orders := sys.stdin.readline()):
        return
    address, count, config = json.loads(orders)
    context: Any = get_context("fork" if sys.platform == "linux" else "spawn")
    driver = sys.stdin.fileno()
    workers: list[Any] = []
    while all(worker.exitcode != _CANNOT_START for worker in workers):
        workers = [worker for worker in workers if worker.is_alive()]
        while len(workers) < count:
            workers.append(context.Process(target=_work, args=(address, config)))
            workers[-1].start()
        # The driver writes nothing more, so its pipe stirs only when it is gone.
        if driver in connection.wait([driver, *(worker.sentinel for worker in workers)]):
            break
    os.killpg(os.getpid(), signal.SIGKILL)


def _work(address: str, config: dict[str, Any]) -> None:
    import asyncio
    import logging

    import dask.config
    from distributed import Worker

    async def serve() -> None:
        # No memory limit: Dask would count the shared mapped pages against each worker.
        worker = await Worker(
            address, nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=0
        )
        await worker.finished()

    gc.enable()
    logging.disable()
    dask.config.set(config)
    try:
        asyncio.run(serve())
    except Exception:
        traceback.print_exc()
        os._exit(_CANNOT_START)
    os._exit(0)


if __name__ == "__main__":
    _keep()
