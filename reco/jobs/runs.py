"""Runs: the input's rows in scratch files, ordered by user, so that a shard is a slice of each.

Rows are ordered by their user's *head*: a 64-bit number that never falls as the id rises. A run
records the lowest and highest head in each block of rows, which tells where any range of users
lies. "User" and "cause" here mean the sharded and the catalogued id.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.kernels.ragged import Array, run_starts, sorted_distinct, stable_order
from reco.storage import files
from reco.storage.buffers import from_numpy, to_numpy
from reco.storage.bundles import Bundle, narrowed, write_bundle

_BLOCKS = 2048

Rows = dict[str, Any]
"""Keys under "users" and "causes", and NumPy arrays under the values' roles."""


@dataclass(frozen=True)
class Packing:
    """A row as one int64: the user above `cause_bits` of cause, each less its base."""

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


@dataclass(frozen=True)
class Outline:
    """What the driver knows of a run: each block's first row, lowest head and highest head."""

    uri: str
    packing: Packing | None
    repeats: int
    """Rows that were merged as the run was written."""
    starts: Array
    lows: Array
    highs: Array
    first_keys: Array | None

    @classmethod
    def read(cls, uri: str) -> "Outline":
        run = Bundle(uri)
        repeats, *packing = run.read("facts").tolist()
        starts, lows, highs = (run.read(name) for name in ("starts", "lows", "highs"))
        if not packing:
            return cls(uri, None, repeats, starts, lows, highs, None)
        return cls(uri, Packing(*packing), repeats, starts, lows, highs, run.read("first_keys"))

    def bounds(self, lowest_heads: Array, highest_heads: Array) -> tuple[Array, Array]:
        """For each range of heads, the start and stop of rows that include all those in it."""
        first = np.maximum.accumulate(self.highs).searchsorted(lowest_heads)
        past = np.minimum.accumulate(self.lows[::-1])[::-1].searchsorted(highest_heads, "right")
        return self.starts.take(first), self.starts.take(np.maximum(past, first))

    def slice(self, start: int, stop: int) -> "Slice":
        first_key = 0
        if self.first_keys is not None and start < stop:
            first_key = int(self.first_keys[self.starts.searchsorted(start)])
        return Slice(self.uri, self.packing, start, stop, first_key)


@dataclass(frozen=True)
class Slice:
    uri: str
    packing: Packing | None
    start: int
    stop: int
    first_key: int
    """A packed run stores each key's gap from the one before."""

    def read(self, values: Sequence[str] = ()) -> Rows:
        """In a packed run, the users ascend."""
        run, rows = Bundle(self.uri), (self.start, self.stop)
        if self.packing:
            packed = run.read("gaps", *rows).astype(np.int64)
            packed[:1] = self.first_key
            np.cumsum(packed, out=packed)
            users, causes = self.packing.users(packed), self.packing.causes(packed)
            return {"users": from_numpy(users), "causes": from_numpy(causes)}
        ids = {name: run.read_keys(name, *rows) for name in ("users", "causes")}
        return ids | {role: run.read(role, *rows) for role in values}


def write_run(uri: str, batches: Sequence[Rows], splitters: Any | None) -> files.Stored:
    """With `splitters`, a user's head is its shard's number. The batches are emptied."""
    if splitters is not None:
        shards = np.concatenate([keys.interval_of(batch["users"], splitters) for batch in batches])
        return write_bundle(uri, _by_head(batches, shards, block_per_head=True))
    if packing := _packing(batches):
        return write_bundle(uri, _packed(batches, packing))
    heads = np.concatenate([keys.heads(batch["users"]) for batch in batches])
    return write_bundle(uri, _by_head(batches, heads, block_per_head=False))


def _by_head(batches: Sequence[Rows], heads: Array, *, block_per_head: bool) -> dict[str, Any]:
    order = stable_order(_leading_bits(heads))
    heads = heads.take(order)
    starts = _block_starts(len(heads))
    if block_per_head:
        starts = np.append(np.flatnonzero(run_starts(heads)), len(heads))
    return {
        **{name: _taken(batches, name, order) for name in list(batches[0])},
        "facts": np.array([0]),
        "starts": starts,
        "lows": np.minimum.reduceat(heads, starts[:-1]),
        "highs": np.maximum.reduceat(heads, starts[:-1]),
    }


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


def _packed(batches: Sequence[Rows], packing: Packing) -> dict[str, Any]:
    packed, filled = np.empty(sum(len(batch["users"]) for batch in batches), np.int64), 0
    for batch in batches:
        users, causes = to_numpy(batch.pop("users")), to_numpy(batch.pop("causes"))
        packing.pack(users, causes, packed[filled : filled + len(users)])
        filled += len(users)
    # Merged already here, since one guest id can hold half the rows of an event log.
    packed = sorted_distinct(packed)
    starts, gaps = _block_starts(len(packed)), np.zeros_like(packed)
    np.subtract(packed[1:], packed[:-1], out=gaps[1:])
    return {
        "gaps": narrowed(gaps),  # Half the bytes, unless the ids are sparse.
        "first_keys": packed[starts[:-1]],
        "facts": np.array([filled - len(packed), *astuple(packing)]),
        "starts": starts,
        "lows": packing.users(packed[starts[:-1]]),
        "highs": packing.users(packed[starts[1:] - 1]),
    }


def _leading_bits(heads: Array) -> Array:
    """The top 31 of the bits in which the heads differ."""
    above_lowest: Array = (heads - heads.min()).view(np.uint64)
    above_lowest >>= max(int(above_lowest.max()).bit_length() - 31, 0)
    return above_lowest


def _taken(batches: Sequence[Rows], name: str, order: Array) -> Any:
    arrays = [batch.pop(name) for batch in batches]
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays).take(order)
    joined = pa.concat_arrays(arrays)
    del arrays
    return keys.take(joined, order)
