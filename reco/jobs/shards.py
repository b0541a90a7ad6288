"""Loading one shard: its rows by user, with repeats merged and the filters applied."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.jobs.exchange import Shard
from reco.jobs.runs import Packing
from reco.kernels.index import Memberships
from reco.kernels.ragged import offsets_of, run_starts, sorted_distinct, spans, sum_by_row
from reco.storage.array_files import ArrayFile
from reco.storage.buffers import from_numpy, to_numpy
from reco.types import Array


@dataclass(frozen=True)
class ShardRows:
    """A shard's rows in no order, and with repeats."""

    users: Any
    """Distinct keys, which `user_codes` (int64) point into."""
    user_codes: Array
    causes: Array
    values: dict[str, Array]


@dataclass(frozen=True)
class Loaded:
    users: Any
    """The key of each row of `memberships`."""
    memberships: Memberships
    repeats: int
    """Rows that were merged into another."""


@dataclass(frozen=True)
class Filters:
    """Causes go first or last; a user who is left with nothing is no longer a user."""

    dropped_first: Array | None = None
    least_memberships: int = 1
    most_memberships: int | None = None
    dropped_last: Array | None = None


def read_rows(shard: Shard, *, ordered: bool) -> ShardRows:
    """The users ascend, if `ordered`."""
    catalogue, own_splitters = _plan(shard)
    slices, begins = zip(*(each.read(shard.values) for each in shard.slices), strict=True)
    indexes = keys.indexes_in(catalogue, (rows.pop("causes") for rows in slices))
    users = pa.chunked_array([rows.pop("users") for rows in slices])
    users, codes = keys.encode(users, ordered=ordered)
    stretch_of_row = offsets_of(np.concatenate(begins))[1:] - 1
    codes = codes.take(stretch_of_row)
    del stretch_of_row

    is_own = keys.interval_of(users, own_splitters) == min(shard.number, 1)
    own = np.flatnonzero(is_own.take(codes))
    return ShardRows(
        keys.take(users, np.flatnonzero(is_own)),
        offsets_of(is_own).take(codes.take(own)),
        indexes.take(own),
        {role: np.concatenate([rows[role] for rows in slices]).take(own) for role in shard.values},
    )


def load_shard(shard: Shard, *, ordered: bool = False) -> Loaded:
    """Each user's causes ascend. Users do too, if `ordered`."""
    users, packing = None, shard.packing
    if packing:
        packed = _read_repacked(shard, packing)
    else:
        rows = read_rows(shard, ordered=ordered)
        users, packing = rows.users, Packing(0, 0, shard.causes.bit_length())
        packed = packing.pack(rows.user_codes, rows.causes, rows.user_codes)
        del rows
    total, packed = shard.repeats + len(packed), sorted_distinct(packed)
    causes = packed.astype(np.uint32)
    causes &= (1 << packing.cause_bits) - 1
    packed >>= packing.cause_bits
    starts = np.flatnonzero(run_starts(packed))
    if users is None:
        users = from_numpy(packed.take(starts) + packing.user_base)
    return Loaded(users, Memberships(np.append(starts, len(causes)), causes), total - len(causes))


def _plan(shard: Shard) -> tuple[Any, Any]:
    """The catalogue, and the splitters beside this shard, since its slices reach past them."""
    plan = ArrayFile(shard.plan_uri)
    own_splitters = plan.read_keys("splitters")[max(shard.number - 1, 0) : shard.number + 1]
    return plan.read_keys("catalogue"), own_splitters


def _read_repacked(shard: Shard, packing: Packing) -> Array:
    catalogue, own_splitters = _plan(shard)
    interval = min(shard.number, 1)
    packed = np.empty(sum(each.stop - each.start for each in shard.slices), np.int64)

    def pack_users_and_yield_causes() -> Iterator[Any]:
        filled = 0
        for each in shard.slices:
            users, causes = each.read_packed()
            cuts = [0, *users.searchsorted(to_numpy(own_splitters)).tolist(), len(users)]
            start, stop = cuts[interval : interval + 2]
            np.subtract(users[start:stop], packing.user_base, out=packed[filled:][: stop - start])
            filled += stop - start
            yield from_numpy(causes[start:stop])

    indexes = keys.indexes_in(catalogue, pack_users_and_yield_causes())
    packed = packed[: len(indexes)]
    packed <<= packing.cause_bits
    packed |= indexes
    return packed


def surviving(memberships: Memberships, filters: Filters) -> tuple[Array, Array, Array] | None:
    """The users and the memberships that pass, and the former's new offsets. None if all do."""
    if all(value is None for value in (filters.dropped_first, filters.dropped_last)):
        lengths = memberships.lengths
        passing = _passing(lengths, filters)
        if passing.all():
            return None
        users = np.flatnonzero(passing)
        lengths = lengths.take(users)
        return users, spans(memberships.offsets.take(users), lengths), offsets_of(lengths)

    kept = np.ones(len(memberships.causes), bool)
    if filters.dropped_first is not None:
        kept &= ~filters.dropped_first.take(memberships.causes)
    kept &= np.repeat(_passing(sum_by_row(kept, memberships.offsets), filters), memberships.lengths)
    if filters.dropped_last is not None:
        kept &= ~filters.dropped_last.take(memberships.causes)
    lengths = sum_by_row(kept, memberships.offsets)
    users = np.flatnonzero(lengths)
    return users, np.flatnonzero(kept), offsets_of(lengths.take(users))


def filtered(loaded: Loaded, filters: Filters) -> Loaded:
    if not (survivors := surviving(loaded.memberships, filters)):
        return loaded
    users, rows, offsets = survivors
    memberships = Memberships(offsets, loaded.memberships.causes.take(rows))
    return Loaded(keys.take(loaded.users, users), memberships, loaded.repeats)


def _passing(lengths: Array, filters: Filters) -> Array:
    most = filters.most_memberships or np.iinfo(np.int64).max
    return (lengths >= filters.least_memberships) & (lengths <= most)
