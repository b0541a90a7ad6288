"""Array files: named arrays in one scratch file, any slice of which can be read or mapped alone.

A file is the header's length, a JSON header, and then the raw arrays. Only the reco version that
wrote one ever reads it.
"""

import json
import mmap
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from reco.storage import buffers, files
from reco.types import Array, Keys

_LENGTH_BYTES = 8
_FIRST_READ_BYTES = 4096
_ALIGNMENT = 64


def write_arrays(uri: str, arrays: Mapping[str, Array | Keys]) -> files.Stored:
    return files.write(uri, serialized(arrays))


def serialized(arrays: Mapping[str, Array | Keys]) -> list[files.Bytes]:
    chunks: list[files.Bytes] = []
    layout, position = {}, 0
    for name, array in _as_numpy(arrays).items():
        layout[name] = (position, array.dtype.str, array.shape)
        padding = bytes(-array.nbytes % _ALIGNMENT)
        chunks += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), padding]
        position += array.nbytes + len(padding)
    header = json.dumps(layout).encode()
    header += b" " * (-(_LENGTH_BYTES + len(header)) % _ALIGNMENT)
    return [len(header).to_bytes(_LENGTH_BYTES), header, *chunks]


def _as_numpy(arrays: Mapping[str, Array | Keys]) -> dict[str, Array]:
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


def narrowed(values: Array) -> Array:
    """int64 as uint32 where that loses nothing: half the bytes to write."""
    fits = values.min(initial=0) >= 0 and values.max(initial=0) < 1 << 32
    return values.astype(np.uint32) if fits else values


class ArrayFile:
    """An open array file. It closes when the last reference to it goes."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._file = files.open_file(uri)
        # One request to an object store fetches all but the longest headers.
        start = self._file.read(_FIRST_READ_BYTES)
        self._data_start = _LENGTH_BYTES + int.from_bytes(start[:_LENGTH_BYTES])
        if self._data_start > len(start):
            start += self._file.read(min(self._data_start, self._file.size()) - len(start))
        self._layout = json.loads(start[_LENGTH_BYTES : self._data_start])

    def __contains__(self, name: str) -> bool:
        return name in self._layout

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        """Rows `start` to `stop` of an array, read-only."""
        position, row, length = self._locate(name)
        count = (length if stop is None else stop) - start
        self._file.seek(position + int(start) * row.itemsize)
        content = self._file.read_buffer(int(count) * row.itemsize) if count else b""
        return np.frombuffer(content, row, count)

    def read_keys(self, name: str, start: int = 0, stop: int | None = None) -> Keys:
        if f"{name}.bytes" not in self:
            return buffers.from_numpy(self.read(name, start, stop).astype(np.int64, copy=False))
        offsets = self.read(name, start, None if stop is None else stop + 1).astype(np.int64)
        data = self.read(f"{name}.bytes", offsets[0], offsets[-1])
        parts = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, parts)

    def map(self, name: str) -> Array:
        """A whole array, mapped where the file is local: only the rows in use are fetched."""
        if not files.is_local(self.uri):
            return self.read(name)
        position, row, length = self._locate(name)
        # Arrow's own file gives no descriptor before pyarrow 25.
        with open(self.uri, "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, row, length, position)

    def _locate(self, name: str) -> tuple[int, np.dtype[np.generic], int]:
        """An array's position in the file, the dtype of a whole row, and the number of rows."""
        position, dtype, (length, *row_shape) = self._layout[name]
        return self._data_start + position, np.dtype((dtype, tuple(row_shape))), length
