"""Conditions on a row, such as `rating>=7`. They are parsed, and never evaluated as code."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

from reco.config.options import option

Operator = Literal["=", "!=", "<", "<=", ">", ">=", ""]

MOST_VALUES = 10_000

_CONDITION = re.compile(r"([^=<>]*?)(!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_VALUE = re.compile(r'\s*+(?:"((?:[^"]|"")++)"\s*+|((?!")[^,=<>]++))(,|\Z)')
_GRAMMAR = (
    "Write COLUMN, or COLUMN OP VALUE with one of = != < <= > >=, as in rating>=7 or "
    "event=view,cart. Put a value that holds a comma or one of those signs in double quotes."
)


@dataclass(frozen=True)
class Condition:
    column: str
    """A name, or digits for a position from 1."""
    operator: Operator
    """Empty for a bare column, which must be true."""
    values: tuple[str, ...]

    @classmethod
    def parse(cls, text: object) -> "Condition":
        """Raises ValueError."""
        if not isinstance(text, str) or not text.strip() or re.search("[\ud800-\udfff]", text):
            raise ValueError(f"{text!r} is not a condition. {_GRAMMAR}")
        if not (found := _CONDITION.fullmatch(text)):
            return cls(text.strip(), "", ())
        column, operator, values = found[1].strip(), cast(Operator, found[2]), _values(found[3])
        if not column or not values:
            raise ValueError(f"{text!r} is not a condition. {_GRAMMAR}")
        if len(values) > MOST_VALUES:
            raise ValueError(
                f"the condition on {column[:60]!r} has {len(values):,} values, and the limit is "
                f"{MOST_VALUES:,}. Mark the rows in a column, or put ids in a file for --exclude."
            )
        if len(values) > 1 and operator not in ("=", "!="):
            raise ValueError(f"in {text!r}, {operator} takes one value. Write a fraction as 1.5.")
        return cls(column, operator, values)

    def __str__(self) -> str:
        """One spelling for each condition, which `parse` reads back."""
        gap = " " * self.column.endswith("!")
        return self.column + gap + self.operator + ",".join(map(_quoted, self.values))


def _values(text: str) -> tuple[str, ...]:
    """The values of a comma list, or none if it is malformed."""
    values, start = [], 0
    while found := _VALUE.match(text, start):
        values.append(found[1].replace('""', '"') if found[1] else found[2].strip())
        if not found[3]:
            return tuple(values)
        start = found.end()
    return ()


def _quoted(value: str) -> str:
    is_plain = value == value.strip() and not re.search('[,=<>"]', value)
    return value if is_plain else '"' + value.replace('"', '""') + '"'


def condition_text(value: object) -> str:
    """Check a condition, for an option's `parse`."""
    return str(Condition.parse(value))


def conditions_option(help: str, **declared: Any) -> Any:
    """A repeatable option of conditions. Annotate its field as `list[str] | None`."""
    return option(
        None,
        help,
        metavar="CONDITION",
        parse=condition_text,
        repeatable=True,
        narrows=True,
        **declared,
    )


def parse_event_weights(value: object) -> dict[str, float]:
    """From `view=1,purchase=5`, or a mapping. Raises ValueError."""
    if isinstance(value, Mapping):
        pairs = [(str(event), str(weight)) for event, weight in value.items()]
    else:
        pairs = [
            (item.rpartition("=")[0], item.rpartition("=")[2]) for item in str(value).split(",")
        ]
    try:
        weights = {event.strip(): float(weight) for event, weight in pairs}
    except ValueError:
        weights = {}
    if not weights or any(not event or "," in event for event in weights):
        raise ValueError(f"expected events with weights, like view=1,purchase=5; got {value!r}.")
    if len({unicodedata.normalize("NFKD", event).casefold() for event in weights}) < len(pairs):
        raise ValueError(f"{value!r} names an event twice. Give each one weight.")
    for event, weight in weights.items():
        if not 0 <= weight < math.inf:
            raise ValueError(f"{event} weighs {weight:g}. A weight is a finite number from 0 up.")
    return weights


def event_weights_text(value: object) -> str:
    """Check event weights, for an option's `parse`."""
    weights = sorted(parse_event_weights(value).items())
    return ",".join(f"{event}={weight!r}".removesuffix(".0") for event, weight in weights)
