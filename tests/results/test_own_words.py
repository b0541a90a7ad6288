"""What is printed uses the input's column names, and a name can stand for an id."""

from pathlib import Path

import pyarrow as pa
import pytest

import reco
from reco.units import noun_of, plural

ORDERS = pa.table({"CustomerID": [1, 1, 1, 2, 2, 3], "sku": [10, 20, 30, 10, 20, 10]})
COLUMNS = {"user_column": "CustomerID", "item_column": "sku"}
NAMES = pa.table({"sku": [10, 20, 30, 40], "name": ["Red mug", "Tea", "Tea", "10"]})


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    return reco.similar(ORDERS, tmp_path_factory.mktemp("lists") / "out", **COLUMNS).path


@pytest.mark.parametrize(
    ("column", "nouns"),
    [
        ("cause_id", "causes"),
        ("sku", "skus"),
        ("movieId", "movies"),
        ("Product ID", "Products"),
        ("sub_category", "sub categories"),
        ("address_id", "addresses"),
        ("tags", "tags"),
        ("grid", "grids"),
        ("2", "things"),
        (None, "things"),
    ],
)
def test_a_column_gives_a_noun(column, nouns):
    assert plural(noun_of(column, "thing")) == nouns


def test_reports_and_explanations_use_the_column_names(lists, tmp_path):
    page = Path(reco.open(lists).report(tmp_path / "lists.html")).read_text()
    assert "<h1>Similar skus by common</h1>" in page
    assert "of 3 skus have a list" in page

    picks = reco.recommend(ORDERS, tmp_path / "picks", lists=lists, **COLUMNS)
    assert "Recommended skus for each Customer" in repr(picks)
    assert "the Customer already has it" in picks.explain(1, 10, source=ORDERS).verdict


@pytest.mark.parametrize("given", ["Red mug", " red MUG", "10", 10])
def test_a_name_stands_for_its_id_and_an_id_wins(lists, given):
    result = reco.open(lists, NAMES)
    assert result.show(given) == result.show(10)
    assert result.explain(20, given, source=ORDERS).common == 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Tea", r"2 ids have the name 'Tea': Tea \(20\), Tea \(30\)\. Give one of the ids"),
        ("mug", r"'mug' is not in --names.*Names like it: Red mug \(10\)"),
    ],
)
def test_a_name_that_is_not_one_ids(lists, given, message):
    with pytest.raises(reco.InputError, match=message):
        reco.open(lists, NAMES).show(given)


def test_a_text_id_without_a_name_wins_over_a_name(tmp_path):
    rows = pa.table({"user_id": ["tea", "tea", "u", "u"], "cause_id": ["tea", "x", "x", "y"]})
    names = pa.table({"id": ["x", "y"], "name": ["tea", "Yarn"]})
    lists = reco.open(reco.similar(rows, tmp_path / "lists").path, names)
    assert lists.show("tea")["cause_id"].to_pylist() == ["tea"]
    picks = reco.open(reco.recommend(rows, tmp_path / "picks", lists=lists).path, names)
    assert picks.explain("tea", "Yarn").verdict.startswith("Yarn (y) is number 1")
    assert picks.explain("u", "tea").verdict.startswith("tea is number 1")
