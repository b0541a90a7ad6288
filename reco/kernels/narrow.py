"""Weights in few bytes. Quantities and ratings then miss the cache less, and fit in sort keys."""

from collections.abc import Mapping

import numpy as np

from reco.kernels.ragged import stable_order
from reco.types import Array

_TRIED_FIRST = 64


def narrowest(values: Array) -> Array:
    """Floats that are not negative, as uint8, uint16 or float32 if that changes none."""
    for dtype in (np.uint8, np.uint16, np.float32):
        with np.errstate(all="ignore"):
            if np.array_equal(values[:_TRIED_FIRST].astype(dtype), values[:_TRIED_FIRST]):
                narrow = values.astype(dtype)
                if np.array_equal(narrow, values):
                    return narrow
    return values


def is_whole(values: Array) -> bool:
    """Whether they are flags, or `narrowest` found them to be whole numbers."""
    return values.dtype.kind in "bu"


def sort_with(
    keys: Array, values: Mapping[str, Array], unsorted_bits: int = 0
) -> tuple[Array, dict[str, Array]]:
    """int64 `keys` that are not negative, ascending, and the `values` beside them in that order.

    It may overwrite `keys`. Those that are equal, or differ only in their lowest `unsorted_bits`,
    come in no set order. Whole numbers ride below the keys where they fit, which saves a cache miss
    for each key and each value.
    """
    bits = {name: int(a.max(initial=0)).bit_length() for name, a in values.items() if is_whole(a)}
    room = 63 - int(keys.max(initial=0)).bit_length() if bits else 0
    if len(bits) < len(values) or sum(bits.values()) > room:
        order = stable_order(keys >> unsorted_bits if unsorted_bits else keys)
        return keys.take(order), {name: a.take(order, axis=0) for name, a in values.items()}
    for name, array in values.items():
        keys <<= bits[name]
        np.bitwise_or(keys, array, out=keys, dtype=np.int64)
    keys.sort()
    riders = {}
    for name, array in reversed(list(values.items())):
        riders[name] = np.empty_like(array)
        np.bitwise_and(keys, (1 << bits[name]) - 1, out=riders[name], casting="unsafe")
        keys >>= bits[name]
    return keys, {name: riders[name] for name in values}
