"""The two stages of an evaluation, each with one task for each shard of users.

`collect` keeps what concerns the test users. Once the baselines are made from the train rows,
`measure` gives each test user's figures for the lists and for each baseline.
"""

from dataclasses import dataclass, replace

import numpy as np

from reco.evaluation.metrics import accuracy, try_model
from reco.evaluation.streams import MODELS_ROW, ONLY_SEEN, TEST_ROW, TRAIN_ROW, is_train_row
from reco.kernels.by_row import united
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, places_in, run_starts, sorted_distinct
from reco.matrix.shuffle import Shard, ShardRows, read_shard
from reco.matrix.tables import Columns
from reco.models.protocol import Histories, Model
from reco.storage import files, keys
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array, Mask


@dataclass(frozen=True)
class Judging:
    """What a result's lists may hold, which binds the baselines too, and what of them counts."""

    at: int
    top: int
    """The length of a baseline's lists: `at`, unless the result's are shorter."""
    repeats: str | None
    """`--repeats`."""
    lists_its_own_kind: bool
    """Whether users and items are one kind of id. No list then holds its own user."""
    predicts_input_rows: bool
    """Whether a list's user is a train row's user. Otherwise it is a train row's item."""
    excludes_seen: bool
    """Whether a list passes over what its user has in the train rows."""


@dataclass(frozen=True)
class Collected:
    file: files.Stored
    rows: int
    """Distinct test rows, repeats included."""
    repeats: int
    """Those `leaked`, and those seen or, where nothing counts as seen, in the train rows."""
    leaked: int
    """Those that only the input of the result's lists or model has."""


def collect(judging: Judging, shard: Shard, uri: str) -> Collected:
    """Write the test users' keys, and three matrices with one row for each of them."""
    rows = read_shard(shard)
    tags, bits = rows.values["tag"], rows.packing.item_bits
    is_seen = np.isin(tags, [TRAIN_ROW, ONLY_SEEN]) & judging.excludes_seen
    test_pairs, train_pairs, seen_pairs, models_pairs = (
        sorted_distinct(rows.pairs[chosen])
        for chosen in (tags == TEST_ROW, is_train_row(tags), is_seen, tags == MODELS_ROW)
    )
    is_repeat = places_in(seen_pairs if judging.excludes_seen else train_pairs, test_pairs) >= 0
    is_repeat &= judging.predicts_input_rows
    is_leaked = (places_in(models_pairs, test_pairs) >= 0) & (
        places_in(train_pairs, test_pairs) < 0
    )
    leaked = int(np.count_nonzero(is_leaked & ~is_repeat))
    is_repeat |= is_leaked
    if judging.repeats == "skip":
        test_pairs = test_pairs[~is_repeat]
    listed_pairs, ranks = rows.pairs[tags > 0], tags[tags > 0]
    listed_pairs = listed_pairs.take(np.lexsort((ranks, listed_pairs >> bits)))
    users = (test_pairs >> bits)[run_starts(test_pairs >> bits)]

    arrays: Columns = {"users": rows.keys_of(users), "own cause": np.full(len(users), -1)}
    arrays["has train rows"] = places_in(train_pairs >> bits, users) >= 0
    for name, pairs in {"test": test_pairs, "seen": seen_pairs, "lists": listed_pairs}.items():
        user_rows = places_in(users, pairs >> bits)
        lengths = np.bincount(user_rows[user_rows >= 0], minlength=len(users))
        arrays[f"{name} offsets"] = offsets_of(lengths)
        arrays[f"{name} columns"] = rows.packing.items(pairs[user_rows >= 0]).astype(np.uint32)
    if judging.lists_its_own_kind:
        arrays["own cause"] = keys.positions(shard.catalogue.load(), arrays["users"])
    return Collected(write_arrays(uri, arrays), len(is_repeat), int(is_repeat.sum()), leaked)


def train_rows_only(shard: Shard, rows: ShardRows) -> ShardRows:
    """A `RowChoice`: the rows that make an item popular, with their times if they have any."""
    times = {role: array for role, array in rows.values.items() if role == "time"}
    return replace(rows, values=times).where(is_train_row(rows.values["tag"]))


@dataclass(frozen=True)
class Measured:
    file: files.Stored
    counts: dict[str, dict[str, int]]
    """By group."""


def measure(
    judging: Judging,
    has_users: Mask,
    baselines: dict[str, Model],
    collected: Collected,
    uri: str,
) -> Measured:
    """Write arrays named `GROUP METHOD FIGURE`, where the groups are `known` and `new` users.

    A figure is one of `Accuracy`'s, or `offered`: the distinct items in the group's lists. The
    method `test` has only that: the items of the test rows.
    """
    file = ArrayFile(collected.file.uri)
    test, seen, lists = (
        Csr(file.read(f"{name} offsets"), file.read(f"{name} columns"))
        for name in ("test", "seen", "lists")
    )
    own_item = file.read("own cause")
    if judging.predicts_input_rows:
        is_known = file.read("has train rows")
    else:
        is_known = (own_item >= 0) & has_users.take(own_item)
    passed_over, at = _with_one_more(seen, own_item), judging.at
    everyone = Histories(seen, passed_over, file.read_keys("users"))

    arrays: dict[str, Array] = {}
    counts = {}
    for group, users in {
        "known": np.flatnonzero(is_known),
        "new": np.flatnonzero(~is_known),
    }.items():
        own_test, own_lists, histories = test.take(users), lists.take(users), everyone.take(users)
        arrays[f"{group} test offered"] = sorted_distinct(own_test.columns.copy())
        listed = sorted_distinct(own_lists.columns.copy())
        methods = {"result": (accuracy(own_lists, own_test, at), listed)}
        for name, model in baselines.items():
            methods[name] = try_model(
                model, histories, own_test, min(judging.top, len(has_users)), at
            )
        for method, (per_user, offered) in methods.items():
            figures = per_user._asdict() | {"offered": offered}
            arrays |= {f"{group} {method} {name}": array for name, array in figures.items()}
        counts[group] = {
            "test_users": len(users),
            "test_users_with_list": int(np.count_nonzero(own_lists.lengths)),
            "test_rows": len(own_test.columns),
        }
    return Measured(write_arrays(uri, arrays), counts)


def _with_one_more(matrix: Csr, columns: Array) -> Csr:
    """Each row with its entry of `columns` too, unless that is −1."""
    added = columns >= 0
    return united(matrix, Csr(offsets_of(added), columns[added]))
