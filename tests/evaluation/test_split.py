import random
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import reco
from reco.limits import Limits, use_limits

SMALL_SHARDS = Limits(piece_rows=7, batch_rows=4, least_rows=5, workers=3)
PAIRS = [(user, cause) for user in range(100) for cause in range(50)]


def frame(pairs):
    return pa.table(list(map(list, zip(*pairs, strict=True))), names=["user_id", "cause_id"])


def sides(paths):
    return [sorted(tuple(row.values()) for row in pq.read_table(p).to_pylist()) for p in paths]


@pytest.mark.parametrize("spell", [int, "id-{}".format])
def test_a_seeded_split_is_fair_and_ignores_row_order(tmp_path, spell):
    pairs = [(spell(user), spell(cause)) for user, cause in PAIRS]
    rows = pairs + pairs[::3]
    train, test = sides(reco.split(frame(rows), tmp_path / "a", test_fraction=0.3))
    assert sorted(train + test) == sorted(rows)
    assert not set(train) & set(test)
    assert len(set(test)) == pytest.approx(1500, abs=100)
    for position, size in [(0, 50), (1, 100)]:
        held_out = Counter(pair[position] for pair in set(test))
        assert len(held_out) == 5000 / size
        assert max(held_out.values()) < 0.6 * size

    random.Random(0).shuffle(rows)
    assert sides(reco.split(frame(rows), tmp_path / "b", test_fraction=0.3)) == [train, test]
    _, other = sides(reco.split(frame(rows), tmp_path / "c", test_fraction=0.3, seed=1))
    assert len(set(test) & set(other)) == pytest.approx(450, abs=80)


def test_a_pair_stays_on_one_side_when_files_type_it_differently(tmp_path, cli):
    pq.write_table(frame(PAIRS), tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text("".join(f"{u},{c}\n" for u, c in [*PAIRS, (1, "x"), (1, "")]))
    done = cli("split", tmp_path / "a.parquet", tmp_path / "b.csv", "-o", tmp_path / "out")
    train, test = sides(tmp_path / "out" / f"{side}.parquet" for side in ("train", "test"))
    assert len(train + test) == 10_001
    assert not set(train) & set(test)
    assert "Skipped 1 row" in done.stderr


@pytest.fixture
def log():
    rows = [("ann", 1, 5), ("ann", 1, 1), ("ann", 2, 3), ("ann", 2, 4), ("bob", 1, 2), ("cy", 1, 9)]
    who, page, day = zip(*rows, strict=True)
    return pa.table({"who": who, "page": page, "n": day, "at": [f"2024-03-0{d}" for d in day]})


COLUMNS = {"user_column": "who", "item_column": "page", "time_column": "at"}


def test_by_time_a_membership_goes_by_its_first_row(tmp_path, log, capsys):
    paths = reco.split(log, tmp_path, test_since="2024-03-03", weight_column="n", **COLUMNS)

    def row(who, page, day):
        return who, page, day, datetime(2024, 3, day, tzinfo=UTC)

    assert sides(paths) == [
        [row("ann", 1, 1), row("bob", 1, 2)],
        [row("ann", 2, 3), row("ann", 2, 4), row("cy", 1, 9)],
    ]
    assert pq.read_schema(paths[0]).names == ["who", "page", "n", "at"]
    assert "Left out 1 row" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_since": "2025-01-01"}, "nothing in test. The rows run from 2024-03-01 00:00 to"),
        ({"test_since": "2020-01-01"}, "nothing in train"),
        ({"test_since": "soon"}, "'soon' is not a time"),
        ({"test_since": "2024-03-03", "time_column": None}, "needs --time-column"),
        ({"test_since": "2024-03-03", "seed": 4}, "--seed has no effect"),
        ({"test_last": 1, "time_column": None}, "--test-last needs --time-column"),
        ({"test_last": 1, "test_since": "2024-03-03"}, "--test-last has no effect"),
        ({"test_last": 1, "test_fraction": 0.5}, "--test-fraction has no effect"),
        ({"test_last": 1, "user_column": "n"}, "no user has a second"),
        ({"test_steps": 1, "user_column": "n"}, "no user has a second"),
        ({"test_steps": 1, "test_last": 1}, "--test-last has no effect"),
        ({"test_since": "2024-03-04", "where": "n<9"}, "2 later rows only repeat.*--seen none"),
        ({"test_since": 10, "time_column": None, "order_column": "n"}, "run from 1 to 9"),
        ({"test_since": "2024-03-04", "time_column": None, "order_column": "n"}, "whole number"),
        ({"test_last": 1, "time_column": None, "order_column": "at"}, "'at'.*whole number"),
        ({"test_last": 1, "seen": "kind=buy"}, "no column 'kind'"),
        ({"seen": "none"}, "--seen needs --test-since"),
        ({"test_fraction": 20}, "not between 0 and 1"),
        ({"test_fraction": 1e-9}, "none of the 6 rows in test"),
        ({"weight_column": "page"}, "same column"),
    ],
)
def test_a_senseless_split_is_refused_and_leaves_nothing(tmp_path, log, options, message):
    with pytest.raises(reco.InputError, match=message):
        reco.split(log, tmp_path, **COLUMNS | options)
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_unasked_and_never_the_input(tmp_path):
    paths = reco.split(frame(PAIRS), tmp_path)
    before = sides(paths)
    with pytest.raises(reco.InputError, match="add --overwrite"):
        reco.split(frame(PAIRS), tmp_path, seed=1)
    with pytest.raises(reco.InputError, match="would be replaced"):
        reco.split(paths[0], tmp_path, overwrite=True)
    assert sides(paths) == before
    assert sides(reco.split(frame(PAIRS), tmp_path, seed=1, overwrite=True)) != before


def day(number):
    return datetime(2024, 3, number, tzinfo=UTC)


def plain_split(rows, rule, amount, seen_kinds):
    """Rows are (user, item, number, kind). Under `test_last` no two have the same number."""

    def is_seen_before(row, number):
        return any(r[:2] == row[:2] and r[2] < number and r[3] in seen_kinds for r in rows)

    def cut(user):
        own = [row for row in rows if row[0] == user]
        if rule == "test_last":
            own = [row for row in own if not is_seen_before(row, row[2])]
        latest = sorted({row[2] for row in own})[1:][-amount:]
        return amount if rule == "test_since" else min(latest, default=99)

    late = [row for row in rows if row[2] >= cut(row[0])]
    train = [row for row in rows if row not in late]
    return train, [row for row in late if not is_seen_before(row, cut(row[0]))]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["test_last", "test_steps", "test_since"])
@settings(max_examples=20)
@given(
    picks=st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 3), st.sampled_from("vb")),
        min_size=12,
        max_size=28,
    ),
    amount=st.integers(1, 3),
    seen=st.sampled_from([("all", "vb"), ("none", ""), ("e=b", "b")]),
    spell=st.sampled_from([int, "a long shared beginning {}".format]),
    order=st.randoms(),
)
def test_by_order_matches_the_definition_and_keeps_the_rows_order(
    tmp_path_factory, rule, picks, amount, seen, spell, order
):
    basket = 1 if rule == "test_last" else 4
    rows = [(spell(u), spell(c), n // basket, e) for n, (u, c, e) in enumerate(picks)]
    order.shuffle(rows)
    train, test = plain_split(rows, rule, amount, seen[1])
    assume(train and test)

    log = pa.table(list(map(list, zip(*rows, strict=True))), ["user_id", "cause_id", "n", "e"])
    options = {"order_column": "n", "event_column": "e", "seen": seen[0], rule: amount}
    with use_limits(SMALL_SHARDS):
        paths = reco.split(log, tmp_path_factory.mktemp("split"), **options)
    written = [[tuple(row.values()) for row in pq.read_table(p).to_pylist()] for p in paths]
    assert written == [train, test]


def test_the_column_that_says_what_is_seen_is_kept_for_recommend(tmp_path):
    rows = [(1, 10, 1, 2.5), (1, 20, 2, 4.5), (2, 10, 1, 5.0), (2, 20, 1, 5.0)]
    rows += [(1, 10, 3, 5.0), (1, 20, 3, 5.0)]
    log = pa.table(list(map(list, zip(*rows, strict=True))), ["user_id", "cause_id", "n", "stars"])
    train, test = reco.split(log, tmp_path, order_column="n", test_steps=1, seen="stars>=4")
    assert sides([test]) == [[(1, 10, 3, "5")]]
    picks = reco.recommend(train, lists=reco.similar(train), seen="stars>=4")
    assert picks.evaluate(test)["recall"] == 1


def test_the_latest_of_one_basket_is_chosen_by_the_seed_and_not_by_id(tmp_path):
    def held_out(pairs, name, seed):
        log = frame(pairs).append_column("t", [[day(1)] * len(pairs)])
        return sides(reco.split(log, tmp_path / name, time_column="t", test_last=2, seed=seed))[1]

    test = held_out(PAIRS, "a", 0)
    assert Counter(row[0] for row in test) == dict.fromkeys(range(100), 2)
    assert len({row[1] for row in test}) > 40
    assert held_out(PAIRS[::-1], "b", 0) == test != held_out(PAIRS, "c", 1)


def test_rows_are_chosen_and_baskets_read_before_the_split(tmp_path, log):
    paths = reco.split(log, tmp_path / "a", where="n<9", test_last=1, **COLUMNS)
    assert [{row[:2] for row in side} for side in sides(paths)] == [
        {("ann", 1), ("bob", 1)},
        {("ann", 2)},
    ]
    (tmp_path / "baskets.csv").write_text("milk,bread,eggs\nmilk,eggs\n" * 10)
    paths = reco.split(tmp_path / "baskets.csv", tmp_path / "b", layout="baskets")
    assert sum(map(len, sides(paths))) == 50
    assert pq.read_schema(paths[0]).names == ["user_id", "cause_id"]
