"""Runs: the input's rows in scratch files, ordered by user, so that a shard is a slice of each.

Rows are ordered by their user's *head*: a 64-bit number that never falls as the id rises. A run
records the lowest and highest head in each block of rows, which tells where any range of users
lies. "User" and "cause" here mean the sharded and the catalogued id.

Where a row fits 64 bits, the run is *packed*. Otherwise a user's key is stored once for each
*stretch* of its rows, since long keys cost more to write and to hash than all the rest.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from reco.jobs import keys
from reco.jobs.stretches import Rows, stretches
from reco.kernels.ragged import run_starts, sorted_distinct
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.storage.buffers import from_numpy, to_numpy
from reco.types import Array

_BLOCKS = 2048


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
    firsts: Array
    """Each block's first packed row, or the number of its first stretch."""

    @classmethod
    def read(cls, uri: str) -> "Outline":
        run = ArrayFile(uri)
        repeats, *packing = run.read("facts").tolist()
        blocks = map(run.read, ("starts", "lows", "highs", "firsts"))
        return cls(uri, Packing(*packing) if packing else None, repeats, *blocks)

    def bounds(self, lowest_heads: Array, highest_heads: Array) -> tuple[Array, Array]:
        """For each range of heads, the start and stop of rows that include all those in it."""
        first = np.maximum.accumulate(self.highs).searchsorted(lowest_heads)
        past = np.minimum.accumulate(self.lows[::-1])[::-1].searchsorted(highest_heads, "right")
        return self.starts.take(first), self.starts.take(np.maximum(past, first))

    def slice(self, start: int, stop: int) -> "Slice":
        first = int(self.firsts[self.starts.searchsorted(start)]) if start < stop else 0
        return Slice(self.uri, self.packing, start, stop, first)


@dataclass(frozen=True)
class Slice:
    uri: str
    packing: Packing | None
    start: int
    stop: int
    first: int
    """Its first packed row, or the number of its first stretch."""

    def read(self, values: Sequence[str] = ()) -> tuple[Rows, Array]:
        """The rows, with one user for each stretch, and whether each row begins a stretch."""
        if self.packing:
            users, causes = self.read_packed()
            begins = run_starts(users)
            return {"users": from_numpy(users[begins]), "causes": from_numpy(causes)}, begins
        run, rows = ArrayFile(self.uri), (self.start, self.stop)
        begins = run.read("begins", *rows)
        users = run.read_keys("users", self.first, self.first + int(np.count_nonzero(begins)))
        ids = {"users": users, "causes": run.read_keys("causes", *rows)}
        return ids | {role: run.read(role, *rows) for role in values}, begins

    def read_packed(self) -> tuple[Array, Array]:
        """Each row's user, ascending, and its cause. A row is stored as its gap from the last."""
        assert self.packing
        packed = ArrayFile(self.uri).read("gaps", self.start, self.stop).astype(np.int64)
        packed[:1] = self.first
        np.cumsum(packed, out=packed)
        return self.packing.users(packed), self.packing.causes(packed)


def write_run(uri: str, batches: Sequence[Rows], splitters: Any | None) -> files.Stored:
    """With `splitters`, a user's head is its shard's number. The batches are emptied."""
    if splitters is None and (packing := _packing(batches)):
        return write_arrays(uri, _packed(batches, packing))
    return write_arrays(uri, _in_stretches(batches, splitters))


def _in_stretches(batches: Sequence[Rows], splitters: Any | None) -> dict[str, Any]:
    def heads_of(users: Any) -> Array:
        return keys.heads(users) if splitters is None else keys.interval_of(users, splitters)

    block_rows = sum(len(batch["users"]) for batch in batches) // _BLOCKS + 1
    columns = stretches(batches, heads_of, block_rows)
    rows, heads = np.flatnonzero(columns["begins"]), heads_of(columns["users"])
    firsts = np.flatnonzero(run_starts(rows // block_rows if splitters is None else heads))
    return {
        **columns,
        "facts": np.array([0]),
        "starts": np.append(rows.take(firsts), len(columns["begins"])),
        "firsts": firsts,
        "lows": np.minimum.reduceat(heads, firsts),
        "highs": np.maximum.reduceat(heads, firsts),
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
        "firsts": packed[starts[:-1]],
        "facts": np.array([filled - len(packed), *astuple(packing)]),
        "starts": starts,
        "lows": packing.users(packed[starts[:-1]]),
        "highs": packing.users(packed[starts[1:] - 1]),
    }
