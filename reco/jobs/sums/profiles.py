"""Profiles: each user's distinct causes, with their weights and times, one file per shard.

Shards are ranges of user ids and each is in id order, so all users lie in one canonical order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.errors import InputError
from reco.jobs import keys
from reco.jobs.exchange import Exchange, Shard
from reco.jobs.filters import FilterPlan
from reco.jobs.indexing import Census, census_facts, total_census
from reco.jobs.shards import Loaded, load_shard, read_rows, surviving
from reco.kernels.index import Memberships
from reco.kernels.ragged import offsets_of, run_starts, spans
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

LARGEST_WEIGHT = 1e50
"""Keeps every sum, and cosine's squares of sums of products, finite."""
_MOST_HALF_LIVES = 500
"""Older rows decay no further: a weight that rounded to 0 would cost its user their list."""


@dataclass(frozen=True)
class Weighing:
    """What a row's weight, time and event come to. Times are in microseconds."""

    smallest_weight: float = 0.0
    """Of those above 0."""
    half_life: float | None = None
    age_from: int = 0
    active_window: tuple[int, int] | None = None


@dataclass(frozen=True)
class Profiles:
    """Users in id order. `values` may hold a `weight` and a newest `time` for each membership."""

    users: Any
    memberships: Memberships
    values: dict[str, Array] = field(default_factory=dict)
    active: Array | None = None

    def select(self, users: Array, entries: Array, offsets: Array) -> "Profiles":
        return Profiles(
            keys.take(self.users, users),
            Memberships(offsets, self.memberships.causes.take(entries)),
            {role: array.take(entries) for role, array in self.values.items()},
        )

    def only_active(self) -> "Profiles":
        if self.active is None:
            return self
        users = np.flatnonzero(self.active)
        lengths = self.memberships.lengths.take(users)
        entries = spans(self.memberships.offsets.take(users), lengths)
        return self.select(users, entries, offsets_of(lengths))


@dataclass(frozen=True)
class ProfileTask:
    label: str
    shard: Shard
    weighing: Weighing
    filters: FilterPlan
    user_type_name: str
    uri: str


@dataclass(frozen=True)
class Population:
    shards: tuple[files.Stored, ...]
    splitters: Any
    sizes: Array
    """Each cause's members."""
    census: Census
    active: int

    def counts(self, rows: int, skipped: int, work: int) -> dict[str, int]:
        return {
            "rows_read": rows + skipped,
            "rows_skipped": skipped,
            "rows_merged": self.census.repeats,
            "memberships": int(self.sizes.sum()),
            "users": self.census.users,
            "causes": int(np.count_nonzero(self.sizes)),
            "work": work,
        }


def build_profiles(
    exchange: Exchange, user_type: Any, weighing: Weighing, filters: FilterPlan
) -> Population:
    type_name = ids.type_name(user_type)
    checkpoints = exchange.stage(
        "profiles",
        profile_shard,
        lambda label, shard, uri: ProfileTask(label, shard, weighing, filters, type_name, uri),
    )
    exchange.discard()
    shards = tuple(checkpoint.written[0] for checkpoint in checkpoints)
    sizes = sum((ArrayFile(shard.uri).read("sizes") for shard in shards), np.zeros(1, np.int64))
    active = sum(checkpoint.facts["active"] for checkpoint in checkpoints)
    return Population(shards, exchange.splitters, sizes, total_census(checkpoints), active)


def profile_shard(task: ProfileTask) -> Checkpoint:
    profiles, repeats = _load(task.shard, task.weighing)
    if survivors := surviving(profiles.memberships, task.filters.load()):
        profiles = profiles.select(*survivors)
    memberships = profiles.memberships
    arrays = {
        "users": profiles.users,
        "offsets": narrowed(memberships.offsets),
        "causes": memberships.causes,
        "sizes": narrowed(np.bincount(memberships.causes, minlength=task.shard.causes)),
        **profiles.values,
        **({} if profiles.active is None else {"active": profiles.active}),
    }
    facts = census_facts(Loaded(profiles.users, memberships, repeats), task.user_type_name)
    facts["active"] = facts["users"] if profiles.active is None else int(profiles.active.sum())
    return Checkpoint([write_arrays(task.uri, arrays)], facts)


def read_profiles(uri: str, begin: int = 0, end: int | None = None) -> Profiles:
    bundle = ArrayFile(uri)
    offsets = bundle.read("offsets", begin, None if end is None else end + 1).astype(np.int64)
    entries = offsets[0], offsets[-1]
    return Profiles(
        bundle.read_keys("users", begin, end),
        Memberships(offsets - offsets[0], bundle.read("causes", *entries)),
        {role: bundle.read(role, *entries) for role in ("weight", "time") if role in bundle},
        bundle.read("active", begin, end) if "active" in bundle else None,
    )


def read_lengths(uri: str) -> tuple[Any, Array]:
    """A shard's users, and how many memberships each has."""
    bundle = ArrayFile(uri)
    return bundle.read_keys("users"), np.diff(bundle.read("offsets")).astype(np.int64)


def shard_labels(shards: Sequence[files.Stored]) -> list[str]:
    return [f"shard {number + 1} of {len(shards)}" for number in range(len(shards))]


def _load(shard: Shard, weighing: Weighing) -> tuple[Profiles, int]:
    """The shard's profiles, and how many rows were merged into another."""
    if not shard.values:
        loaded = load_shard(shard, ordered=True)
        return Profiles(loaded.users, loaded.memberships), loaded.repeats
    rows = read_rows(shard, ordered=True)
    pairs = rows.user_codes << 32 | rows.causes
    order = np.argsort(pairs)
    pairs = pairs.take(order)
    is_new = run_starts(pairs)
    values = {}
    if (weights := _weights(rows.values, weighing)) is not None:
        values["weight"] = _added_smallest_first(weights.take(order), is_new)
    if "time" in rows.values:
        values["time"] = np.maximum.reduceat(
            rows.values["time"].take(order), np.flatnonzero(is_new)
        )
    pairs = pairs[is_new]
    offsets = offsets_of(np.bincount(pairs >> 32, minlength=len(rows.users)))
    active = None
    if (counting := _making_active(rows.values, weighing)) is not None:
        active = np.bincount(rows.user_codes[counting], minlength=len(rows.users)) > 0
    memberships = Memberships(offsets, pairs.astype(np.uint32))
    return Profiles(rows.users, memberships, values, active), len(order) - len(pairs)


def _weights(values: dict[str, Array], weighing: Weighing) -> Array | None:
    weights = values.get("weight")
    if weights is not None:
        least = weighing.smallest_weight
        outside = weights[(weights > LARGEST_WEIGHT) | ((weights > 0) & (weights < least))]
        if len(outside):
            raise InputError(
                f"--weight-column holds {outside.max():g}. Here a weight above 0 must be from "
                f"{least:g} to {LARGEST_WEIGHT:g}; scale or round that column."
            )
    if weighing.half_life is None:
        return weights
    half_lives = (weighing.age_from - values["time"]) / weighing.half_life
    decay: Array = np.exp2(-np.clip(half_lives, 0, _MOST_HALF_LIVES))
    return decay if weights is None else decay * weights


def _added_smallest_first(weights: Array, is_new: Array) -> Array:
    """The sum of each run, in an order that the input's own cannot change."""
    runs = np.cumsum(is_new) - 1
    repeated = np.flatnonzero(~(is_new & np.roll(is_new, -1)))
    among = weights.take(repeated)
    weights[repeated] = among.take(np.lexsort((among, runs.take(repeated))))
    return np.bincount(runs, weights).astype(np.float64, copy=False)


def _making_active(values: dict[str, Array], weighing: Weighing) -> Array | None:
    """Which rows earn their user a list. None if all do."""
    counting = values.get("event")
    if weighing.active_window is None:
        return counting
    since, until = weighing.active_window
    recent: Array = (values["time"] >= since) & (values["time"] <= until)
    return recent if counting is None else recent & counting
