"""End every machine of a `SpecCluster`, the base of Dask's cloud, queue and SSH managers.

Its own `close` skips a scheduler that is still starting, and gives up at the first machine that
cannot be closed, such as one that the cloud refused. The rest would go on billing.
"""

import asyncio
import inspect
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import nullcontext, suppress

from distributed import SpecCluster, Status
from distributed.core import Server
from distributed.deploy.spec import ProcessInterface

PATIENCE_SECONDS: float = 120
"""For each step: an answer to a request, the manager's own close, and closing each machine."""
_STEPS = 5
"""Four here, and one for dask-cloudprovider, which can block its loop in a `connect`."""

Machine = ProcessInterface | Server


def close(cluster: SpecCluster) -> None:
    """Close a cluster whose start has begun. Raises if a machine may still be running."""
    try:
        if cluster.status != Status.closed:
            on_its_loop(cluster, _close(cluster)).result(_STEPS * PATIENCE_SECONDS)
    finally:
        if cluster.status == Status.closed:
            cluster.__exit__(None, None, None)


def on_its_loop(cluster: SpecCluster, work: Coroutine[None, None, None]) -> Future[None]:
    """Unlike `cluster.sync`, this does not cancel the work when the caller is interrupted."""
    return asyncio.run_coroutine_threadsafe(work, cluster.loop.asyncio_loop)  # type: ignore[union-attr]


async def _close(cluster: SpecCluster) -> None:
    await _end_the_start(cluster)
    if cluster.status == Status.running:
        # This waits for the requests for workers that are under way.
        with suppress(Exception):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await cluster.close()  # type: ignore[misc]
    if cluster.status == Status.closed:
        return

    cluster.status = Status.closing
    cluster.worker_spec.clear()
    # Dask has no public record of these: `cluster.workers` lacks all the workers of a request
    # of which one was refused or is unanswered, and they would go on billing.
    machines = [*cluster._created]
    if cluster.scheduler and getattr(cluster, "shutdown_scheduler", True):
        machines.append(cluster.scheduler)
    closing = [_close_machine(machine, _was_refused(machine)) for machine in machines]
    outcomes = await asyncio.gather(*closing, return_exceptions=True)
    cluster.workers.clear()

    # In this state `close` leaves machines alone, and frees only connections and log settings.
    cluster.status = Status.created
    with suppress(Exception, asyncio.CancelledError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            await cluster.close()  # type: ignore[misc]
    cluster.status = Status.closed
    for failure in filter(None, outcomes):
        raise failure


async def _end_the_start(cluster: SpecCluster) -> None:
    """Let the request for the scheduler's machine be answered, but do not wait for it to boot."""
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while cluster.status == Status.starting and not _has_address(cluster.scheduler):
                await asyncio.sleep(0.02)
    if cluster.status == Status.starting:
        # Only the cluster's own methods: another task keeps the loop itself alive.
        for task in asyncio.all_tasks():
            if inspect.getcoroutinelocals(task.get_coro()).get("self") is cluster:  # type: ignore[arg-type]
                task.cancel()


def _has_address(machine: Machine | None) -> bool:
    return isinstance(machine, ProcessInterface) and machine.address is not None


def _was_refused(machine: Machine) -> bool:
    """Its start has ended, since that holds the lock, and has left no address."""
    return (
        isinstance(machine, ProcessInterface)
        and machine.status == Status.created
        and not machine.lock.locked()
        and not _has_address(machine)
    )


async def _close_machine(machine: Machine, may_fail: bool) -> None:
    if machine.status != Status.closed:
        with suppress(Exception) if may_fail else nullcontext():
            await asyncio.wait_for(machine.close(), PATIENCE_SECONDS)
