"""The worker supervisor: starts a local cluster, replaces dead workers, ends with the driver.

It does the work of Dask's nanny, with three differences. It imports the libraries once, and forks
a scheduler and workers that share those pages. It never imports the user's script, which therefore
needs no `__main__` guard. And it leaves the driver's environment and Dask settings alone.

A fork inherits its parent's connections, and would read replies meant for another. So the
supervisor is a fresh interpreter that never opens a file of the job, a store or a socket.
"""

import asyncio
import gc
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Self

from reco.errors import RunError

WORKER_ENVIRONMENT = {
    # Freed blocks are kept for reuse. Dask's default returns them, to be faulted in afresh.
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
_CONFIG = {
    # The user's TLS settings are meant for a remote cluster.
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
_LOOPBACK: dict[str, Any] = {
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
}
_PRELOADED = ["pyarrow.compute", "pyarrow.parquet", "reco.cluster.on_worker"]
_CANNOT_START = 78


class Supervisor:
    """The driver's handle on the process. Leaving it as a context ends the whole cluster."""

    def __init__(self, workers: int) -> None:
        reading, writing = os.pipe()
        self._report = os.fdopen(reading)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(workers), str(writing)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[writing],
                env=os.environ | WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                # Ctrl-C then reaches the driver alone, and one signal ends all the workers.
                process_group=0,
            )
        finally:
            os.close(writing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """Workers hold nothing that is not in storage, so they need no orderly close."""
        # Signalling a group of zombies is an error on macOS.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._report.close()

    def wait_for_scheduler(self) -> tuple[str, int]:
        """The scheduler's address, and the port of its dashboard."""
        if not (line := self._report.readline()):
            raise RunError("The local cluster did not start. Its own error, if any, is above.")
        address, dashboard_port = json.loads(line)
        return address, dashboard_port


def _supervise(count: int, report: int) -> None:
    # Frozen objects are never visited by the collector, so their pages stay shared.
    gc.disable()
    for module in _PRELOADED:
        import_module(module)
    # Each Dask process reports its libraries' versions, and Dask 2025 imports them to find out.
    import_module("distributed.versions").get_versions()
    gc.freeze()
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else "spawn", force=True)

    # The driver writes nothing, so its pipe becomes readable only when the driver is gone.
    driver = sys.stdin.fileno()
    receiving, sending = multiprocessing.Pipe(duplex=False)
    scheduler = _start(_schedule, sending)
    if wait([driver, scheduler.sentinel, receiving]) != [receiving]:
        return
    address, dashboard_port = receiving.recv()
    os.write(report, json.dumps([address, dashboard_port]).encode() + b"\n")

    workers: list[BaseProcess] = []
    while scheduler.is_alive() and all(worker.exitcode != _CANNOT_START for worker in workers):
        workers = [worker for worker in workers if worker.is_alive()]
        workers += [_start(_work, address) for _ in range(count - len(workers))]
        if driver in wait([driver, *(process.sentinel for process in [scheduler, *workers])]):
            return


_Server = Callable[..., Coroutine[None, None, None]]


def _start(server: _Server, argument: object) -> BaseProcess:
    process = multiprocessing.Process(target=_serve, args=(server, argument))
    process.start()
    return process


def _serve(server: _Server, argument: object) -> None:
    import dask.config  # The driver starts this process first, and loads Dask meanwhile.

    gc.enable()
    logging.disable()
    dask.config.set(_CONFIG)
    try:
        asyncio.run(server(argument))
    except Exception:
        traceback.print_exc()
        os._exit(_CANNOT_START)
    os._exit(0)


async def _schedule(report: Connection) -> None:
    from distributed import Scheduler  # The driver imports this module, and may never need it.

    scheduler = await Scheduler(port=0, dashboard=False, **_LOOPBACK)
    report.send((scheduler.address, scheduler.http_server.port))
    await scheduler.finished()


async def _work(address: str) -> None:
    from distributed import Worker

    # No memory limit: Dask would count the shared mapped pages against each worker.
    worker = await Worker(address, nthreads=1, memory_limit=0, **_LOOPBACK)
    await worker.finished()


if __name__ == "__main__":
    try:
        _supervise(*map(int, sys.argv[1:]))
    except Exception:
        traceback.print_exc()
    os.killpg(os.getpid(), signal.SIGKILL)
