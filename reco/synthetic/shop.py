"""An invented shop's raw event log and catalogue, whose lists can be judged by eye.

A customer has one interest and one budget, and comes mostly in that interest's season. In a visit
they compare products of one category, and sometimes buy one, along with others of the same line
that go with it. Some purchases bring them back, days later, for a refill. A few products are new,
and have no events.
"""

import itertools
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass

import pyarrow as pa
import pyarrow.csv

from reco.config.commands import Generate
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
# What is bought in the weeks after a category, perhaps several times, and never before it.
_REFILLS = {
    "Stove": ("Gas Cartridge", 8),
    "Trail Shoes": ("Insoles", 15),
    "Pump": ("Inner Tube", 7),
    "Grinder": ("Coffee Beans", 12),
    "Mixer": ("Bread Flour", 5),
    "Planter": ("Compost", 9),
}
# How many days before the log's end each interest sells best. They do not follow the calendar, so
# that a seed gives the same lists on any day.
_PEAKS = {"camping": 0, "running": 45, "cycling": 75, "coffee": 105, "baking": 135, "garden": 165}
_SEASON_DAYS = 25
_LINES = {"Basic": 0.5, "Everyday": 0.7, "Classic": 1.0, "Light": 1.3, "Pro": 2.0}
_NEW_LINE = "Summit"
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
    colour: str
    department: str
    is_new: bool


Models = dict[tuple[str, str], list[Product]]
"""The colours of each (category, line)."""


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


def _models(chance: random.Random) -> Models:
    """Each category comes in every line. The first of each interest also has a new one."""
    models = {}
    for interest, own in _INTERESTS.items():
        prices = own | dict(_REFILLS[category] for category in own if category in _REFILLS)
        for category, line in [*itertools.product(prices, _LINES), (next(iter(own)), _NEW_LINE)]:
            parent, is_new = f"{category}-{line}".lower().replace(" ", "-"), line == _NEW_LINE
            colours = _COLOURS[: chance.randint(2, len(_COLOURS))] if category in own else [""]
            models[category, line] = [
                Product(
                    sku=f"{parent}-{colour.lower()}" if colour else parent,
                    name=f"{line} {category}" + f" ({colour})" * bool(colour),
                    category=category,
                    parent=parent,
                    price=round(prices[category] * _LINES.get(line, 2.5)) - 0.01,
                    in_stock=is_new or chance.random() < 0.9,
                    colour=colour,
                    department=interest,
                    is_new=is_new,
                )
                for colour in colours
            ]
    return models


def _events(chance: random.Random, models: Models, today: int) -> Iterator[Event]:
    interests, lines, orders = list(_INTERESTS), list(_LINES), itertools.count(1)
    for customer in range(1, _CUSTOMERS + 1):
        own_interest, budget = chance.choice(interests), chance.randrange(len(lines))
        liking = [0.3 ** abs(place - budget) for place in range(len(lines))]
        for _ in range(1 + int(chance.expovariate(0.7))):
            interest = own_interest if chance.random() < 0.9 else chance.choice(interests)
            categories = chance.sample(list(_INTERESTS[interest]), chance.choice([1, 2, 2, 3]))
            clock = itertools.count(today - _age_of_visit(chance, interest), 40)
            viewed = chance.choices(lines, liking, k=chance.randint(1, 3))
            for line in viewed:
                for product in models[categories[0], line]:
                    if chance.random() < 0.7:
                        yield next(clock), customer, None, product.sku, "view"
            if chance.random() >= 0.55:
                continue
            basket = [chance.choice(models[each, viewed[-1]]) for each in categories]
            yield from ((next(clock), customer, None, each.sku, "cart") for each in basket)
            if chance.random() >= 0.8:
                continue
            paid, order = next(clock), next(orders)
            yield from ((paid, customer, order, each.sku, "purchase") for each in basket)
            for refill, _ in (_REFILLS[each] for each in categories if each in _REFILLS):
                [product] = models[refill, viewed[-1]]
                for moment in _returns(chance, paid, today):
                    yield moment, customer, next(orders), product.sku, "purchase"


def _age_of_visit(chance: random.Random, interest: str) -> int:
    """Seconds before the log's end. A fifth of the visits pay no heed to the season."""
    age = int(abs(chance.gauss(_PEAKS[interest], _SEASON_DAYS)) * _DAY)
    in_season = chance.random() < 0.8 and 3600 <= age < _DAYS * _DAY
    return age if in_season else chance.randrange(3600, _DAYS * _DAY)


def _returns(chance: random.Random, moment: int, today: int) -> Iterator[int]:
    """The times at which someone who bought at `moment` comes back for a refill."""
    while chance.random() < 0.6 and (moment := moment + chance.randrange(_DAY, 14 * _DAY)) < today:
        yield moment
