"""The process that starts a local cluster's workers, replaces the dead, and ends with the driver.

It does the work of Dask's nanny, with three differences. It imports the libraries once, while the
driver imports its own, and forks workers that share those pages. It never imports the user's
script, which therefore needs no `__main__` guard. And no worker survives the driver.
"""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

WORKER_ENVIRONMENT = {
    # Freed blocks are kept for reuse. Dask's default returns them, to be faulted in afresh.
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}


class Keeper:
    """The driver's handle on the process."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def start_workers(self, address: str, count: int, config: dict[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps([address, count, config]).encode() + b"\n")

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """Workers hold nothing that is not in storage, so they need no orderly close."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@contextmanager
def launch() -> Iterator[Keeper]:
    environment = os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # Its own process group: Ctrl-C reaches the driver alone, and one signal ends all workers.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        env=environment,
        process_group=0,
    ) as process:
        keeper = Keeper(process)
        try:
            yield keeper
        finally:
            keeper.kill()


def _keep() -> None:
    import distributed  # noqa: F401
    import pyarrow.compute
    import pyarrow.parquet  # noqa: F401

    if not (orders := sys.stdin.readline()):
        return
    address, count, config = json.loads(orders)
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    workers: list[Any] = []
    while True:
        workers = [worker for worker in workers if worker.is_alive()]
        while len(workers) < count:
            workers.append(context.Process(target=_work, args=(address, config)))
            workers[-1].start()
        # The driver writes nothing more, so the pipe stirs only when the driver is gone.
        if sys.stdin.fileno() in wait(
            [sys.stdin.fileno(), *(worker.sentinel for worker in workers)]
        ):
            os.killpg(0, signal.SIGKILL)


def _work(address: str, config: dict[str, Any]) -> None:
    import asyncio
    import logging

    import dask.config
    from distributed import Worker

    async def serve() -> None:
        async with Worker(
            address, nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=0
        ) as worker:
            await worker.finished()

    logging.disable()
    dask.config.set(config)
    asyncio.run(serve())


if __name__ == "__main__":
    _keep()
