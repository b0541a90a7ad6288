"""The two stages of an evaluation, each with one task for each shard of users.

`collect` keeps what concerns the test users, and counts each cause's members. The driver adds the
counts up, and `measure` then gives each test user's figures for the lists and for the baseline.
"""

from dataclasses import dataclass

import numpy as np

from reco.evaluation.metrics import accuracy, has_entries, try_model
from reco.evaluation.streams import ONLY_SEEN, TEST_ROW, TRAIN_ROW, TRAIN_ROW_NOT_SEEN
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, places_in, run_starts, sorted_distinct
from reco.matrix.shuffle import Shard, read_shard
from reco.models.popular import united
from reco.models.protocol import Histories, Model
from reco.storage import files, keys
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array, Mask


@dataclass(frozen=True)
class Rules:
    """What a result's lists may hold. The baseline follows the same rules."""

    lists_its_own_kind: bool
    """Whether users and causes are one kind of id. No list then holds its own user."""
    predicts_input_rows: bool
    """Whether a list's user is a train row's user. Otherwise it is a train row's cause."""
    excludes_seen: bool
    """Whether a list passes over what its user has in the train rows."""


def collect(rules: Rules, shard: Shard, uri: str) -> files.Stored:
    """Write three matrices with one row for each test user, and the members of each cause."""
    rows = read_shard(shard)
    tags, bits = rows.values["tag"], rows.packing.cause_bits

    def tagged(*wanted: int) -> Array:
        return sorted_distinct(rows.pairs[np.isin(tags, wanted)])

    test_pairs, train_pairs = tagged(TEST_ROW), tagged(TRAIN_ROW, TRAIN_ROW_NOT_SEEN)
    seen_pairs = tagged(TRAIN_ROW, ONLY_SEEN) if rules.excludes_seen else train_pairs[:0]
    listed_pairs, ranks = rows.pairs[tags > 0], tags[tags > 0]
    listed_pairs = listed_pairs.take(np.lexsort((ranks, listed_pairs >> bits)))
    users = (test_pairs >> bits)[run_starts(test_pairs >> bits)]

    arrays: dict[str, Array] = {"has train rows": places_in(train_pairs >> bits, users) >= 0}
    for name, pairs in {"test": test_pairs, "seen": seen_pairs, "lists": listed_pairs}.items():
        user_rows = places_in(users, pairs >> bits)
        lengths = np.bincount(user_rows[user_rows >= 0], minlength=len(users))
        arrays[f"{name} offsets"] = offsets_of(lengths)
        arrays[f"{name} columns"] = rows.packing.causes(pairs[user_rows >= 0]).astype(np.uint32)
    arrays["own cause"] = np.full(len(users), -1)
    if rules.lists_its_own_kind:
        arrays["own cause"] = keys.positions(shard.catalogue.load(), rows.keys_of(users))
    arrays["causes"], arrays["members"] = np.unique(
        rows.packing.causes(train_pairs), return_counts=True
    )
    return write_arrays(uri, arrays)


@dataclass(frozen=True)
class Measured:
    file: files.Stored
    counts: dict[str, dict[str, int]]
    """By group."""
    leaked: int
    """Test rows that their user has seen."""


def measure(
    rules: Rules,
    at: int,
    has_users: Mask,
    baselines: dict[str, Model],
    collected: files.Stored,
    uri: str,
) -> Measured:
    """Write arrays named `GROUP METHOD FIGURE`, where the groups are `known` and `new` users.

    A figure is one of `Accuracy`'s, or `offered`: the distinct causes in the group's lists.
    """
    file = ArrayFile(collected.uri)
    test, seen, lists = (
        Csr(file.read(f"{name} offsets"), file.read(f"{name} columns"))
        for name in ("test", "seen", "lists")
    )
    own_cause = file.read("own cause")
    if rules.predicts_input_rows:
        is_known = file.read("has train rows")
    else:
        is_known = (own_cause >= 0) & has_users.take(own_cause)
    passed_over = _with_one_more(seen, own_cause)

    arrays: dict[str, Array] = {}
    counts = {}
    for group, users in {
        "known": np.flatnonzero(is_known),
        "new": np.flatnonzero(~is_known),
    }.items():
        own_test, own_lists, own_seen = (each.take(users) for each in (test, lists, passed_over))
        methods = {
            "result": (
                accuracy(own_lists, own_test, at),
                sorted_distinct(own_lists.columns.copy()),
            ),
        }
        for name, model in baselines.items():
            methods[name] = try_model(
                model, Histories(own_seen, own_seen), own_test, min(at, len(has_users)), at
            )
        for method, (per_user, offered) in methods.items():
            figures = per_user._asdict() | {"offered": offered}
            arrays |= {f"{group} {method} {name}": array for name, array in figures.items()}
        counts[group] = {
            "test_users": len(users),
            "test_users_with_list": int(np.count_nonzero(own_lists.lengths)),
            "test_rows": len(own_test.columns),
        }
    leaked = int(np.count_nonzero(has_entries(seen, test.row_of_each(), test.columns)))
    return Measured(write_arrays(uri, arrays), counts, leaked)


def _with_one_more(matrix: Csr, columns: Array) -> Csr:
    """Each row with its entry of `columns` too, unless that is −1."""
    added = columns >= 0
    return united(matrix, Csr(offsets_of(added), columns[added]))
