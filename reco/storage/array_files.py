"""Intermediate files: named arrays in one file, any slice of which can be read or mapped alone.

A bundle is a JSON header of `_HEADER_BYTES` and then the raw arrays. Only the reco version that
wrote one ever reads it.
"""

import json
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reco.storage import buffers, files

_HEADER_BYTES = 4096
_ALIGNMENT = 64


def write_arrays(uri: str, arrays: Mapping[str, Any]) -> files.Stored:
    """Store NumPy arrays, and Arrow arrays of keys."""
    layout, chunks, position = {}, [], _HEADER_BYTES
    for name, array in _as_numpy(arrays).items():
        layout[name] = (position, array.dtype.str, array.shape)
        padding = bytes(-array.nbytes % _ALIGNMENT)
        chunks += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), padding]
        position += array.nbytes + len(padding)
    return files.write(uri, [json.dumps(layout).encode().ljust(_HEADER_BYTES), *chunks])


def _as_numpy(arrays: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    plain = {}
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            plain[name] = array
        elif array.type == pa.large_binary():
            offsets, data = buffers.offsets_and_bytes(array)
            plain[name] = narrowed(offsets - offsets[0])
            plain[f"{name}.bytes"] = data[offsets[0] : offsets[-1]]
        else:
            plain[name] = narrowed(buffers.to_numpy(array))
    return plain


def narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """int64 as uint32 where that loses nothing: half the bytes to write."""
    fits = values.min(initial=0) >= 0 and values.max(initial=0) < 1 << 32
    return values.astype(np.uint32) if fits else values


class ArrayFile:
    """An open bundle. It closes when the last reference to it goes."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._file = files.open_file(uri)
        self._layout = json.loads(self._file.read_at(_HEADER_BYTES, 0))

    def __contains__(self, name: str) -> bool:
        return name in self._layout

    def read(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Rows `start` to `stop` of an array, read-only."""
        position, dtype, (length, *row_shape) = self._layout[name]
        row = np.dtype((dtype, tuple(row_shape)))
        count = (length if stop is None else stop) - start
        self._file.seek(position + int(start) * row.itemsize)
        content = self._file.read_buffer(int(count) * row.itemsize) if count else b""
        return np.frombuffer(content, row, count)

    def read_keys(self, name: str, start: int = 0, stop: int | None = None) -> Any:
        if f"{name}.bytes" not in self:
            return buffers.from_numpy(self.read(name, start, stop).astype(np.int64, copy=False))
        offsets = self.read(name, start, None if stop is None else stop + 1).astype(np.int64)
        data = self.read(f"{name}.bytes", offsets[0], offsets[-1])
        parts = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, parts)

    def map(self, name: str) -> NDArray[Any]:
        """A whole array, mapped where the file is local: only the rows in use are fetched."""
        if not files.is_local(self._uri):
            return self.read(name)
        position, dtype, (length, *row_shape) = self._layout[name]
        mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, np.dtype((dtype, tuple(row_shape))), length, position)
