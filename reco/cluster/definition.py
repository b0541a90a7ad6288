"""Cluster files: a cluster class, its arguments and a worker count."""

import asyncio
import logging
import os
import pkgutil
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from typing import Any

import dask.config
from distributed import SpecCluster

from reco.cluster.supervisor import WORKER_ENVIRONMENT
from reco.config.options import refuse_unknown
from reco.errors import InputError, RunError
from reco.progress import say
from reco.storage.uris import SECRET_NAME, redacted

_KEYS = {
    "class": (str, 'an import path such as "dask_jobqueue.SLURMCluster"'),
    "workers": (int, "a whole number from 1"),
    "wait_seconds": (int, "a whole number from 1"),
    "arguments": (dict, "a table"),
}


@dataclass(frozen=True)
class Definition:
    import_path: str
    workers: int | None = None
    """None where the arguments already fix the number, as a list of hosts does."""
    wait_seconds: int = 600
    arguments: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, path: str) -> "Definition":
        try:
            with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
                table = tomllib.loads(file.read())
        except OSError as error:
            raise InputError(
                f"--cluster: cannot read {path}: {error.strerror}. "
                "Give a cluster file, or an address such as tcp://scheduler:8786."
            ) from None
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
        refuse_unknown(table, _KEYS, f"key in {path}:")
        for key, value in ({"class": None} | table).items():
            kind, expected = _KEYS[key]
            if type(value) is not kind or (isinstance(value, int) and value < 1):
                raise InputError(f"{path}: {key} must be {expected}.")
        return cls(table.pop("class"), **table)

    def cluster_class(self) -> Any:
        try:
            return pkgutil.resolve_name(self.import_path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot import the cluster class {self.import_path}: {error}. "
                "Check the name, and install its package on this machine."
            ) from None


@contextmanager
def started(definition: Definition) -> Iterator[Any]:
    """Start the cluster, yield a client of it, and close both whatever happens."""
    cluster_class = definition.cluster_class()
    with _settings_for_workers(), ExitStack() as opened:
        try:
            cluster = cluster_class(**definition.arguments).__enter__()
            opened.callback(_close, cluster, definition)
            if definition.workers and isinstance(cluster, SpecCluster):
                cluster.sync(_scale, cluster, definition)
            elif definition.workers:
                cluster.scale(definition.workers)
            client = opened.enter_context(cluster.get_client())
        except Exception as error:
            failure = InputError if isinstance(error, TypeError | ValueError) else RunError
            words = _words(error, definition)
            raise failure(f"{definition.import_path} did not start. {words}") from None
        yield client


async def _scale(cluster: Any, definition: Definition) -> None:
    """`scale` alone works in the background, where a refused request would only be logged."""
    logger = logging.getLogger("tornado.application")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        cluster.scale(definition.workers)
        # Not cancelled when the time is up: machines that it had started would be forgotten.
        scaling = cluster._correct_state()
        await asyncio.wait([scaling], timeout=definition.wait_seconds)
        if scaling.done():
            scaling.result()
    finally:
        logger.disabled = was_disabled


def _close(cluster: Any, definition: Definition) -> None:
    """A failure here must hide neither a finished job nor the error that ended one."""
    try:
        cluster.__exit__(None, None, None)
    except Exception as error:
        say(
            "Warning: the cluster did not shut down cleanly. Check that none of it is still "
            f"running. ({_words(error, definition)})"
        )


def _words(error: Exception, definition: Definition) -> str:
    """Each cluster manager has its own exceptions, and some quote their arguments."""
    return redacted(f"{type(error).__name__}: {error}", *_secrets(definition.arguments))


def _secrets(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Mapping):
                yield from _secrets(item)
            elif SECRET_NAME.search(name):
                yield str(item)


@contextmanager
def _settings_for_workers() -> Iterator[None]:
    """Hand our malloc settings to Dask's nannies, and undo what they do to this process."""
    key = "distributed.nanny.pre-spawn-environ"
    environ = dask.config.get(key) | WORKER_ENVIRONMENT
    before = {
        name: os.environ.get(name) for name in [*environ, "PYTHONHASHSEED", "__DASK_PARENT_PID"]
    }
    main = sys.modules["__main__"]
    main_spec = main.__spec__
    # A spawned process imports the user's script again, unless that goes by this name.
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        with dask.config.set({key: environ}):
            yield
    finally:
        main.__spec__ = main_spec
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
