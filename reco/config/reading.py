"""Options that say how to read an input, and which of its rows."""

import codecs
import numbers
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal

from reco.config.conditions import conditions_option, event_weights_text
from reco.config.options import Options, flag, option
from reco.errors import InputError
from reco.units import parse_duration

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CLOCK_STEPS = {"w": 86400, "d": 86400, "h": 3600, "min": 60, "s": 1}


def name_or_position(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral) or value == "":
        raise ValueError(f"expected a column name or a position from 1, got {value!r}.")
    return str(value)


def _separator(value: object) -> str:
    names = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
    if not isinstance(value, str) or not 1 <= len(value) <= 9 or set(value) & set('"\r\n\0'):
        raise ValueError(
            f"expected 1 to 9 characters other than quotes and line ends, such as ';' or 'tab', "
            f"got {value!r}."
        )
    # Blanks around values are dropped anyway, so ", " means ",".
    return names.get(value.lower(), value.strip(" ") or " ")


def encoding_name(value: Any) -> str:
    try:
        "a".encode(value)  # Unlike the look-up, this refuses codecs that are not for text.
    except (LookupError, TypeError, ValueError):
        raise ValueError(
            f"{value!r} is not an encoding, such as utf-8, cp1252 or utf-16."
        ) from None
    return codecs.lookup(value).name.removesuffix("-sig")


def time_or_duration(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, bool) or not isinstance(value, str | date | numbers.Real):
        raise ValueError(f"expected a time or a duration, got {value!r}.")
    text = str(value).strip()
    if text.endswith("m") and parse_duration(text):
        raise ValueError(f"{text} could be minutes or months. Write {text}in, or days as in 180d.")
    return text


def time_or_age(value: object) -> str:
    text = time_or_duration(value)
    if text.isdigit() and len(text) < 8:
        raise ValueError(f"{text} needs a unit, as in {text}h or {text}d. A date is 2024-01-31.")
    return text


def column_option(help: str) -> Any:
    return option(None, help, metavar="COLUMN", parse=name_or_position, decides="index")


@dataclass(frozen=True, kw_only=True)
class TextFormat(Options):
    """What a delimited text file can leave ambiguous."""

    separator: str | None = option(
        None,
        "Field separator of text input, such as ';' or tab. [default: detected]",
        metavar="TEXT",
        parse=_separator,
        decides="index",
    )
    no_header: bool = option(False, "Text input has no header line.", decides="index")
    encoding: str = option(
        "utf-8", "Encoding of text input.", metavar="NAME", parse=encoding_name, decides="index"
    )
    layout: Literal["rows", "baskets", "adjacency"] = option(
        "rows",
        "A line of text is: a row; one user's causes; or a user and then its causes.",
        decides="index",
    )
    text_ids: bool = option(
        False, "Keep ids as typed, even 1.0, 123.170, NA or guest.", decides="index"
    )
    no_quotes: bool = option(
        False, "In text input, a quote is an ordinary character.", decides="index"
    )
    item_separator: str | None = option(
        None,
        "Separator between several items in one cell, such as ','.",
        metavar="TEXT",
        parse=_separator,
        decides="index",
    )
    value_separator: str | None = option(
        None,
        "Separator between several values in a cell that a condition or rule reads. "
        "[default: |, and a comma in columns such as tags]",
        metavar="TEXT",
        parse=_separator,
        decides="index",
    )
    decimal_mark: Literal[".", ","] | None = option(
        None,
        "Decimal mark in numbers such as 1.234, where their column does not show it.",
        decides="index",
    )

    def check(self) -> None:
        super().check()
        for name in ("user_column", "item_column", "from_column", "to_column"):
            if self.layout != "rows" and getattr(self, name, None):
                raise InputError(
                    f"--layout {self.layout} has no columns to choose. Leave out {flag(name)}."
                )


@dataclass(frozen=True, kw_only=True)
class MembershipFormat(TextFormat):
    user_column: str | None = column_option("Name, or position from 1. [default: user_id]")
    item_column: str | None = column_option("Name, or position from 1. [default: cause_id]")


@dataclass(frozen=True, kw_only=True)
class RowFilter(Options):
    """Which rows of the input count, and what each kind of event weighs."""

    where: list[str] | None = conditions_option(
        "Only rows that meet this, such as rating>=7.", decides="index"
    )
    since: str | None = option(
        None,
        "Only rows from this time, or age such as 90d.",
        metavar="WHEN",
        parse=time_or_age,
        decides="index",
        is_data=True,
        narrows=True,
    )
    until: str | None = option(
        None,
        "Only rows before this time or age.",
        metavar="WHEN",
        parse=time_or_age,
        decides="index",
        is_data=True,
        narrows=True,
    )
    time_column: str | None = column_option("Time of each row.")
    time_format: str | None = option(
        None,
        "How times are written: a pattern such as '%d/%m/%Y %H:%M', or s, ms, us or ns since 1970.",
        metavar="FORMAT",
        decides="index",
    )
    order_column: str | None = column_option(
        "In place of a time: a whole number that rises, such as an order number."
    )
    event_column: str | None = column_option("Kind of each row.")
    event_weights: str | None = option(
        None,
        "Weight of each kind of row, such as view=1,purchase=5. Other kinds are dropped.",
        metavar="A=1,B=5",
        parse=event_weights_text,
        decides="index",
        narrows=True,
    )

    def check(self) -> None:
        """Also turn ages into times, so that the settings alone say which rows were read."""
        super().check()
        for name in ("since", "until"):
            if getattr(self, name) and not self.time_column:
                raise InputError(f"{flag(name)} needs --time-column.")
        if self.order_column and self.time_column:
            raise InputError("Give --time-column or --order-column, but not both.")
        if self.event_weights and not self.event_column:
            raise InputError("--event-weights needs --event-column.")
        for name in ("since", "until"):
            if (age := getattr(self, name)) and parse_duration(age) is not None:
                object.__setattr__(self, name, _time_at_age(age, getattr(self, "now", None)))

    @property
    def is_ordered(self) -> bool:
        return bool(self.time_column or self.order_column)


def _time_at_age(age: str, now: str | None) -> str:
    """The time `age` before `now`, or else before the start of the clock's day, hour or minute.

    The clock is rounded down to the age's own unit, so that a repeated command can resume.
    """
    if now is None:
        step = _CLOCK_STEPS[age.lstrip("0123456789. ")]
        present = time.time() // step * step
    else:
        present = _seconds_since_1970(now)
    seconds = max(present - (parse_duration(age) or 0), -6e10)  # Python's dates start at year 1.
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()


def _seconds_since_1970(now: str) -> float:
    if now.replace(".", "", 1).isdecimal() and float(now) < 1e11:
        return float(now)
    try:
        moment = datetime.fromisoformat(now)
    except ValueError:
        raise InputError(
            f"--now: to count an age from it, write {now!r} like 2024-01-31T18:30:00."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _column_names(value: Any) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple) else str(value).split(",")
    if not given or not all(names := [str(name).strip() for name in given]):
        raise ValueError(f"expected columns with commas between, like title,brand; got {value!r}.")
    return tuple(dict.fromkeys(names))


def features_option(help: str) -> Any:
    return option(None, help, metavar="A,B", parse=_column_names, decides="index")


@dataclass(frozen=True, kw_only=True)
class EdgeFormat(TextFormat):
    from_column: str | None = column_option("Name, or position from 1. [default: 1]")
    to_column: str | None = column_option("Name, or position from 1. [default: 2]")
    weight_column: str | None = column_option("Weight of each edge. Repeated edges add up.")
    undirected: bool = option(False, "Add each edge's reverse.", decides="index")
