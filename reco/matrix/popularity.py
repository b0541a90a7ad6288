"""How popular each item is: the one source for `reco popular`, `--fill` and the baselines."""

from functools import partial

import numpy as np

from reco.engine.stages import Run
from reco.inputs.columns import LEFT
from reco.matrix.index import Index
from reco.matrix.shard_totals import add_up_shards
from reco.matrix.user_matrix import UserMatrix
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

_OLDEST = 1000
"""In half-lives. An item's latest row counts as no older, since float64 ends soon after."""
_LIMB = 2.0**30
_SECONDS_PER_MEMBERSHIP = 2e-8


def popularity(run: Run, index: Index, half_life: float | None = None, now: int = 0) -> Array:
    """For each item, its users, each counting 0.5^(age of their latest row for it ÷ half-life).

    The index is by user. Times are in microseconds. Without a half-life each user counts 1.

    Floats would add up differently as the shards change. So a first stage finds each item's latest
    time, and a second adds its users' weights relative to that as integers, to 60 binary places.
    """
    if half_life is None:
        return index.sizes.astype(np.float64)
    items, seconds = len(index.sizes), index.statistics.memberships * _SECONDS_PER_MEMBERSHIP
    found = run.map("latest", partial(_latest, items, now), index.shards, seconds=seconds)
    latest = add_up_shards(run, "latest-of-all", found, ["latest"], items, np.maximum)["latest"]
    add = partial(_add_weights, latest, half_life, now)
    found = run.map("popularity", add, index.shards, seconds=seconds)
    sums = add_up_shards(run, "popularity-of-all", found, ["high", "low"], items)
    half_lives = np.minimum((float(now) - latest) / half_life, _OLDEST)
    scores: Array = (sums["high"] + sums["low"] / _LIMB) / _LIMB * np.exp2(-half_lives)
    return scores


def users_after(run: Run, index: Index, moment: int) -> Array:
    """For each item, how many of its users have a row for it after `moment`, as float64."""
    items, seconds = len(index.sizes), index.statistics.memberships * _SECONDS_PER_MEMBERSHIP
    found = run.map("recent", partial(_count_after, items, moment), index.shards, seconds=seconds)
    return add_up_shards(run, "recent-of-all", found, ["users"], items)["users"].astype(np.float64)


def _count_after(items: int, moment: int, shard: files.Stored, uri: str) -> files.Stored:
    columns, times = _items_and_times(shard, moment + 1)
    counts = np.bincount(columns[times > moment], minlength=items)
    return write_arrays(uri, {"users": narrowed(counts)})


def _items_and_times(shard: files.Stored, now: int) -> tuple[Array, Array]:
    """Of each left membership. A time after `now` counts as `now`."""
    file = ArrayFile(shard.uri)
    left = file.read(LEFT) if LEFT in file else slice(None)
    matrix = UserMatrix.read(shard.uri)
    return matrix.memberships.columns[left], np.minimum(matrix.attributes["time"][left], now)


def _latest(items: int, now: int, shard: files.Stored, uri: str) -> files.Stored:
    latest = np.full(items, np.iinfo(np.int64).min)
    np.maximum.at(latest, *_items_and_times(shard, now))
    return write_arrays(uri, {"latest": latest})


def _add_weights(
    latest: Array, half_life: float, now: int, shard: files.Stored, uri: str
) -> files.Stored:
    items, times = _items_and_times(shard, now)
    low, high = np.modf(np.exp2((times - latest.take(items)) / half_life) * _LIMB)
    sums = {name: np.zeros(len(latest), np.int64) for name in ("high", "low")}
    np.add.at(sums["high"], items, high.astype(np.int64))
    np.add.at(sums["low"], items, (low * _LIMB).astype(np.int64))
    return write_arrays(uri, sums)
