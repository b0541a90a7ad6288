"""The node cache: files that the workers of one machine make once and share."""

import fcntl
import os
import pickle
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from reco.cluster.workers import task_resources
from reco.errors import RunError
from reco.storage import files
from reco.storage.array_files import ArrayFile, write_arrays

T = TypeVar("T")

_SPARE_DISK = 1_000_000_000
_BYTES_WORTH_A_FILE = 1 << 14


@dataclass(frozen=True)
class Broadcast(Generic[T]):
    """An object for many tasks, whose NumPy and Arrow arrays are in a file that they map.

    A task therefore touches only the pages that it uses, and a machine's workers share them. The
    pickle itself travels with the task: nothing that is read from storage is ever unpickled.
    """

    pickled: bytes = field(repr=False)
    file: files.Stored | None = None
    buffers: int = 0

    @classmethod
    def write(cls, uri: str, value: T) -> "Broadcast[T]":
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = {str(n): np.frombuffer(each.raw(), np.uint8) for n, each in enumerate(buffers)}
        if sum(map(len, arrays.values())) < _BYTES_WORTH_A_FILE:
            return cls(pickle.dumps(value, protocol=5))
        return cls(pickled, write_arrays(uri, arrays), len(buffers))

    def load(self) -> T:
        """Call this inside a task."""
        buffers = []
        if self.file:
            file = ArrayFile(*nearby([self.file]))
            buffers = [file.map(str(number)).data for number in range(self.buffers)]
        value: T = pickle.loads(self.pickled, buffers=buffers)
        return value


def has_room(folder: str, size: int) -> bool:
    os.makedirs(folder, exist_ok=True)
    return shutil.disk_usage(folder).free > size + _SPARE_DISK


def once_each(folder: str, steps: Sequence[tuple[str, Callable[[], None]]]) -> None:
    """Return when every named step has been done, by this worker or another on its machine.

    Workers first take the steps that are not locked, so that they share the work. A step whose
    worker died is unlocked and not marked as done, so another does it again.
    """
    os.makedirs(folder, exist_ok=True)
    for waiting in (fcntl.LOCK_NB, 0):
        for name, step in steps:
            with open(os.path.join(folder, f"{name}.done"), "ab", buffering=0) as mark:
                try:
                    fcntl.flock(mark, fcntl.LOCK_EX | waiting)
                except BlockingIOError:
                    continue
                if not os.fstat(mark.fileno()).st_size:
                    with files.named_in_errors(folder):
                        step()
                        mark.write(b"done")


def nearby(stored: Sequence[files.Stored]) -> list[str]:
    """Where to read these files: copies on this machine's disk, as far as it has room."""
    folder = task_resources().local_folder
    if folder is None or all(files.is_local(each.uri) for each in stored):
        return [each.uri for each in stored]
    names = list(map(_name_of, stored))
    paths = [os.path.join(folder, name) for name in names]
    fetches = [partial(_fetch, each, path) for each, path in zip(stored, paths, strict=True)]
    once_each(folder, list(zip(names, fetches, strict=True)))
    return [p if os.path.exists(p) else each.uri for each, p in zip(stored, paths, strict=True)]


def write_nearby(uri: str, chunks: Sequence[files.Bytes]) -> files.Stored:
    """Write a file that every machine will ask `nearby` for. This one keeps a copy."""
    stored, folder = files.write(uri, chunks), task_resources().local_folder
    if folder and not files.is_local(uri) and has_room(folder, stored.size):
        files.write(os.path.join(folder, _name_of(stored)), chunks)
    return stored


def _name_of(stored: files.Stored) -> str:
    return f"{files.checksum([stored.uri.encode()]):08x}-{stored.crc32:08x}"


def _fetch(stored: files.Stored, path: str) -> None:
    if not os.path.exists(path) and has_room(os.path.dirname(path), stored.size):
        content = files.read(stored.uri)
        if files.checksum([content]) != stored.crc32:
            raise RunError(f"{files.shown(stored.uri)} is damaged. Run again to rebuild it.")
        files.write(path, [content])
