"""Loading one shard: its rows by user, with repeats merged and the filters applied."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.jobs.exchange import Packing, Shard
from reco.kernels.index import Memberships
from reco.kernels.ragged import Array, offsets_of, run_starts, spans, sum_by_row
from reco.storage.buffers import from_numpy
from reco.storage.bundles import Bundle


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


def read_column(shard: Shard, name: str) -> Array:
    """One of a shard's NumPy columns: "causes", or a value's role."""
    return np.concatenate([Bundle(uri).read(name, *rows) for uri, *rows in shard.slices])


def read_users(shard: Shard, *, ordered: bool) -> tuple[Any, Array]:
    """An unpacked shard's distinct users, and each row's position among them."""
    users = [Bundle(uri).read_keys("users", *rows) for uri, *rows in shard.slices]
    return keys.encode(pa.chunked_array(users), ordered=ordered)


def load_shard(shard: Shard, *, ordered: bool = False) -> Loaded:
    """Each user's causes ascend. Users do too, if `ordered`."""
    users, packing = None, shard.packing
    if packing:
        packed = read_column(shard, "packed")
    else:
        users, codes = read_users(shard, ordered=ordered)
        packing = Packing(0, shard.causes.bit_length())
        packed = packing.pack(codes.astype(np.int64), read_column(shard, "causes"))
    packed.sort()
    is_new = run_starts(packed)
    if repeats := len(packed) - int(np.count_nonzero(is_new)):
        packed = packed[is_new]
    causes = packed.astype(np.uint32)
    causes &= (1 << packing.cause_bits) - 1
    packed >>= packing.cause_bits
    starts = np.flatnonzero(run_starts(packed))
    if users is None:
        users = from_numpy(packed.take(starts) + packing.lowest)
    return Loaded(users, Memberships(np.append(starts, len(causes)), causes), repeats)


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
