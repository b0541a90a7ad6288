"""Giving every task one large object, such as the catalogue, without copying it for each."""

import pickle
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from reco.engine.node_cache import nearby
from reco.storage import files
from reco.storage.array_files import ArrayFile, write_arrays

T = TypeVar("T")


@dataclass(frozen=True)
class Broadcast(Generic[T]):
    """An object whose NumPy and Arrow arrays are in a file, which tasks map read-only.

    A task therefore touches only the pages that it uses, and a machine's workers share them. The
    pickle itself travels with the task: nothing that is read from storage is ever unpickled.
    """

    pickled: bytes = field(repr=False)
    file: files.Stored
    buffers: int

    @classmethod
    def write(cls, uri: str, value: T) -> "Broadcast[T]":
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = {str(n): np.frombuffer(each.raw(), np.uint8) for n, each in enumerate(buffers)}
        return cls(pickled, write_arrays(uri, arrays), len(buffers))

    def load(self) -> T:
        """Call this inside a task."""
        file = ArrayFile(*nearby([self.file]))
        buffers = [file.map(str(number)).data for number in range(self.buffers)]
        value: T = pickle.loads(self.pickled, buffers=buffers)
        return value
