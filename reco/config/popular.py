"""Options that decide the rows of `reco popular`."""

from dataclasses import dataclass

from reco.config.options import flag, option
from reco.config.reading import MembershipFormat, RowFilter, name_or_position, time_or_duration
from reco.config.recommend import half_life_text
from reco.config.rules import ListingRules
from reco.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Popular(ListingRules, RowFilter, MembershipFormat):
    top: int = option(100, "Length of each list.", minimum=1)
    by: str | None = option(
        None,
        "A list for each value in this column of --items. [default: one list, called all]",
        metavar="COLUMN",
        parse=name_or_position,
        narrows=True,
    )
    half_life: str | None = option(
        None,
        "A user counts half when their latest row for the cause has this age, such as 7d.",
        metavar="AGE",
        parse=half_life_text,
    )
    now: str | None = option(
        None,
        "The present. [default: the clock; for --half-life, the newest row]",
        metavar="TIME",
        parse=time_or_duration,
        is_data=True,
    )

    def check(self) -> None:
        super().check()
        if self.half_life and not self.time_column:
            raise InputError("--half-life needs --time-column.")
        for name in ("event_weights", "event_column"):
            if getattr(self, name):
                raise InputError(
                    f"{flag(name)} has no effect, since each user counts once. Choose the kinds "
                    f"of row that count with --where, as in --where {self.event_column}=purchase."
                )
