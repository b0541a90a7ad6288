"""The invented shop has what the manual's examples set out to find."""

import csv
from collections import Counter

import pytest

import reco

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    reco.generate(folder, shop=True)
    items, events = (
        list(csv.DictReader((folder / name).read_text().splitlines()))
        for name in ("items.csv", "events.csv")
    )
    by_sku = {item["sku"]: item for item in items}
    return items, [event | by_sku[event["sku"]] for event in events]


def test_gas_is_bought_only_after_a_stove_and_often_again(shop):
    has_stove, refills = set(), Counter()
    for event in (event for event in shop[1] if event["event"] == "purchase"):
        if event["category"] == "Stove":
            has_stove.add(event["customer_id"])
        elif event["category"] == "Gas Cartridge":
            assert event["customer_id"] in has_stove
            refills[event["customer_id"]] += 1
    assert len(refills) > len(has_stove) / 3
    assert max(refills.values()) > 2


def test_the_log_starts_in_one_season_and_ends_in_another(shop):
    ends = shop[1][:2000], shop[1][-2000:]
    leaders = [Counter(event["department"] for event in end).most_common(1)[0] for end in ends]
    assert [(name, count > 800) for name, count in leaders] == [("garden", True), ("camping", True)]


def test_just_the_new_products_have_no_events(shop):
    items, events = shop
    new = {item["sku"] for item in items if item["is_new"] == "true"}
    assert "tent-summit-black" in new
    assert {item["sku"] for item in items} - {event["sku"] for event in events} == new
