"""The users whom `tune` scores: a seeded sample of those with both train and validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.errors import InputError
from reco.evaluation import holdout
from reco.evaluation.hashing import hashes
from reco.jobs.tune.validation import MICROSECONDS, Validation, rows_where
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, places_in, sorted_distinct
from reco.matrix.shards import Shard, ShardRows, read_shard
from reco.matrix.shuffle import Shuffle
from reco.matrix.totals import add_up_shards
from reco.matrix.user_matrix import Weighing, user_matrix_of
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array
from reco.units import counted, parse_duration

FEWEST_USERS = 30
"""With fewer, a mean has no trustworthy interval."""
# Users with many memberships cost more and tell more, so fewer of them are scored.
SAMPLE_USERS = (2_000, 10_000)
_SAMPLE_MEMBERSHIPS = 400_000


@dataclass(frozen=True)
class Sample:
    """Each matrix has one row for each user, in id order."""

    train: Csr
    test: Csr
    weights: dict[str | None, Array]
    """Of the train memberships, by half-life. Missing where all are 1."""
    sizes: Array
    """Each cause's members in all the train rows, before any filter."""
    eligible: int
    """How many users it was drawn from."""


@dataclass(frozen=True)
class SampleTask:
    shard: Shard
    uri: str
    validation: Validation
    share: float = 1.0
    newest: int = 0
    """The time of the latest train row, from which ages count."""

    @property
    def label(self) -> str:
        return self.shard.label


def draw_sample(shuffle: Shuffle, validation: Validation) -> Sample:
    """Two stages: one counts the eligible users, and the next takes a share of them by hash."""
    surveyed = shuffle.stage("hold-out", survey_shard, partial(SampleTask, validation=validation))
    eligible, memberships = (sum(c.facts[n] for c in surveyed) for n in ("users", "memberships"))
    if eligible < FEWEST_USERS:
        raise InputError(_too_few(eligible, validation))
    shards, causes = [c.written[0] for c in surveyed], len(shuffle.scanned.catalogue)
    sizes = add_up_shards(shuffle.run, "train-sizes", shards, ["sizes"], causes)["sizes"]
    shuffle.run.discard("hold-out")

    wanted = float(np.clip(_SAMPLE_MEMBERSHIPS * eligible / memberships, *SAMPLE_USERS))
    newest = max((time for c in surveyed for time in c.facts["newest"]), default=0)
    task = partial(SampleTask, validation=validation, share=wanted / eligible, newest=newest)
    drawn = [ArrayFile(c.written[0].uri) for c in shuffle.stage("sample", sample_shard, task)]
    weights = {
        half_life: _joined(drawn, _weights_name(half_life))
        for half_life in (None, *validation.half_lives)
        if _weights_name(half_life) in drawn[0]
    }
    train, test = (
        Csr(offsets_of(_joined(drawn, f"{side} lengths")), _joined(drawn, f"{side} causes"))
        for side in ("train", "test")
    )
    return Sample(train, test, weights, sizes, eligible)


def survey_shard(task: SampleTask) -> Checkpoint:
    train, _, eligible = _divided(task)
    pairs = sorted_distinct(train.pairs)
    sizes = np.bincount(train.packing.causes(pairs), minlength=task.shard.causes)
    times = train.values.get("time", ())
    facts = {
        "users": len(eligible),
        "memberships": int((places_in(eligible, pairs >> train.packing.cause_bits) >= 0).sum()),
        "newest": [int(np.max(times))] if len(times) else [],
    }
    return Checkpoint([write_arrays(task.uri, {"sizes": narrowed(sizes)})], facts)


def sample_shard(task: SampleTask) -> Checkpoint:
    train, test, eligible = _divided(task)
    users = hashes(train.keys_of(eligible))
    draws = holdout.pair_hashes(users, np.zeros_like(users), task.validation.seed)
    chosen = eligible[holdout.at_random(draws, task.share) == holdout.TEST]
    train, test = (rows_where(r, places_in(chosen, _user_codes(r)) >= 0) for r in (train, test))

    arrays = {}
    for side, rows in (("train", train), ("test", test)):
        matrix, _ = user_matrix_of(replace(rows, pairs=rows.pairs.copy(), values={}), Weighing())
        arrays[f"{side} lengths"] = matrix.memberships.lengths
        arrays[f"{side} causes"] = matrix.memberships.columns
    for half_life in (None, *task.validation.half_lives):
        seconds = parse_duration(half_life or "")
        weighing = Weighing(half_life=seconds and seconds * MICROSECONDS, age_from=task.newest)
        if half_life or "weight" in train.values:
            matrix, _ = user_matrix_of(replace(train, pairs=train.pairs.copy()), weighing)
            arrays[_weights_name(half_life)] = matrix.attributes["weight"]
    return Checkpoint([write_arrays(task.uri, arrays)], {})


def _divided(task: SampleTask) -> tuple[ShardRows, ShardRows, Array]:
    """A shard's train rows, its validation rows, and the ascending codes of users with both."""
    rows = read_shard(task.shard)
    sides = task.validation.sides(task.shard, rows)
    train, test = (rows_where(rows, sides == side) for side in (holdout.TRAIN, holdout.TEST))
    known, tested = (sorted_distinct(_user_codes(each)) for each in (train, test))
    return train, test, tested[places_in(known, tested) >= 0]


def _user_codes(rows: ShardRows) -> Array:
    codes: Array = rows.pairs >> rows.packing.cause_bits
    return codes


def _weights_name(half_life: str | None) -> str:
    return f"weights {half_life}"


def _joined(shards: Sequence[ArrayFile], name: str) -> Array:
    return np.concatenate([shard.read(name) for shard in shards])


def _too_few(eligible: int, validation: Validation) -> str:
    which = "both train and validation rows"
    remedy = "Give more rows, or check --user-column."
    if cut := validation.as_split().get("test_since"):
        which = f"memberships both before and from {cut}"
        remedy = "Give more rows, or leave out --time-column to hold rows out at random."
    return (
        f"The input is too small to tune on: it has {counted(eligible, 'user')} with {which}, "
        f"and at least {FEWEST_USERS} are needed. {remedy}"
    )
