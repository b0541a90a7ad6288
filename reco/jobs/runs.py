"""Runs: the input's rows in scratch files, nearly sorted by user, so that a shard is a slice of each.

Rows are ordered by their user's *head*: a 64-bit number that never falls as the id rises. A run
records the lowest and highest head in each block of rows, which tells where any range of users
lies. "User" and "cause" here mean the sharded and the catalogued id.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.kernels.ragged import Array, stable_order
from reco.storage import files
from reco.storage.buffers import to_numpy
from reco.storage.bundles import Bundle, write_bundle

_BLOCKS = 2048

Rows = dict[str, Any]
"""Keys under "users" and "causes", and NumPy arrays under the values' roles."""


@dataclass(frozen=True)
class Packing:
    """A row of two integers as one int64: the user above `cause_bits` of cause, less their bases."""

    user_base: int
    cause_base: int
    cause_bits: int

    @classmethod
    def fitting(cls, users: tuple[int, int], causes: tuple[int, int]) -> "Packing | None":
        """For ids within these (lowest, highest), or None if they need too many bits."""
        user_bits, cause_bits = ((high - low).bit_length() for low, high in (users, causes))
        return cls(users[0], causes[0], cause_bits) if user_bits + cause_bits < 64 else None

    def pack(self, users: Array, causes: Array, into: Array) -> Array:
        np.subtract(users, np.int64(self.user_base), out=into)
        into <<= self.cause_bits
        into |= causes - self.cause_base if self.cause_base else causes
        return into

    def users(self, packed: Array) -> Array:
        return (packed >> self.cause_bits) + self.user_base

    def causes(self, packed: Array) -> Array:
        return (packed & ((1 << self.cause_bits) - 1)) + self.cause_base


def write_run(uri: str, batches: Sequence[Rows], splitters: Any | None) -> files.Stored:
    """With `splitters`, a user's head is its shard's number. The batches are emptied."""
    packing = _packing(batches) if splitters is None else None
    if packing:
        packed = _packed(batches, packing)
        starts = _block_starts(len(packed))
        arrays = {
            "packed": packed,
            "packing": np.array([packing.user_base, packing.cause_base, packing.cause_bits]),
            "lows": packing.users(packed[starts[:-1]]),
            "highs": packing.users(packed[starts[1:] - 1]),
        }
    else:
        heads = np.concatenate([heads_of(batch["users"], splitters) for batch in batches])
        order = stable_order(_leading_bits(heads))
        heads, starts = heads.take(order), _block_starts(len(heads))
        arrays = {name: _taken(batches, name, order) for name in list(batches[0])}
        arrays["lows"] = np.minimum.reduceat(heads, starts[:-1])
        arrays["highs"] = np.maximum.reduceat(heads, starts[:-1])
    return write_bundle(uri, arrays | {"starts": starts})


def heads_of(users: Any, splitters: Any | None) -> Array:
    return keys.heads(users) if splitters is None else keys.interval_of(users, splitters)


def slices_of(uri: str, lowest_heads: Array, highest_heads: Array) -> tuple[Array, Array]:
    """For each range of heads, the start and stop of rows that include all of the run's in it."""
    run = Bundle(uri)
    highs = np.maximum.accumulate(run.read("highs"))
    lows = np.minimum.accumulate(run.read("lows")[::-1])[::-1]
    first = highs.searchsorted(lowest_heads)
    past = np.maximum(lows.searchsorted(highest_heads, side="right"), first)
    starts = run.read("starts")
    return starts.take(first), starts.take(past)


def read_packed(run: Bundle, start: int, stop: int) -> tuple[Array, Array]:
    """The users, ascending, and the causes in a slice of a packed run."""
    packing, packed = Packing(*run.read("packing").tolist()), run.read("packed", start, stop)
    return packing.users(packed), packing.causes(packed)


def _block_starts(rows: int) -> Array:
    return np.append(np.arange(0, rows, rows // _BLOCKS + 1), rows)


def _packing(batches: Sequence[Rows]) -> Packing | None:
    first = batches[0]
    if len(first) > 2 or not all(map(keys.is_integer, first.values())):
        return None

    def extremes(name: str) -> tuple[int, int]:
        arrays = [to_numpy(batch[name]) for batch in batches]
        return min(int(a.min()) for a in arrays), max(int(a.max()) for a in arrays)

    return Packing.fitting(extremes("users"), extremes("causes"))


def _packed(batches: Sequence[Rows], packing: Packing) -> Array:
    packed, filled = np.empty(sum(len(batch["users"]) for batch in batches), np.int64), 0
    for batch in batches:
        users, causes = to_numpy(batch.pop("users")), to_numpy(batch.pop("causes"))
        packing.pack(users, causes, packed[filled : filled + len(users)])
        filled += len(users)
    packed.sort()
    return packed


def _leading_bits(heads: Array) -> Array:
    """The top 31 of the bits in which the heads differ."""
    above_lowest = (heads - heads.min()).view(np.uint64)
    above_lowest >>= max(int(above_lowest.max()).bit_length() - 31, 0)
    return above_lowest


def _taken(batches: Sequence[Rows], name: str, order: Array) -> Any:
    arrays = [batch.pop(name) for batch in batches]
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays).take(order)
    joined = pa.concat_arrays(arrays)
    del arrays
    return keys.take(joined, order)
