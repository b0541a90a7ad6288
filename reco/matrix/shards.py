"""Reading one shard: all the rows of a range of users, from a slice of every spill file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from reco.engine.broadcast import Broadcast
from reco.kernels.ragged import offsets_of
from reco.matrix import tables
from reco.matrix.spill_files import Packing, Slice
from reco.storage import keys
from reco.storage.buffers import from_numpy, to_numpy
from reco.types import Array, Keys


@dataclass(frozen=True)
class Shard:
    number: int
    label: str
    catalogue: Broadcast[Keys]
    causes: int
    splitters: Keys
    """The one below the shard, unless it is the first, and the one above, unless it is the last."""
    slices: tuple[Slice, ...]
    """Their ends may hold other shards' users."""
    packing: Packing | None
    """Given where every file is packed, so that user ids can serve as their own codes."""
    values: tuple[str, ...]
    repeats: int
    """The first shard answers for all rows that the scan has merged."""
    choose_rows: "RowChoice | None" = None

    @property
    def own_interval(self) -> int:
        """How many of `splitters` are at or below this shard's users."""
        return min(self.number, 1)


@dataclass(frozen=True)
class ShardRows:
    """A shard's rows in no order, and with repeats."""

    pairs: Array
    """int64: a user code above a cause index, as `packing` says. Codes sort as the ids do."""
    packing: Packing
    users: Keys | None
    """The key of each code, or None where the code is the key less `packing.user_base`."""
    values: dict[str, Array]
    """A "weight" may be in any type that holds it exactly."""

    def keys_of(self, codes: Array) -> Keys:
        if self.users is None:
            return from_numpy(codes + self.packing.user_base)
        return keys.take(self.users, codes)


RowChoice = Callable[[Shard, ShardRows], ShardRows]
"""Leaves rows out as a shard is read, by a rule that may need all of a user's rows at once."""


def read_shard(shard: Shard) -> ShardRows:
    rows = _read_packed(shard, shard.packing) if shard.packing else _read_keyed(shard)
    return shard.choose_rows(shard, rows) if shard.choose_rows else rows


def _read_keyed(shard: Shard) -> ShardRows:
    slices, begins = zip(*(each.read(shard.values) for each in shard.slices), strict=True)
    causes = keys.indexes_in(shard.catalogue.load(), (rows.pop("causes") for rows in slices))
    users, codes = keys.encode(pa.chunked_array([rows.pop("users") for rows in slices]))
    codes = codes.take(offsets_of(np.concatenate(begins))[1:] - 1)

    is_own = keys.interval_of(users, shard.splitters) == shard.own_interval
    own = np.flatnonzero(is_own.take(codes))
    packing = Packing(0, 0, shard.causes.bit_length())
    pairs = packing.pack(codes.take(own), causes.take(own), np.empty(len(own), np.int64))
    return ShardRows(pairs, packing, users, tables.take(tables.concatenate(slices), own))


def _read_packed(shard: Shard, packing: Packing) -> ShardRows:
    pairs = np.empty(sum(each.stop - each.start for each in shard.slices), np.int64)
    values: list[dict[str, Array]] = []

    def pack_users_and_yield_causes() -> Iterator[Keys]:
        filled = 0
        for each in shard.slices:
            users, causes, others = each.read_packed(shard.values)
            cuts = [0, *users.searchsorted(to_numpy(shard.splitters)).tolist(), len(users)]
            own = slice(*cuts[shard.own_interval : shard.own_interval + 2])
            np.subtract(users[own], packing.user_base, out=pairs[filled:][: own.stop - own.start])
            filled += own.stop - own.start
            values.append({role: array[own] for role, array in others.items()})
            yield from_numpy(causes[own])

    indexes = keys.indexes_in(shard.catalogue.load(), pack_users_and_yield_causes())
    pairs = pairs[: len(indexes)]
    pairs <<= packing.cause_bits
    pairs |= indexes
    return ShardRows(pairs, packing, None, tables.concatenate(values))
