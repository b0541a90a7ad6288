"""Options that decide the rows of `reco recommend`."""

from dataclasses import dataclass
from typing import Any

from reco.config.options import flag, option
from reco.config.reading import (
    MembershipFormat,
    RowFilter,
    column_option,
    time_or_age,
    time_or_duration,
)
from reco.config.rules import ListRules
from reco.errors import InputError
from reco.units import parse_duration

_NEEDS = {
    "normalize": "lists",
    "quota": "lists",
    "events": "event_column",
}
_NEEDS_TIMES = ("active_since", "half_life")


def half_life_text(value: Any) -> str:
    if not parse_duration(text := time_or_duration(value)):
        raise ValueError(f"{value!r} is not a duration above 0; write it like 36h, 30d or 2w.")
    return text


def now_option() -> Any:
    return option(
        None,
        "The present. [default: the clock; for --half-life, the newest row]",
        metavar="TIME",
        parse=time_or_duration,
        is_data=True,
    )


def _events(value: Any) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple | set) else str(value).split(",")
    events = {str(event).strip() for event in given}
    if not events or "" in events:
        raise ValueError(f"expected names with commas between, like signup,order; got {value!r}.")
    return tuple(sorted(events))


@dataclass(frozen=True, kw_only=True)
class Recommend(ListRules, RowFilter, MembershipFormat):
    model: str | None = option(
        None,
        "Result of `reco fit`. Columns and settings default to its own.",
        metavar="DIR",
        is_data=True,
    )
    lists: str | None = option(
        None,
        "In place of --model: result of `reco similar` to add up.",
        metavar="DIR",
        is_data=True,
    )
    factors: str | None = option(
        None,
        "In place of --model: folder of users.parquet and causes.parquet.",
        metavar="DIR",
        is_data=True,
    )
    top: int = option(10, "Length of each list.", minimum=1)
    normalize: bool = option(False, "Scale each of the lists to sum to 1 first.")
    fill: bool = option(False, "Top short lists up with popular causes.")
    quota: int | None = option(
        None,
        "With lists of users: each passes on at most ceil(K × similarity) causes.",
        metavar="K",
        minimum=1,
        maximum=10**9,
    )
    weight_column: str | None = column_option("Weight of each row. Repeated rows add up.")
    half_life: str | None = option(
        None, "Halve a row's weight at this age, such as 30d.", metavar="AGE", parse=half_life_text
    )
    active_since: str | None = option(
        None,
        "Only users with a row since then get a list: a time, or an age such as 24h.",
        metavar="WHEN",
        parse=time_or_age,
        is_data=True,
        narrows=True,
    )
    now: str | None = now_option()
    events: tuple[str, ...] | None = option(
        None,
        "Only rows of these kinds make a user active.",
        metavar="A,B",
        parse=_events,
        narrows=True,
    )
    previous: str | None = option(
        None,
        "Earlier result to merge into; it may be OUT. Adds recommended_at.",
        metavar="DIR",
        is_data=True,
    )
    keep: int | None = option(
        None,
        "Length of each merged list; it caps --top, and adds recommended_at. [default: --top]",
        minimum=1,
    )

    def check(self) -> None:
        super().check()
        if sum(map(bool, (self.model, self.lists, self.factors))) != 1:
            raise InputError(
                "Give one of --model, a result of `reco fit`; --lists, a result of `reco similar`; "
                "or --factors."
            )
        for name in ("fill", "pin"):
            if getattr(self, name) and self.previous:
                raise InputError(
                    f"{flag(name)} cannot go with --previous: what it adds tonight would push out "
                    "earlier recommendations. Leave one out."
                )
        for name in ("weight_column", "half_life", "event_weights"):
            if getattr(self, name) and self.factors:
                raise InputError(f"{flag(name)} needs --lists or --model.")
        for name, needed in [*_NEEDS.items(), *((name, "time_column") for name in _NEEDS_TIMES)]:
            if getattr(self, name) and not getattr(self, needed):
                raise InputError(f"{flag(name)} needs {flag(needed)}.")
        if self.event_column and not (self.events or self.event_weights):
            raise InputError("--event-column needs --events or --event-weights.")

    @property
    def is_dated(self) -> bool:
        """Whether the result has `recommended_at`."""
        return bool(self.previous or self.keep)
