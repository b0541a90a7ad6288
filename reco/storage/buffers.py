"""Between Arrow and NumPy by way of their buffers.

`pa.array`, `pa.scalar` and `Array.to_numpy` import pandas wherever it is installed, which costs
every process a third of a second and 50 MB. These functions do not.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reco.types import Array

_DTYPES = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "?bBhHiIlLefd"}


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A chunked array as one array."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks)


def numpy_dtype(arrow_type: pa.DataType) -> np.dtype[np.generic]:
    """Older versions of Arrow import pandas for `to_pandas_dtype`, so plain numbers do without."""
    return _DTYPES[arrow_type] if arrow_type in _DTYPES else np.dtype(arrow_type.to_pandas_dtype())


def to_numpy(array: pa.Array | pa.ChunkedArray) -> Array:
    """A view of an array of numbers or flags. What stands in place of a null is undefined."""
    array = whole(array)
    if array.type == pa.bool_():
        return to_numpy(array.cast(pa.uint8())).view(bool)
    dtype = numpy_dtype(array.type)
    data = array.buffers()[1] if len(array) else b""
    return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize if data else 0)


def from_numpy(values: Array) -> pa.Array:
    """A view of a one-dimensional array of numbers, or a copy of one of flags."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def text_scalar(text: str) -> pa.Scalar:
    return from_texts([text])[0]


def offsets_and_bytes(array: pa.Array) -> tuple[Array, NDArray[np.uint8]]:
    """Views of a string or binary array: value i is `bytes[offsets[i]:offsets[i + 1]]`."""
    if len(array) == 0:
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    dtype = np.dtype(np.int64 if array.type in (pa.large_string(), pa.large_binary()) else np.int32)
    _, offsets, data = array.buffers()
    return (
        np.frombuffer(offsets, dtype, len(array) + 1, array.offset * dtype.itemsize),
        np.frombuffer(data or b"", np.uint8),
    )


def to_rows(array: pa.Array) -> NDArray[np.uint8]:
    """A view of an array of fixed width, as a matrix with one value's bytes in each row."""
    width = array.type.byte_width
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return data[array.offset * width : (array.offset + len(array)) * width].reshape(-1, width)


def from_rows(rows: NDArray[np.uint8], value_type: pa.DataType) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(rows).reshape(-1))]
    return pa.Array.from_buffers(value_type, len(rows), buffers)
