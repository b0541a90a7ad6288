"""Options that decide the rows of `reco recommend`."""

import numbers
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from reco.config.options import flag, option
from reco.config.reading import MembershipFormat, column_option
from reco.errors import InputError
from reco.units import parse_duration

_NEEDS = {
    "normalize": "lists",
    "quota": "lists",
    "weight_column": "lists",
    "half_life": "lists",
    "events": "event_column",
    "event_column": "events",
}
_NEEDS_TIMES = ("active_since", "half_life", "time_format")


def _time_or_duration(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, bool) or not isinstance(value, str | date | numbers.Real):
        raise ValueError(f"expected a time or a duration, got {value!r}.")
    text = str(value).strip()
    if text.endswith("m") and parse_duration(text):
        raise ValueError(f"{text} could be minutes or months. Write {text}in, or days as in 180d.")
    return text


def _window(value: Any) -> str:
    text = _time_or_duration(value)
    if text.isdigit() and len(text) < 8:
        raise ValueError(f"{text} needs a unit, as in {text}h or {text}d. A date is 2024-01-31.")
    return text


def _half_life(value: Any) -> str:
    if not parse_duration(text := _time_or_duration(value)):
        raise ValueError(f"{value!r} is not a duration above 0; write it like 36h, 30d or 2w.")
    return text


def _events(value: Any) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple | set) else str(value).split(",")
    events = {str(event).strip() for event in given}
    if not events or "" in events:
        raise ValueError(f"expected names with commas between, like signup,order; got {value!r}.")
    return tuple(sorted(events))


@dataclass(frozen=True, kw_only=True)
class Recommend(MembershipFormat):
    lists: str | None = option(None, "Result of `reco similar` to add up.", metavar="DIR")
    factors: str | None = option(
        None, "In place of --lists: folder of users.parquet and causes.parquet.", metavar="DIR"
    )
    top: int = option(10, "Length of each list.", minimum=1)
    normalize: bool = option(False, "Scale each of the lists to sum to 1 first.")
    fill: bool = option(False, "Top short lists up with popular causes.")
    exclude: str | None = option(None, "File of ids never to recommend.", metavar="FILE")
    quota: int | None = option(
        None,
        "With lists of users: each passes on at most ceil(K × similarity) causes.",
        metavar="K",
        minimum=1,
        maximum=10**9,
    )
    weight_column: str | None = column_option("Weight of each row. Repeated rows add up.")
    time_column: str | None = column_option("Time of each row.")
    time_format: str | None = option(
        None, "How times are written, such as '%d/%m/%Y %H:%M'.", metavar="PATTERN"
    )
    half_life: str | None = option(
        None, "Halve a row's weight at this age, such as 30d.", metavar="AGE", parse=_half_life
    )
    active_since: str | None = option(
        None,
        "Only users with a row since then get a list: a time, or an age such as 24h.",
        metavar="WHEN",
        parse=_window,
    )
    now: str | None = option(
        None,
        "The present. [default: the clock; for --half-life, the newest row]",
        metavar="TIME",
        parse=_time_or_duration,
    )
    event_column: str | None = column_option("Kind of each row.")
    events: tuple[str, ...] | None = option(
        None, "Only rows of these kinds make a user active.", metavar="A,B", parse=_events
    )
    previous: str | None = option(
        None, "Earlier result to merge into; it may be OUT. Adds recommended_at.", metavar="DIR"
    )
    keep: int | None = option(
        None,
        "Length of each merged list; it caps --top, and adds recommended_at. [default: --top]",
        minimum=1,
    )

    def check(self) -> None:
        super().check()
        if bool(self.lists) == bool(self.factors):
            raise InputError(
                "Give either --lists, a result of `reco similar`, or --factors, but not both."
            )
        if self.fill and self.previous:
            raise InputError(
                "--fill cannot go with --previous: tonight's popular causes would push out "
                "earlier recommendations. Leave one out."
            )
        for name, needed in [*_NEEDS.items(), *((name, "time_column") for name in _NEEDS_TIMES)]:
            if getattr(self, name) and not getattr(self, needed):
                raise InputError(f"{flag(name)} needs {flag(needed)}.")

    @property
    def is_dated(self) -> bool:
        """Whether the result has `recommended_at`."""
        return bool(self.previous or self.keep)
