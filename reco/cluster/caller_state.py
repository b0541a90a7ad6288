"""The process-wide state that cluster managers read and write, lent to them and then restored."""

import copy
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec

import dask.config

from reco.cluster.supervisor import WORKER_ENVIRONMENT

_NANNY_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
_ALSO_SET_BY_NANNIES = ["PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID"]
_WRITTEN_BY_A_START = [
    "distributed.comm",  # dask-cloudprovider puts its keys here, and requires encryption.
    "distributed.scheduler.http.routes",  # A scheduler without bokeh adds a page.
]
_ONE_START = threading.Lock()


@contextmanager
def settings_for_a_start() -> Iterator[None]:
    """Dask's settings are the only way to the workers' nannies, so clusters start one at a time."""
    with _ONE_START:
        settings = {key: copy.deepcopy(dask.config.get(key)) for key in _WRITTEN_BY_A_START}
        settings[_NANNY_ENVIRONMENT] = dask.config.get(_NANNY_ENVIRONMENT) | WORKER_ENVIRONMENT
        with dask.config.set(settings), spawning_workers():
            yield


@dataclass
class _Saved:
    """What the process had before the first of any overlapping `spawning_workers`."""

    environment: dict[str, str | None]
    main_spec: ModuleSpec | None
    users: int = 0


_saved = _Saved({}, None)
_SAVING = threading.Lock()


@contextmanager
def spawning_workers() -> Iterator[None]:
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
