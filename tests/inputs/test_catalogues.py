"""Catalogues as shops save them, through whole jobs."""

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import reco
from reco.config.similar import Similar
from reco.matrix.rule_files import Rules
from tests.oracle import listed

pytestmark = pytest.mark.slow

LOG = pa.table({"user_id": [1] * 5, "cause_id": list("ABCDE")})
KEYS = pa.array(list("ABCDE"), pa.large_binary())


@pytest.fixture
def column(save):
    """A catalogue whose column holds these cells for A, B and so on. The rest are blank."""

    def write(cells, name="x"):
        if isinstance(cells, pa.Array):
            return save({"id": list("ABCDE")[: len(cells)], name: cells})
        rows = zip("ABCDE", [*cells, *[""] * 5], strict=False)
        return save(f"id,{name}\n" + "".join(f'{id},"{cell}"\n' for id, cell in rows))

    return write


def neighbours(of=None, log=LOG, **options):
    rows = listed(reco.similar(log, quiet=True, **options))
    return "".join(sorted({str(row[1]) for row in rows if of in (None, row[0])}))


@pytest.mark.parametrize(
    ("cells", "only", "expected"),
    [
        (["t", "f", "Y", "yes", "NULL"], "x", "ACD"),
        (["in stock", "out_of_stock", "1", "0"], "x=true", "AC"),
        (["12.00 USD", "1,299.00 USD", "99.99 USD"], "x<100", "AC"),
        (["$12", "$1,299.50", "-$5"], "x<100", "AC"),
        (["12,50 €", "1.299 €", "99,99 €"], "x<100", "AC"),
        (["0.00 USD", "5.00 USD"], "x!=0", "BCDE"),
        (["5", "call us", "7"], ["x<100", "x!=call us"], "AC"),
        (["25/12/2023", "03/02/2024", "15/01/2024"], "x>=2024-02-01", "B"),
        (["03/04/2024", "05/04/2024", "03/25/2024"], "x>2024-03-20", "BC"),
        (["1 Mar 2024", "Jan 5, 2024"], "x=2024-03-01", "A"),
        (["CAFÉ", "café", "cafe\u0301", "cafe"], "x=Café", "ABC"),
        (["Hats|Sale", "Sale", "hats", "Top Hats"], "x=Hats", "AC"),
        (["Hats|Sale", "Bags"], "x!=sale", "BCDE"),
        (["Books, used", "Toys, used"], 'x="Books, used"', "A"),
        (pa.array([["Hats", "Sale"], ["Sale"], None]), "x=Hats", "A"),
        (["draft", "", "active"], "x!=draft", "BCDE"),
    ],
)
def test_conditions(column, cells, only, expected):
    assert neighbours(items=column(cells), only=only) == expected


@pytest.mark.parametrize(
    ("cells", "only", "message", "remedy", "expected"),
    [
        (["yes", "maybe"], "x", "line 3.*'maybe' is neither", {"only": "x=yes"}, "A"),
        (["1", "7"], "x", "for a count COLUMN>0", {"only": "x>0"}, "AB"),
        (["5", "call us"], "x<9", "line 3.*'call us' is not a number", {"only": "x=5"}, "A"),
        (["5 USD", "5 EUR"], "x<9", "differ in their currency", {"only": "x=5 USD"}, "A"),
        (["1.200", "7"], "x<9", "--decimal-mark", {"decimal_mark": ","}, "B"),
        (["a", "b"], "x<b", "words have no order", {"only": "x=a"}, "A"),
        (["a, b", "a"], "x=b", "--value-separator", {"value_separator": ","}, "A"),
        (
            ["03/04/2024", "05/04/2024"],
            "x>2024-04-04",
            "--time-format",
            {"time_format": "%d/%m/%Y"},
            "B",
        ),
    ],
)
def test_a_refusal_has_a_remedy_that_works(column, cells, only, message, remedy, expected):
    options = {"items": column(cells), "only": only}
    with pytest.raises(reco.InputError, match=message):
        neighbours(**options)
    assert neighbours(**options | remedy) == expected


@pytest.mark.parametrize("measure", ["common", "rp3beta"])
@pytest.mark.parametrize(
    ("name", "cells", "sharing", "differing"),
    [
        ("x", ["Hats|Sale", "sale", "Bags|HATS", "Bags"], "BC", "DE"),
        ("Tags", ["Hats, Sale", "Sale", "Bags"], "B", "CDE"),
        ("brand", ["Acme, Inc.", "ACME, INC.", "Other, Inc."], "B", "CDE"),
        ("x", pa.array([[1, 2], [2], [3], [], None]), "B", "CDE"),
        ("x", ["", "", "NULL", "p", "p"], "", "BCDE"),
    ],
)
def test_same_and_different(column, name, cells, sharing, differing, measure):
    options = {"items": column(cells, name), "measure": measure}
    assert neighbours("A", same=name, **options) == sharing
    assert neighbours("A", different=name, **options) == differing


def test_a_blank_does_not_contradict_a_value(save):
    items = save("id,view,live,status\nA,,1,\nA,fr,,\nB,fr,,draft\nB,,1,\nC,,,\n")
    assert neighbours(items=items, only="live") == "AB"
    assert neighbours(items=items, only="status!=draft") == "AC"
    assert neighbours("A", items=items, same="view") == "B"


def test_which_column_is_the_id(save):
    items = save("ID,Variant SKU,live\n1,A,1\n2,,0\n3,B,1\n4,,0\n5,C,0\n")
    with pytest.raises(reco.InputError, match=r"none of the input's ids.*--items-id"):
        neighbours(items=items, only="live")
    assert neighbours(items=items, only="live", items_id="Variant SKU") == "AB"


def test_a_catalogue_with_only_a_header(save):
    with pytest.raises(reco.InputError, match=r"input\.csv has none of the input's ids"):
        neighbours(items=save("id,in_stock\n"), only="in_stock")


@pytest.mark.parametrize("rule", [{"exclude": None}, {"items": None, "only": "live"}])
@pytest.mark.parametrize(("in_log", "in_file"), [("0108775015", "108775015"), ("108", "0108")])
def test_zeros_lost_in_a_spreadsheet(save, rule, in_log, in_file):
    log, file = save(f"1,{in_log}\n1,5\n1,6\n", "log.csv"), save(f"id,live\n{in_file},1\n5,1\n")
    with pytest.raises(reco.InputError, match=f"'{in_file}', and the input has '{in_log}'"):
        neighbours(log=log, **{name: value or file for name, value in rule.items()})


def test_two_encodings(save):
    log, text = save("1,café\n1,thé\n1,eau\n", "log.csv"), "id,live\ncafé,1\nthé,0\n"
    options = {"log": log, "items": save(text.encode("cp1252")), "only": "live"}
    with pytest.raises(reco.InputError, match="--items-encoding"):
        neighbours(**options)
    assert neighbours(**options, items_encoding="cp1252") == "café"


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_python_objects_are_known_by_their_content(tmp_path, capsys, frame):
    def options(live):
        items = frame({"id": list("ABCD"), "live": live})
        return {"items": items, "only": "live", "exclude": ["A"]}

    out, live = tmp_path / "out", [True, True, True, False]
    lists = reco.similar(LOG, out, **options(live))
    assert {row[1] for row in listed(lists)} == {"B", "C"}
    reco.similar(LOG, out, **options(live))
    assert "already complete" in capsys.readouterr().err
    for change in (options([True] * 4), options(live) | {"exclude": ["B"]}):
        with pytest.raises(reco.InputError, match="--overwrite"):
            reco.similar(LOG, out, **change)

    visitor = pa.table({"user_id": [9], "cause_id": ["E"]})
    picks = reco.recommend(visitor, lists=reco.similar(LOG), **options(live))
    assert [row[1] for row in listed(picks)] == ["B", "C"]
    names = frame({"id": ["B"], "name": ["Bag"]})
    assert reco.open(out, names).show("A")["similar_cause_name"].to_pylist() == ["Bag", None]


@pytest.mark.parametrize("kind", [list, set, iter, np.array, pd.Series, pl.Series, pa.array])
def test_ids_to_exclude_in_any_collection(kind):
    assert neighbours(exclude=kind(["A", "C"])) == "BDE"


def test_values_numbers_and_ids(save):
    items = save("id,tags,boost\nZ,x,1\nB,Hats|Sale,2.5\nA,SALE,\nA,,$3\nC,,\n")
    rules, of = Rules.open(Similar(items=items, same="tags")), (KEYS, pa.string(), "cause_id")
    codes, spellings = rules.values("tags", "--by", *of)
    assert (codes.lengths.tolist(), codes.columns.tolist()) == ([1, 2, 0, 0, 0], [1, 0, 1])
    assert spellings.to_pylist() == ["Hats", "Sale"]
    np.testing.assert_equal(rules.numbers("boost", "--boost", *of), [3, 2.5, *[math.nan] * 3])
    assert rules.ids(*of[1:]).to_pylist() == [b"A", b"B", b"C", b"Z"]
    with pytest.raises(reco.InputError, match=r"line 2, column 'tags' \(--boost\): 'x' is not a"):
        rules.numbers("tags", "--boost", *of)


def test_a_bulky_rule_column_is_not_held(save):
    count = 200_000
    path = save("id,text\n" + "".join(f"{n},x{n // 2:01000}\n" for n in range(count)))
    script = (
        "import sys, pyarrow as pa, reco;"
        f"ids = range({count});"
        "log = pa.table({'user_id': [n // 4 for n in ids], 'cause_id': ids});"
        "result = reco.similar(log, items=sys.argv[1], different='text', memory='450MB');"
        "print(len(result.to_arrow()), pa.default_memory_pool().max_memory())"
    )
    rows, peak = map(int, subprocess.check_output([sys.executable, "-c", script, path]).split())
    assert rows == 2 * count
    assert peak < 0.6 * path.stat().st_size
