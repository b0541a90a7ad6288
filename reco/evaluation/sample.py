"""The users whom `tune` and `fit` score: a sample of those with train and validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from reco.errors import InputError
from reco.evaluation import holdout
from reco.evaluation.validation import MICROSECONDS, Validation
from reco.inputs.columns import LEFT, RIGHT
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, places_in, sorted_distinct
from reco.matrix.shard_totals import add_up_shards
from reco.matrix.shuffle import Shard, ShardRows, Shuffle, read_shard
from reco.matrix.user_matrix import Weighing, user_matrix_of
from reco.storage import files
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
    """Each item's users in all the train rows, before any filter."""
    eligible: int
    """How many users it was drawn from."""
    newest: int
    """The time of the latest train row."""


class Survey(NamedTuple):
    sizes: Array
    """Each item's users in the train rows."""
    users: int
    memberships: int
    """This and `users` count only the users who have both train and validation rows."""
    newest: int


@dataclass(frozen=True)
class _Survey:
    sizes: files.Stored
    users: int
    memberships: int
    newest: int


def draw_sample(shuffle: Shuffle, validation: Validation) -> Sample:
    """Two stages: one counts the eligible users, and the next takes a share of them by hash."""
    found = survey(shuffle, validation)
    if found.users < FEWEST_USERS:
        raise InputError(_too_few(found.users, validation))
    wanted = float(np.clip(_SAMPLE_MEMBERSHIPS * found.users / found.memberships, *SAMPLE_USERS))
    drawn = [
        ArrayFile(f.uri) for f in draw(shuffle, validation, wanted / found.users, found.newest)
    ]
    weights = {
        half_life: _joined(drawn, _weights_name(half_life))
        for half_life in (None, *validation.half_lives)
        if _weights_name(half_life) in drawn[0]
    }
    train, test = (
        Csr(offsets_of(_joined(drawn, f"{side}lengths")), _joined(drawn, f"{side}causes"))
        for side in ("", "test ")
    )
    return Sample(train, test, weights, found.sizes, found.users, found.newest)


def survey(shuffle: Shuffle, validation: Validation, stage: str = "hold-out") -> Survey:
    shards, items = shuffle.map(stage, partial(_survey, validation)), len(shuffle.scanned.catalogue)
    sizes = add_up_shards(
        shuffle.run, f"{stage}-sizes", [s.sizes for s in shards], ["sizes"], items
    )
    users, memberships = sum(s.users for s in shards), sum(s.memberships for s in shards)
    return Survey(sizes["sizes"], users, memberships, max(each.newest for each in shards))


def draw(shuffle: Shuffle, validation: Validation, share: float, newest: int) -> list[files.Stored]:
    """For each shard, a `UserMatrix` of the drawn users' train rows, and their validation items."""
    return shuffle.map("sample", partial(_draw, validation, share, newest))


def _survey(validation: Validation, shard: Shard, uri: str) -> _Survey:
    train, _, eligible = _divided(validation, shard)
    pairs = sorted_distinct(train.pairs.copy())
    sizes = np.bincount(train.packing.items(pairs), minlength=shard.items)
    return _Survey(
        write_arrays(uri, {"sizes": narrowed(sizes)}),
        len(eligible),
        int((places_in(eligible, pairs >> train.packing.item_bits) >= 0).sum()),
        int(np.max(train.values.get("time", 0), initial=np.iinfo(np.int64).min)),
    )


def _draw(
    validation: Validation, share: float, newest: int, shard: Shard, uri: str
) -> files.Stored:
    """Write one shard's part of the sample. Ages count from `newest`, the latest train time."""
    train, test, eligible = _divided(validation, shard)
    chosen = eligible[validation.is_drawn(train.keys_of(eligible), share)]
    train, test = (r.where(places_in(chosen, r.user_codes) >= 0) for r in (train, test))

    tested, _ = user_matrix_of(replace(test, values={}), Weighing())
    matrix, _ = user_matrix_of(replace(train, pairs=train.pairs.copy()), Weighing(keeps_rows=True))
    arrays = matrix.as_arrays() | {"lengths": matrix.memberships.lengths}
    arrays |= {
        "test lengths": tested.memberships.lengths,
        "test causes": tested.memberships.columns,
    }
    for half_life in (None, *validation.half_lives):
        seconds = parse_duration(half_life or "")
        weighing = Weighing(half_life=seconds and seconds * MICROSECONDS, age_from=newest)
        if half_life or "weight" in train.values:
            matrix, _ = user_matrix_of(replace(train, pairs=train.pairs.copy()), weighing)
            arrays[_weights_name(half_life)] = matrix.attributes["weight"]
    return write_arrays(uri, arrays)


def _divided(validation: Validation, shard: Shard) -> tuple[ShardRows, ShardRows, Array]:
    """A shard's train rows, its validation rows, and the ascending codes of users with both."""
    rows = read_shard(shard)
    sides = validation.sides(shard, rows)
    train, test = (rows.where(sides == side) for side in (holdout.TRAIN, holdout.TEST))
    seen = train.pairs[train.values[RIGHT]] if RIGHT in rows.values else train.pairs.copy()
    is_new = places_in(sorted_distinct(seen), test.pairs) < 0
    is_new |= validation.repeats and RIGHT not in rows.values
    test, scoring = test.where(is_new & test.values.get(LEFT, True)), train.values.get(LEFT, ...)
    known, tested = sorted_distinct(train.user_codes[scoring]), sorted_distinct(test.user_codes)
    return train, test, tested[places_in(known, tested) >= 0]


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
