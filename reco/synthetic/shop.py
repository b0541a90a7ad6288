"""An invented shop's raw event log and catalogue, whose lists can be judged by eye.

A customer has one interest and one budget. In a visit they compare products of one category, and
sometimes buy one, along with others of the same line that go with it.
"""

import itertools
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass

import pyarrow as pa
import pyarrow.csv

from reco.config.generating import Generate
from reco.progress import say
from reco.storage import files
from reco.storage.destination import new_file

# Each interest's categories, with the price of their middle line.
_INTERESTS = {
    "camping": {"Tent": 180, "Sleeping Bag": 90, "Camp Mat": 45, "Stove": 55, "Lantern": 25},
    "running": {"Trail Shoes": 95, "Running Vest": 60, "Socks": 12, "Head Torch": 35},
    "cycling": {"Helmet": 70, "Bike Lights": 30, "Bike Lock": 40, "Pannier": 65, "Pump": 22},
    "coffee": {"Grinder": 85, "Kettle": 60, "Dripper": 20, "Coffee Scale": 35, "Mug": 14},
    "baking": {"Mixer": 220, "Loaf Tin": 15, "Proving Basket": 18, "Rolling Pin": 16},
    "garden": {"Spade": 35, "Secateurs": 28, "Watering Can": 20, "Gloves": 10, "Planter": 45},
}
_LINES = {"Basic": 0.5, "Everyday": 0.7, "Classic": 1.0, "Light": 1.3, "Pro": 2.0}
_COLOURS = ("Black", "Green", "Red")
_CUSTOMERS, _DAYS, _DAY = 8000, 180, 86400

Event = tuple[int, int, int | None, str, str]
"""The time, customer, order, product and kind."""


@dataclass(frozen=True)
class Product:
    sku: str
    name: str
    category: str
    parent: str
    """Shared by the colours of one model."""
    price: float
    in_stock: bool


def write_shop(out: str, settings: Generate) -> None:
    chance = random.Random(settings.seed)
    models = _models(chance)
    products = [asdict(product) for colours in models.values() for product in colours]
    today = int(time.time()) // _DAY * _DAY
    times, *others = zip(*sorted(_events(chance, models, today), key=lambda e: e[0]), strict=True)
    names = ["time", "customer_id", "order_id", "sku", "event"]
    tables = {
        "events.csv": pa.table([pa.array(times, pa.timestamp("s")), *others], names),
        "items.csv": pa.Table.from_pylist(products),
    }
    with ExitStack() as stack:
        for name, table in tables.items():
            file = stack.enter_context(new_file(files.join(out, name), settings.overwrite, []))
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(quoting_style="none"))
    say(
        f"Wrote {len(times):,} synthetic events of {_CUSTOMERS:,} customers, and "
        f"{len(products):,} products, to events.csv and items.csv in {files.shown(out)}."
    )


def _models(chance: random.Random) -> dict[tuple[str, str], list[Product]]:
    """The colours of each (category, line)."""
    models = {}
    prices = {category: price for each in _INTERESTS.values() for category, price in each.items()}
    for category, line in itertools.product(prices, _LINES):
        parent = f"{category}-{line}".lower().replace(" ", "-")
        price = round(prices[category] * _LINES[line]) - 0.01
        models[category, line] = [
            Product(
                f"{parent}-{colour.lower()}",
                f"{line} {category} ({colour})",
                category,
                parent,
                price,
                chance.random() < 0.9,
            )
            for colour in _COLOURS[: chance.randint(1, len(_COLOURS))]
        ]
    return models


def _events(
    chance: random.Random, models: dict[tuple[str, str], list[Product]], today: int
) -> Iterator[Event]:
    interests, lines, orders = list(_INTERESTS.values()), list(_LINES), itertools.count(1)
    for customer in range(1, _CUSTOMERS + 1):
        interest, budget = chance.choice(interests), chance.randrange(len(lines))
        liking = [0.3 ** abs(place - budget) for place in range(len(lines))]
        for _ in range(1 + int(chance.expovariate(0.7))):
            categories = list(interest if chance.random() < 0.9 else chance.choice(interests))
            category, *extras = chance.sample(categories, chance.choice([1, 2, 2, 3]))
            clock = itertools.count(today - chance.randrange(3600, _DAYS * _DAY), 40)
            viewed = chance.choices(lines, liking, k=chance.randint(1, 3))
            for line in viewed:
                for product in models[category, line]:
                    if chance.random() < 0.7:
                        yield next(clock), customer, None, product.sku, "view"
            if chance.random() < 0.55:
                basket = [chance.choice(models[each, viewed[-1]]) for each in (category, *extras)]
                yield from ((next(clock), customer, None, each.sku, "cart") for each in basket)
                if chance.random() < 0.8:
                    paid, order = next(clock), next(orders)
                    yield from ((paid, customer, order, each.sku, "purchase") for each in basket)
