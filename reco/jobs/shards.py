"""Loading one shard: its rows by user, with repeats merged and the filters applied."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.jobs.exchange import Shard
from reco.jobs.runs import Packing, read_packed
from reco.kernels.index import Memberships
from reco.kernels.ragged import Array, offsets_of, run_starts, spans, sum_by_row
from reco.storage.buffers import from_numpy, to_numpy
from reco.storage.bundles import Bundle


@dataclass(frozen=True)
class ShardRows:
    """A shard's rows as they came: in no order, and with their repeats."""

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
    plan, users, causes = Bundle(shard.plan_uri), [], []
    values: dict[str, list[Array]] = {role: [] for role in shard.values}
    for uri, start, stop in shard.slices:
        run = Bundle(uri)
        if "packed" in run:
            own_users, own_causes = map(from_numpy, read_packed(run, start, stop))
        else:
            own_users, own_causes = (run.read_keys(n, start, stop) for n in ("users", "causes"))
        users.append(own_users)
        causes.append(own_causes)
        for role, arrays in values.items():
            arrays.append(run.read(role, start, stop))
    indexes = keys.finder(plan.read_keys("catalogue"))(pa.chunked_array(causes))
    del causes
    distinct, codes = keys.encode(pa.chunked_array(users), ordered=ordered)
    del users

    # The slices' ends reach into the neighbouring shards.
    own_splitters = plan.read_keys("splitters")[max(shard.number - 1, 0) : shard.number + 1]
    is_own = keys.interval_of(distinct, own_splitters) == min(shard.number, 1)
    rows = np.flatnonzero(is_own.take(codes))
    return ShardRows(
        keys.take(distinct, np.flatnonzero(is_own)),
        offsets_of(is_own).take(codes.take(rows)),
        indexes.take(rows),
        {role: np.concatenate(arrays).take(rows) for role, arrays in values.items()},
    )


def load_shard(shard: Shard, *, ordered: bool = False) -> Loaded:
    """Each user's causes ascend. Users do too, if `ordered`."""
    users, packing = None, _common_packing(shard)
    if packing:
        packed = _read_repacked(shard, packing)
    else:
        rows = read_rows(shard, ordered=ordered)
        users, packing = rows.users, Packing(0, 0, shard.causes.bit_length())
        packed = packing.pack(rows.user_codes, rows.causes, rows.user_codes)
        del rows
    packed.sort()
    is_new = run_starts(packed)
    if repeats := len(packed) - int(np.count_nonzero(is_new)):
        packed = packed[is_new]
    causes = packed.astype(np.uint32)
    causes &= (1 << packing.cause_bits) - 1
    packed >>= packing.cause_bits
    starts = np.flatnonzero(run_starts(packed))
    if users is None:
        users = from_numpy(packed.take(starts) + packing.user_base)
    return Loaded(users, Memberships(np.append(starts, len(causes)), causes), repeats)


def _common_packing(shard: Shard) -> Packing | None:
    """Where every run is packed, user ids may serve as their own codes."""
    extremes = []
    for uri, start, stop in shard.slices:
        run = Bundle(uri)
        if "packed" not in run or start == stop:
            return None
        extremes += [int(read_packed(run, row, row + 1)[0][0]) for row in (start, stop - 1)]
    return Packing.fitting((min(extremes), max(extremes)), (0, shard.causes - 1))


def _read_repacked(shard: Shard, packing: Packing) -> Array:
    plan = Bundle(shard.plan_uri)
    find, splitters = (
        keys.finder(plan.read_keys("catalogue")),
        to_numpy(plan.read_keys("splitters")),
    )
    packed, filled = np.empty(sum(stop - start for _, start, stop in shard.slices), np.int64), 0
    for uri, start, stop in shard.slices:
        users, causes = read_packed(Bundle(uri), start, stop)
        cuts = [0, *users.searchsorted(splitters), len(users)]
        own = slice(cuts[shard.number], cuts[shard.number + 1])
        users, indexes = users[own], find(from_numpy(causes[own]))
        packing.pack(users, indexes, packed[filled : filled + len(users)])
        filled += len(users)
    return packed[:filled]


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
