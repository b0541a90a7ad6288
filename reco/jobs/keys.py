"""Set operations on Arrow arrays of keys, whether `int64` or `large_binary`."""

import bisect
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from reco.kernels.finding import LOOKUP_SPAN, ODD_MULTIPLIER, finder
from reco.kernels.ragged import run_starts, sorted_distinct
from reco.storage import ids
from reco.storage.buffers import from_numpy, offsets_and_bytes, to_numpy, whole
from reco.types import Array

_HASHED_BYTES = 128


def _compute() -> Any:
    # Imported on first use: a job on plain integer ids seldom needs it, and starts the sooner.
    import pyarrow.compute

    return pyarrow.compute


def is_integer(keys: Any) -> bool:
    return bool(keys.type == pa.int64())


def take(keys: Any, positions: Array) -> Any:
    if is_integer(keys) and not keys.null_count:
        return from_numpy(to_numpy(keys).take(positions))  # Faster than Arrow's.
    return keys.take(from_numpy(positions))


def names(keys: Any, positions: Array, id_type: Any) -> list[str]:
    """A few of the keys, as people type their ids."""
    return ids.spelled(ids.from_keys(take(keys, positions), id_type))


def changes(keys: Any) -> Array:
    """True where a key differs from the one before, and at the first. There is at least one."""
    if is_integer(keys):
        return run_starts(to_numpy(keys))
    return np.append(True, to_numpy(_compute().not_equal(keys[1:], keys[:-1])))


def distinct(keys: Any) -> Any:
    """Each key of an array or a chunked array once, in any order."""
    if not len(keys):
        return whole(keys)
    if not is_integer(keys):
        return keys.unique()
    chunks = [to_numpy(chunk) for chunk in getattr(keys, "chunks", [keys]) if len(chunk)]
    lowest, highest = min(int(c.min()) for c in chunks), max(int(c.max()) for c in chunks)
    if highest - lowest >= LOOKUP_SPAN:
        return from_numpy(sorted_distinct(np.concatenate(chunks)))
    present = np.zeros(highest - lowest + 1, bool)
    for chunk in chunks:
        present[chunk - lowest] = True
    return from_numpy(np.flatnonzero(present) + lowest)


def ascending(keys: Any) -> Any:
    return from_numpy(np.sort(to_numpy(keys))) if is_integer(keys) else keys.sort()


def indexes_in(catalogue: Any, arrays: Iterable[Any]) -> Array:
    """Where each key of the `arrays` is in the ascending `catalogue`, which has them all."""
    if is_integer(catalogue):
        find = finder(to_numpy(catalogue))
        return np.concatenate([find(to_numpy(array)) for array in arrays])
    return to_numpy(_compute().index_in(pa.chunked_array(list(arrays)), value_set=catalogue))


def is_among(keys: Any, others: Any) -> Array:
    return to_numpy(_compute().is_in(keys, value_set=others))


def count_below(catalogue: Any, key: int | bytes, *, or_equal: bool) -> int:
    search = bisect.bisect_right if or_equal else bisect.bisect_left
    return search(catalogue, key, key=lambda scalar: scalar.as_py())


def encode(keys: Any, *, ordered: bool) -> tuple[Any, Array]:
    """A chunked array's distinct keys, ascending if `ordered`, and each key's place among them."""
    encoded = whole(keys.dictionary_encode())
    dictionary, codes = encoded.dictionary, to_numpy(encoded.indices)
    if not ordered:
        return dictionary, codes
    order = to_numpy(_compute().sort_indices(dictionary)).view(np.int64)
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order))
    return take(dictionary, order), positions.take(codes)


def interval_of(keys: Any, splitters: Any) -> Array:
    """For each key, how many of the ascending `splitters` are at or below it."""
    bounds, own = heads(splitters), heads(keys)
    intervals: Array = bounds.searchsorted(own, side="right")
    if len(bounds) and not is_integer(keys):
        # Text that starts as a splitter does goes through a binary search on all its bytes.
        unsure = np.flatnonzero(bounds.take(intervals - 1, mode="clip") == own)
        low, high = bounds.searchsorted(own.take(unsure)), intervals.take(unsure)
        keys = take(keys, unsure)
        while (low < high).any():
            middle = np.minimum((low + high) >> 1, len(bounds) - 1)
            above = to_numpy(_compute().greater_equal(keys, take(splitters, middle)))
            low = np.where(above, np.minimum(middle + 1, high), low)
            high = np.where(above, high, middle)
        intervals[unsure] = low
    return intervals


def heads(keys: Any) -> Array:
    """An int64 that never falls as the key rises: the key, or its first eight bytes."""
    if is_integer(keys):
        return to_numpy(keys)
    offsets, data = offsets_and_bytes(keys)
    return (_eight_bytes(data, offsets[:-1], offsets[1:]) ^ np.uint64(1 << 63)).view(np.int64)


def hashes(keys: Any) -> Array:
    """A uint64 for each key, from its first `_HASHED_BYTES`. The leading bits are the best."""
    if is_integer(keys):
        return to_numpy(keys).view(np.uint64) * ODD_MULTIPLIER
    offsets, data = offsets_and_bytes(keys)
    starts, stops = offsets[:-1], offsets[1:]
    mixed = np.zeros(len(keys), np.uint64)
    # From the last bytes to the first, so that the zeros past a short key change nothing.
    for skipped in reversed(range(0, min(np.diff(offsets).max(initial=0), _HASHED_BYTES), 8)):
        mixed ^= mixed >> 32
        mixed += _eight_bytes(data, np.minimum(starts + skipped, stops), stops)
        mixed *= ODD_MULTIPLIER
    return mixed


def _eight_bytes(data: Array, starts: Array, stops: Array) -> Array:
    """The bytes at each of the ascending `starts` as a uint64, with zeros from its stop on."""
    if not len(lengths := stops - starts):
        return np.empty(0, np.uint64)
    if is_short := lengths.min() < 8:
        data = np.append(data[starts[0] : stops[-1]], np.zeros(8, np.uint8))
        starts = starts - starts[0]
    words: Array = np.ndarray(len(data) - 7, "V8", data, strides=(1,))
    values: Array = words[starts].view(">u8").astype(np.uint64)
    if is_short:
        masks = np.array([(1 << 64) - (1 << (64 - 8 * length)) for length in range(9)], np.uint64)
        values &= masks.take(lengths, mode="clip")
    return values
