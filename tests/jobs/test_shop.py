"""jobs/shop.toml on the generated shop, and the sharing of one index between steps."""

import csv
import os
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import reco
from tests import oracle
from tests.oracle import listed

JOBS = Path(__file__).parents[2] / "jobs"


def read(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def emails():
    skus = defaultdict(list)
    for row in read("out/email.csv"):
        skus[row["customer_id"]].append(row["sku"])
    return skus


@pytest.mark.slow
def test_every_list_of_the_shop_abides_by_its_rules(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    reco.generate("data/shop", shop=True)
    header, *lines = (log := Path("data/shop/events.csv")).read_text().splitlines(keepends=True)
    log.write_text("".join([header, *(row for row in lines if int(row.split(",")[1]) % 4 == 0)]))
    reco.run(JOBS / "shop.toml")
    printed = capsys.readouterr()
    assert printed.err.count("Using the index of an earlier step") == 1
    assert "Warning" not in printed.err
    items = {item["sku"]: item for item in read("data/shop/items.csv")}
    purchases = [row for row in read("data/shop/events.csv") if row["event"] == "purchase"]
    names = ["email", "bought-together", "viewed-then-bought", "cross-sell", "alternatives"]
    pairs = {name: [row[:2] for row in listed(reco.open(f"out/{name}"))] for name in names}
    for name, found in pairs.items():
        assert sorted(os.listdir(f"out/{name}")) == ["lists", "manifest.json"]
        assert len(found) > len(items) / 4
        assert all(items[sku]["in_stock"] == "true" for _, sku in found)

    tonight, bought = emails(), {(r["customer_id"], items[r["sku"]]["parent"]) for r in purchases}
    reco.run(JOBS / "shop.toml")
    tomorrow = emails()
    assert len(tonight) > 100 and tonight.keys() == tomorrow.keys()
    for customer, skus in tonight.items():
        assert len({items[sku]["parent"] for sku in skus}) == len(tomorrow[customer]) == 6
        assert max(Counter(items[sku]["category"] for sku in skus).values()) <= 2
        assert not any((customer, items[sku]["parent"]) in bought for sku in skus)
        assert not set(skus) & set(tomorrow[customer])

    def alike(name, column):
        return {items[a][column] == items[b][column] for a, b in pairs[name]}

    assert alike("alternatives", "category") == {True}
    assert alike("cross-sell", "category") == alike("alternatives", "parent") == {False}
    assert all(float(items[sku]["price"]) < 100 for _, sku in pairs["cross-sell"])
    in_stock = {sku for sku, item in items.items() if item["in_stock"] == "true"}
    orders = [(row["order_id"], row["sku"]) for row in purchases]
    expected = oracle.similar(orders, measure="jaccard", only=in_stock, top=1)
    options = {"user_column": "order_id", "item_column": "sku", "where": "event=purchase"}
    options |= {"items": "data/shop/items.csv", "only": "in_stock", "measure": "jaccard", "top": 1}
    oracle.assert_same(listed(reco.similar("data/shop/events.csv", "check", **options)), expected)


@pytest.mark.parametrize(
    ("second", "is_shared"),
    [
        ({"measure": "jaccard", "top": 1}, True),
        ({"min_members": 2}, False),
        ({"of": "users"}, False),
        ({"top": 1, "out": "first"}, False),
    ],
)
def test_only_steps_with_the_same_rows_share_an_index(
    tmp_path, monkeypatch, capsys, second, is_shared
):
    monkeypatch.chdir(tmp_path)
    rows = oracle.rows_of(A={1, 2, 3}, B={1, 2}, C={2}, D={3, 4})
    pq.write_table(oracle.table_of(rows), "in.parquet")
    second = {"out": "second"} | second
    step = '[[step]]\ncommand = "similar"\nsource = "in.parquet"\noverwrite = true\n'
    keys = "".join(f"{name} = {value!r}\n" for name, value in second.items())
    Path("job.toml").write_text(f'{step}out = "first"\n{step}{keys}')
    reco.run("job.toml")
    assert capsys.readouterr().err.count("scan: done") == 2 - is_shared
    out = second.pop("out")
    oracle.assert_same(listed(reco.open(out)), oracle.similar(rows, **second))
    assert not list(tmp_path.glob("*/_reco_work"))
