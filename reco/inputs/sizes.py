"""How large rows are once they are decoded, so that a batch can be bounded in bytes."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from reco.storage import buffers
from reco.types import Array

BATCH_BYTES = 16 << 20

_WITH_OFFSETS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEW_BYTES = 16


def value_bytes(array: pa.Array) -> Array:
    """The decoded bytes of each value, or one number for them all. Nothing is decoded."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return value_bytes(array.storage)
    if pa.types.is_dictionary(kind):
        entries = value_bytes(array.dictionary)
        if len(entries) <= 1 or entries.max() <= 64:  # So short that the longest will do.
            return np.array([entries.max(initial=0)])
        return entries.take(buffers.to_numpy(array.indices), mode="clip")
    if kind in _WITH_OFFSETS:
        lengths: Array = np.diff(buffers.offsets_and_bytes(array)[0]) + 4
        return lengths
    if kind in (pa.string_view(), pa.binary_view()) and len(array):
        views = np.frombuffer(
            array.buffers()[1], np.uint32, 4 * len(array), _VIEW_BYTES * array.offset
        )
        return views[::4] + 8  # A view starts with its value's length.
    return np.array([-(-array.nbytes // max(len(array), 1))])


def cuts(arrays: Iterable[pa.Array], rows: int, more_per_row: int) -> Iterator[tuple[int, int]]:
    """The start and length of consecutive slices that decode to about `BATCH_BYTES` at most."""
    sizes = [value_bytes(array) for array in arrays]
    if rows * (more_per_row + sum(int(each.max(initial=0)) for each in sizes)) <= BATCH_BYTES:
        yield 0, rows
        return
    ends = np.cumsum(sum(sizes, np.full(rows, more_per_row, np.int64)))
    start = 0
    while start < rows:
        limit = (ends[start - 1] if start else 0) + BATCH_BYTES
        stop = max(int(ends.searchsorted(limit, "right")), start + 1)
        yield start, stop - start
        start = stop
