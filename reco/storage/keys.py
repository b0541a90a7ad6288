"""Set operations on Arrow arrays of keys, whether `int64` or `large_binary`."""

import bisect
import operator
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.kernels.id_lookup import LOOKUP_SPAN, ODD_MULTIPLIER, id_lookup
from reco.kernels.ragged import places_in, run_starts, sorted_distinct
from reco.storage import ids
from reco.storage.buffers import from_numpy, offsets_and_bytes, to_numpy, whole
from reco.types import Array, IdType, Key, Keys, Mask

_HASHED_BYTES = 128


def is_integer(keys: Keys) -> bool:
    return bool(keys.type == pa.int64())


def take(array: pa.Array, positions: Array) -> pa.Array:
    if is_integer(array) and not array.null_count:
        return from_numpy(to_numpy(array).take(positions))  # Faster than Arrow's.
    return array.take(from_numpy(positions))


def take_or_null(array: pa.Array, positions: Array) -> pa.Array:
    """The values at `positions`, with a null for each −1."""
    missing = positions < 0
    if not missing.any():
        return take(array, positions)
    buffers = [from_numpy(~missing).buffers()[1], pa.py_buffer(positions.astype(np.int64))]
    return array.take(pa.Array.from_buffers(pa.int64(), len(positions), buffers))


def names(keys: Keys, positions: Array, id_type: IdType) -> list[str]:
    """A few of the keys, as people type their ids."""
    return ids.spelled(ids.from_keys(take(keys, positions), id_type))


def widths(keys: Keys) -> Array:
    """The bytes that each key takes beyond the eight of an integer or an offset."""
    if is_integer(keys):
        return np.zeros(len(keys), np.int64)
    return np.diff(offsets_and_bytes(keys)[0])


def changes(keys: Keys) -> Mask:
    """True where a key differs from the one before, and at the first. There is at least one."""
    if is_integer(keys):
        return run_starts(to_numpy(keys))
    return np.append(True, to_numpy(pc.not_equal(keys[1:], keys[:-1])))


def distinct(keys: Keys | pa.ChunkedArray) -> Keys:
    """Each key once, in any order."""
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


def ascending(keys: Keys) -> Keys:
    if is_integer(keys):
        return from_numpy(np.sort(to_numpy(keys)))
    return take(keys, _sort_order(keys))


def union(arrays: Sequence[Keys]) -> Keys:
    """Each key of the arrays once, ascending."""
    return ascending(distinct(pa.concat_arrays(arrays)))


def _sort_order(keys: Keys) -> Array:
    """Text sorts fastest as integers, so Arrow gets only the keys that tie on eight bytes."""
    if is_integer(keys) or not len(keys):
        return np.argsort(prefixes(keys))
    extremes = pc.min_max(keys).as_py()
    alike = takewhile(bool, map(operator.eq, extremes["min"], extremes["max"]))
    leading = prefixes(keys, sum(alike))
    order = np.argsort(leading)
    is_new = run_starts(leading.take(order))
    tied = np.flatnonzero(~(is_new & np.roll(is_new, -1)))
    among_tied = to_numpy(pc.sort_indices(take(keys, order.take(tied)))).view(np.int64)
    order[tied] = order.take(tied.take(among_tied))
    return order


def indexes_in(catalogue: Keys, arrays: Iterable[Keys]) -> Array:
    """Where each key of the `arrays` is in the ascending `catalogue`, which has them all."""
    if is_integer(catalogue):
        find = id_lookup(to_numpy(catalogue))
        return np.concatenate([find(to_numpy(array)) for array in arrays])
    return to_numpy(pc.index_in(pa.chunked_array(list(arrays)), value_set=catalogue))


def positions(known: Keys, wanted: Keys) -> Array:
    """Where each wanted key is among the known, or −1. Both are distinct and ascend."""
    if is_integer(known):
        return places_in(to_numpy(known), to_numpy(wanted))
    places = np.full(len(wanted), -1)
    among = overlap(known, wanted)
    found = pc.index_in(known[among], value_set=wanted)
    matches = np.flatnonzero(to_numpy(found.is_valid()))
    places[to_numpy(found).take(matches)] = matches + among.start
    return places


def overlap(some: Keys, others: Keys) -> slice:
    """Those of `some` keys that lie between the ends of the `others`. Both ascend."""
    if not len(others):
        return slice(0, 0)
    begin = count_below(some, others[0].as_py(), or_equal=False)
    return slice(begin, count_below(some, others[-1].as_py(), or_equal=True))


def places(known: Keys, wanted: Keys) -> Array:
    """As `positions`, for keys in any order."""
    distinct, codes = encode(wanted) if len(wanted) else (wanted, np.empty(0, np.int64))
    return positions(known, distinct).take(codes)


def is_among(keys: Keys, others: Keys) -> Mask:
    return to_numpy(pc.is_in(keys, value_set=others))


def without(keys: Keys, others: Keys) -> Keys:
    return take(keys, np.flatnonzero(~is_among(keys, others)))


def count_below(catalogue: Keys, key: Key, *, or_equal: bool) -> int:
    search = bisect.bisect_right if or_equal else bisect.bisect_left
    return search(catalogue, key, key=lambda scalar: scalar.as_py())


def encode(keys: Keys | pa.ChunkedArray) -> tuple[Keys, Array]:
    """The distinct keys, ascending, and each key's position (int32) among them."""
    encoded = whole(keys.dictionary_encode())
    order = _sort_order(encoded.dictionary)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return take(encoded.dictionary, order), places.take(to_numpy(encoded.indices))


def interval_of(keys: Keys, splitters: Keys) -> Array:
    """For each key, how many of the ascending `splitters` are at or below it."""
    bounds, own = prefixes(splitters), prefixes(keys)
    intervals: Array = bounds.searchsorted(own, side="right")
    if len(bounds) and not is_integer(keys):
        # Text that starts as a splitter does goes through a binary search on all its bytes.
        unsure = np.flatnonzero(bounds.take(intervals - 1, mode="clip") == own)
        low, high = bounds.searchsorted(own.take(unsure)), intervals.take(unsure)
        keys = take(keys, unsure)
        while (low < high).any():
            middle = np.minimum((low + high) >> 1, len(bounds) - 1)
            above = to_numpy(pc.greater_equal(keys, take(splitters, middle)))
            low = np.where(above, np.minimum(middle + 1, high), low)
            high = np.where(above, high, middle)
        intervals[unsure] = low
    return intervals


def prefixes(keys: Keys, shared: int = 0) -> Array:
    """An int64 that never falls as the key rises: the key, or its first eight bytes.

    The first `shared` bytes, which must be the same in every key, are skipped.
    """
    if is_integer(keys):
        return to_numpy(keys)
    offsets, data = offsets_and_bytes(keys)
    leading = _eight_bytes(data, offsets[:-1] + shared, offsets[1:])
    return (leading ^ np.uint64(1 << 63)).view(np.int64)


def hashes(keys: Keys) -> Array:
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
