"""Cluster files: a cluster class, its arguments and a worker count."""

import os
import pkgutil
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

from distributed.deploy.cluster import Cluster

from reco.config.options import refuse_unknown
from reco.errors import InputError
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
    arguments: dict[str, object] = field(default_factory=dict, repr=False)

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

    def cluster_class(self) -> Callable[..., Cluster]:
        """The class, or a function such as `SSHCluster` that returns a cluster."""
        try:
            return cast(Callable[..., Cluster], pkgutil.resolve_name(self.import_path))
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot import the cluster class {self.import_path}: {error}. "
                "Check the name, and install its package on this machine."
            ) from None

    def describe(self, error: BaseException) -> str:
        """A cluster manager's exception in words, without any secret argument that it quotes."""
        return redacted(f"{type(error).__name__}: {error}", *_secrets(self.arguments))


def _secrets(arguments: Mapping[str, object]) -> Iterator[str]:
    for name, value in arguments.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Mapping):
                yield from _secrets(item)
            elif SECRET_NAME.search(name):
                yield str(item)
