"""`--fill` follows the lists' rules and the half-life, and the present is never in the future."""

import time
from pathlib import Path

import pyarrow as pa
import pytest

import reco
from tests import oracle

DAY, NOW = 86400, int(time.time())
# User 9 has only Z, which is in no pair, so their whole list is fill.
SHOP = oracle.table_of(oracle.rows_of(A={1, 2, 3, 4}, B={1, 2, 3}, C={1, 2}, Z={9}))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("not-a.txt").write_text("A\n")
    Path("not-b.txt").write_text("B\n")
    Path("items.csv").write_text("id,live,new\nA,no,yes\nB,yes,no\nC,yes,yes\nZ,yes,yes\n")


def list_of(user, result):
    return "".join(result.show(user)["cause_id"].to_pylist())


def dated(*rows):
    """From (user, item, days ago)."""
    users, items, ages = zip(*rows, strict=True)
    return pa.table({"user_id": users, "cause_id": items, "time": [NOW - DAY * n for n in ages]})


@pytest.mark.parametrize(
    ("of_the_lists", "own", "expected"),
    [
        ({}, {}, "ABC"),
        ({"exclude": "not-a.txt"}, {}, "BC"),
        ({"items": "items.csv", "only": "live"}, {}, "BC"),
        ({"items": "items.csv", "only": "live", "exclude": "not-b.txt"}, {}, "C"),
        ({"exclude": "not-a.txt"}, {"exclude": "not-b.txt"}, "AC"),
        ({"items": "items.csv", "only": "live"}, {"items": "items.csv", "only": "new"}, "AC"),
        ({"items": "items.csv", "only": "live"}, {"exclude": "not-b.txt"}, "C"),
    ],
)
def test_fill_follows_the_rules_of_the_lists_unless_it_has_its_own(of_the_lists, own, expected):
    lists = reco.similar(SHOP, **of_the_lists)
    assert list_of(9, reco.recommend(SHOP, lists=lists, fill=True, **own)) == expected


def test_a_rule_file_of_the_lists_counts_as_input_of_the_fill():
    options = {"lists": reco.similar(SHOP, exclude="not-a.txt"), "fill": True}
    reco.recommend(SHOP, "out", **options)
    Path("not-a.txt").write_text("A\nC\n")
    with pytest.raises(reco.InputError, match="--overwrite"):
        reco.recommend(SHOP, "out", **options)
    Path("not-a.txt").unlink()
    with pytest.raises(reco.InputError, match=r"not-a\.txt is not there\. Give --exclude"):
        reco.recommend(SHOP, **options)
    assert list_of(9, reco.recommend(SHOP, exclude="not-b.txt", **options)) == "AC"


@pytest.mark.parametrize("stray", [[], [(8, "Y", -27000)]], ids=["", "a row from the future"])
def test_fill_follows_the_half_life(stray):
    old, new = [(user, "A", 365) for user in (1, 2, 3)], [(user, "B", 0) for user in (4, 5)]
    log = dated(*old, *new, (9, "Z", 0), (7, "Z", 0), (7, "Y", 0), *stray)
    options = {"lists": reco.similar(log), "fill": True, "time_column": "time"}
    assert list_of(9, reco.recommend(log, **options)) == "YAB"
    assert list_of(9, reco.recommend(log, half_life="7d", **options)) == "YBA"


def test_a_row_from_the_future_is_as_new_as_the_newest_real_one():
    lists = reco.import_lists(pa.table({"a": ["A", "B"], "b": ["X", "Y"], "score": [1.0, 1.0]}))
    log = dated((1, "A", 70), (1, "B", 10), (2, "A", -27000))
    result = reco.recommend(log, lists=lists, time_column="time", half_life="30d")
    assert [row[:4] for row in oracle.listed(result)] == [
        (1, "Y", 1, 1.0),
        (1, "X", 2, 0.25),
        (2, "X", 1, 1.0),
    ]


def test_a_rule_that_was_given_in_python_must_be_given_to_the_fill_again():
    options = {"lists": reco.similar(SHOP, exclude=["A"]), "fill": True}
    with pytest.raises(reco.InputError, match="Give --exclude"):
        reco.recommend(SHOP, **options)
    assert list_of(9, reco.recommend(SHOP, exclude=["A"], **options)) == "BC"
