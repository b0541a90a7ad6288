"""Hashes of keys. A seeded split rests on them, so their values must never change."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reco.kernels.ragged import slices_within
from reco.storage import buffers
from reco.types import Array, Keys

Hashes = NDArray[np.uint64]

# Each byte of a text key takes several 64-bit temporaries. This many stay in the cache.
_BLOCK_BYTES = 1 << 15


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's step: one-to-one, and each bit in changes about half the bits out."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def hashes(keys: Keys) -> Hashes:
    """One hash for each key. Memory: one copy of the keys, and one block."""
    keys = buffers.whole(keys)
    if keys.type == pa.int64():
        return mixed(buffers.to_numpy(keys).view(np.uint64))
    encoded = keys.dictionary_encode()  # Ids repeat, and finding that out is ten times quicker.
    offsets, content = buffers.offsets_and_bytes(encoded.dictionary)
    sums = np.empty(len(encoded.dictionary), np.uint64)
    for block in slices_within(np.diff(offsets), _BLOCK_BYTES):
        sums[block] = _byte_sums(offsets[block.start : block.stop + 1], content)
    return mixed(sums).take(buffers.to_numpy(encoded.indices))


def _byte_sums(offsets: Array, content: Array) -> Hashes:
    """For each key, the wrapping sum of `mixed(position × 256 + byte)` over its bytes."""
    positions = np.arange(offsets[0], offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = mixed((positions << 8 | content[offsets[0] : offsets[-1]]).view(np.uint64))
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    sums: Hashes = np.diff(totals[offsets - offsets[0]])
    return sums
