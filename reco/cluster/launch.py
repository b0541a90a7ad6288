"""Start the cluster of a cluster file, and shut it down whatever happens.

Starting and stopping each run in a thread of their own, while the caller only waits. Ctrl-C inside
a cluster manager would cancel a request for a machine, and forget the machine that was granted.
"""

import asyncio
import copy
import inspect
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.machinery import ModuleSpec

import dask.config
from distributed import Client, Nanny, SpecCluster, Status
from distributed.deploy.cluster import Cluster

from reco.cluster import teardown
from reco.cluster.definition import Definition
from reco.cluster.supervisor import WORKER_ENVIRONMENT
from reco.errors import InputError, RecoError, RunError
from reco.progress import say, warn

LEAST_START_SECONDS = 600
"""A `wait_seconds` that suits the workers may be too short for the scheduler's machine."""
_SECONDS_BETWEEN_CLOSES = 1
_NANNY_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
_ALSO_SET_BY_NANNIES = ["PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID"]
_WRITTEN_BY_A_START = [
    "distributed.comm",  # dask-cloudprovider puts its keys here, and requires encryption.
    "distributed.scheduler.http.routes",  # A scheduler without bokeh adds a page.
]
_ONE_START = threading.Lock()


@contextmanager
def started(definition: Definition) -> Iterator[Client]:
    """Start the cluster, yield a client of it, and close both."""
    launch = _Launch(definition)
    with ExitStack() as opened:
        # A manager prints its progress, and stdout is for results.
        with _settings_for_a_start(), redirect_stdout(sys.stderr):
            try:
                launch.start()
                if launch.has_local_nannies():
                    # They replace a worker that dies, up to the moment that they are closed.
                    opened.enter_context(_spawning_workers())
                opened.callback(launch.stop)
                client = _client_of(launch.cluster)
            except BaseException as error:
                # Here, since a start that is still under way relies on the settings.
                launch.stop()
                if isinstance(error, Exception) and not isinstance(error, RecoError):
                    raise _did_not_start(definition, error) from None
                raise
            opened.callback(client.close)
        yield client


class _Launch:
    """One cluster, which can be stopped at any point of its start."""

    cluster: Cluster
    """Set before the constructor runs, or, if a function makes the cluster, once that returns."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._make = definition.cluster_class()
        self._starting: Future[None] = Future()
        self._stopping: Future[None] | None = None
        self._abandoned = threading.Event()

    def start(self) -> None:
        seconds = max(self._definition.wait_seconds, LEAST_START_SECONDS)
        _in_a_thread(self._construct, self._starting)
        if not wait([self._starting], seconds).done:
            raise RunError(
                f"{self._definition.import_path} did not start within {seconds:g} s. Check that "
                "this machine can reach the scheduler's port, or raise wait_seconds."
            )
        self._starting.result()
        if workers := self._definition.workers:
            if isinstance(self.cluster, SpecCluster):
                scaling = teardown.on_its_loop(self.cluster, _scale(self.cluster, workers))
                # Never cancelled. The job starts with the workers that came in time.
                if wait([scaling], self._definition.wait_seconds).done:
                    scaling.result()
            else:
                self.cluster.scale(workers)

    def has_local_nannies(self) -> bool:
        return isinstance(self.cluster, SpecCluster) and any(
            isinstance(worker, Nanny) for worker in list(self.cluster.workers.values())
        )

    def stop(self) -> None:
        """Wait for the shutdown, through one Ctrl-C. A failure is a warning: it must hide neither
        a finished job nor the error that ended one. Later calls do nothing.
        """
        if self._stopping or not (self._starting.running() or self._starting.done()):
            return
        self._stopping = Future()
        self._abandoned.set()
        try:
            _in_a_thread(self._shut_down, self._stopping)
            if not wait([self._stopping], 3).done:
                say("Waiting for the cluster to shut down.")
            wait([self._stopping])
        except KeyboardInterrupt:
            say("The cluster is still shutting down. Another interrupt may leave machines running.")
            wait([self._stopping])
            raise
        finally:
            if self._stopping.done() and (error := self._stopping.exception()):
                warn(
                    "the cluster did not shut down cleanly. Check that none of it is "
                    f"still running. ({self._definition.describe(error)})"
                )

    def _construct(self) -> None:
        make, arguments = self._make, self._definition.arguments
        if isinstance(make, type):
            # In two steps, so that there is a cluster to close while its constructor is running.
            self.cluster = cluster = make.__new__(make, **arguments)  # type: ignore[call-overload]
            cluster.__init__(**arguments)
        else:
            self.cluster = make(**arguments)
        if isinstance(self.cluster, Cluster):
            self.cluster.quiet = True
        if not self._abandoned.is_set():
            self.cluster = self.cluster.__enter__()

    def _shut_down(self) -> None:
        """A constructor that is still running may be granted more, so close until it has ended."""
        deadline = time.monotonic() + teardown.PATIENCE_SECONDS
        while True:
            ended, cluster = self._starting.done(), getattr(self, "cluster", None)
            if isinstance(cluster, SpecCluster):
                if getattr(cluster, "status", Status.created) != Status.created:
                    return teardown.close(cluster)
            elif cluster is not None:
                try:
                    cluster.__exit__(None, None, None)
                except Exception as error:
                    # A half-built object lacks some attributes, and so what they would hold.
                    half_built = not ended or self._starting.exception()
                    if ended and not (half_built and isinstance(error, AttributeError)):
                        raise
            if ended:
                return None
            if time.monotonic() > deadline:
                raise TimeoutError("its start is still under way")
            wait([self._starting], _SECONDS_BETWEEN_CLOSES)


def _in_a_thread(function: Callable[[], None], outcome: Future[None]) -> None:
    """A daemon thread, unlike an executor's, cannot keep Python from exiting."""

    def run() -> None:
        try:
            function()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    threading.Thread(target=run, name="reco-cluster", daemon=True).start()


async def _scale(cluster: SpecCluster, workers: int) -> None:
    """`scale` alone works in the background, where a refused request would only be logged."""
    logger, this_thread = logging.getLogger("tornado.application"), threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != this_thread

    logger.addFilter(is_from_elsewhere)
    try:
        cluster.scale(workers)
        await cluster
    finally:
        asyncio.get_running_loop().call_later(0, logger.removeFilter, is_from_elsewhere)


def _client_of(cluster: Cluster) -> Client:
    """Where the class allows it, a client that does not become the caller's default scheduler."""
    if isinstance(cluster, SpecCluster):
        # Given the cluster itself, a client waits without limit for every requested machine.
        return Client(cluster.scheduler_address, security=cluster.security, set_as_default=False)
    if getattr(type(cluster), "get_client", None) is Cluster.get_client:
        return Client(cluster, set_as_default=False)
    get_client: Callable[..., Client] = cluster.get_client
    if "set_as_default" in inspect.signature(get_client).parameters:
        return get_client(set_as_default=False)
    return get_client()


def _did_not_start(definition: Definition, error: BaseException) -> RecoError:
    words = definition.describe(error)
    if error.__context__ and not error.__suppress_context__:
        # A manager's own clean-up may fail too, and so hide what went wrong first.
        error = error.__context__
        words = f"{definition.describe(error)} (and then {words})"
    failure = InputError if isinstance(error, TypeError | ValueError) else RunError
    return failure(f"{definition.import_path} did not start. {words}")


@contextmanager
def _settings_for_a_start() -> Iterator[None]:
    """Dask's settings are the only way to the workers' nannies, so clusters start one at a time."""
    with _ONE_START:
        settings = {key: copy.deepcopy(dask.config.get(key)) for key in _WRITTEN_BY_A_START}
        settings[_NANNY_ENVIRONMENT] = dask.config.get(_NANNY_ENVIRONMENT) | WORKER_ENVIRONMENT
        with dask.config.set(settings), _spawning_workers():
            yield


@dataclass
class _Saved:
    """What the process had before the first of any overlapping `_spawning_workers`."""

    environment: dict[str, str | None]
    main_spec: ModuleSpec | None
    users: int = 0


_saved = _Saved({}, None)
_SAVING = threading.Lock()


@contextmanager
def _spawning_workers() -> Iterator[None]:
    """Let nannies in this process spawn workers, and undo what they write to its environment."""
    main = sys.modules["__main__"]
    with _SAVING:
        if not _saved.users:
            names = [*dask.config.get(_NANNY_ENVIRONMENT), *_ALSO_SET_BY_NANNIES]
            _saved.environment = {name: os.environ.get(name) for name in names}
            # A spawned process imports the user's script again, unless that goes by this name.
            _saved.main_spec, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
        _saved.users += 1
    try:
        yield
    finally:
        with _SAVING:
            _saved.users -= 1
            if not _saved.users:
                main.__spec__ = _saved.main_spec
            for name, value in _saved.environment.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
