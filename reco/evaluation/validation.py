"""Which rows `tune` and `fit` hold out of their input, to judge settings and rankers by."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np

from reco.config.tune import SEEDS, Keywords
from reco.evaluation import holdout
from reco.evaluation.holdout import hashes
from reco.evaluation.split import hashes_of_rows
from reco.kernels.ragged import run_starts
from reco.matrix.shuffle import Shard, ShardRows, Shuffle, read_shard
from reco.storage import files
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array, Keys, Mask
from reco.units import parse_duration

MICROSECONDS = 1_000_000
_RANDOM_SHARE = 0.2
_LATEST_SHARE = 0.1
"""Less, since the further ahead the rows lie, the less they show of what recent rows are worth."""
_TIMED_PAIRS = 100_000
_SPANS_PER_HALF_LIFE = (2, 6, 20)
_ROUND_AGES = ("1min", "10min", "1h", "6h", *(f"{n}d" for n in (1, 3, 7, 14, 30, 60, 90, 180)))
_ROUND_AGES += tuple(f"{365 * years}d" for years in (1, 2, 5, 10))


@dataclass(frozen=True)
class Validation:
    seed: int
    since: int | None = None
    """In microseconds. Without it, rows are held out at random."""
    half_lives: tuple[str, ...] = ()
    """The half-lives worth trying, given the time that the train rows span."""
    last_step: bool = False
    """Whether to hold out only each user's last step, and then only from `since` if that is set."""
    users: float = 1.0
    """The share of users who lose rows, unless all rows from one time are held out."""
    repeats: bool = False
    """Whether a validation row may repeat a pair of train, unless that is flagged as seen."""

    def sides(self, shard: Shard, rows: ShardRows) -> Array:
        if self.last_step:
            times, users = rows.values["time"], np.unique(rows.user_codes, return_inverse=True)[1]
            first, last = np.full((2, len(times)), [[times.max(initial=0)], [times.min(initial=0)]])
            np.minimum.at(first, users, times)
            np.maximum.at(last, users, times)
            is_held = (times == last.take(users)) & (times > first.take(users))
            is_held &= self.since is None or times >= self.since
        elif self.since is None:
            draws = hashes_of_rows(shard, rows, self.seed)
            is_held = holdout.at_random(draws, _RANDOM_SHARE) == holdout.TEST
        else:
            return np.where(rows.values["time"] >= self.since, holdout.TEST, holdout.TRAIN)
        if self.users < 1:
            users, places = np.unique(rows.user_codes, return_inverse=True)
            is_held &= self.is_drawn(rows.keys_of(users), self.users).take(places)
        return np.where(is_held, holdout.TEST, holdout.TRAIN)

    def is_drawn(self, users: Keys, share: float) -> Mask:
        hashed = hashes(users)
        draws = holdout.pair_hashes(hashed, np.zeros_like(hashed), self.seed)
        is_drawn: Mask = holdout.at_random(draws, share) == holdout.TEST
        return is_drawn

    def train_pairs(self, shard: Shard, rows: ShardRows) -> ShardRows:
        """A `RowChoice`. Weights and times go too: only `recommend` uses them."""
        return replace(rows, values={}).where(self.sides(shard, rows) == holdout.TRAIN)

    def as_split(self) -> Keywords:
        """The keywords with which `reco split` holds the same rows out."""
        if self.last_step and self.since is None:
            return {"test_steps": 1}
        if self.since is None:
            return {"test_fraction": _RANDOM_SHARE, "seed": self.seed}
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=self.since)
        return {"test_since": moment.isoformat()}


def plan_validation(shuffle: Shuffle, seed: int, by_time: bool) -> Validation:
    """At random, or `by_time`. The cut comes from a sample that no sharding changes."""
    # The input is often the train file of a split, where that split's seed finds nothing more.
    seed += SEEDS
    if not by_time:
        return Validation(seed)
    share = _TIMED_PAIRS / shuffle.scanned.rows
    while True:  # Where a few pairs repeat very often, a small share may miss them all.
        found = shuffle.map("times", partial(_sample_times, seed, share))
        times = np.concatenate([ArrayFile(each.uri).read("times") for each in found])
        shuffle.run.discard("times")
        if share >= 1 or len(times) >= _TIMED_PAIRS // 100:
            break
        share *= 50
    times.sort()
    since = int(times[int(len(times) * (1 - _LATEST_SHARE))]) // MICROSECONDS * MICROSECONDS
    early = int(times[len(times) // 100])  # Not the earliest, which may be a stray 1970.
    return Validation(seed, since, _half_lives((since - early) / MICROSECONDS))


def _sample_times(seed: int, share: float, shard: Shard, uri: str) -> files.Stored:
    """Write the time of the first row of each pair in the sample."""
    rows = read_shard(shard)
    sides = holdout.at_random(hashes_of_rows(shard, rows, seed), share)
    rows = rows.where(sides == holdout.TEST)
    order = np.lexsort((rows.values["time"], rows.pairs))
    times = rows.values["time"].take(order[run_starts(rows.pairs.take(order))])
    return write_arrays(uri, {"times": times})


def _half_lives(span_seconds: float) -> tuple[str, ...]:
    """The round ages that are nearest to some parts of the span."""
    seconds = np.log([parse_duration(age) or 0 for age in _ROUND_AGES])
    wanted = np.log(max(span_seconds, 1) / np.array(_SPANS_PER_HALF_LIFE))
    return tuple(dict.fromkeys(_ROUND_AGES[np.abs(seconds - each).argmin()] for each in wanted))
