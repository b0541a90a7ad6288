"""Options that say which causes may be listed."""

from dataclasses import dataclass
from typing import Any

from reco.config.conditions import conditions_option
from reco.config.options import flag, option
from reco.config.reading import TextFormat, name_or_position
from reco.errors import InputError

_RULES = ("only", "same", "different")


def rule_option(help: str) -> Any:
    return option(
        None,
        f"{help} of --items.",
        metavar="COLUMN",
        parse=name_or_position,
        repeatable=True,
        narrows=True,
    )


@dataclass(frozen=True, kw_only=True)
class ListingRules(TextFormat):
    exclude: str | None = option(
        None, "File of ids never to list.", metavar="FILE", is_data=True, narrows=True
    )
    items: str | None = option(
        None,
        "The catalogue: a file with an id and any columns, for rules.",
        metavar="FILE",
        is_data=True,
    )
    only: list[str] | None = conditions_option(
        "List only what meets this in --items, such as in_stock or price<100."
    )

    def check(self) -> None:
        super().check()
        offered = [name for name in _RULES if hasattr(self, name)]
        given = [name for name in offered if getattr(self, name)]
        if given and not self.items:
            raise InputError(f"{flag(given[0])} needs --items, the file that has its column.")
        if self.items and not given:
            raise InputError(f"--items needs a rule: {' or '.join(map(flag, offered))}.")
