"""Options that judge an entry by the rest of its list, or by its user's history."""

from dataclasses import dataclass
from typing import Any

from reco.config.conditions import condition_text
from reco.config.options import Options, option
from reco.config.reading import name_or_position
from reco.config.rules import ListingRules, file_or_object, rule_option
from reco.errors import InputError


def cap_of(text: str) -> tuple[str, int]:
    """The column and the count of one `--at-most`."""
    column, _, count = map(str.strip, text.rpartition("="))
    if not (column and count.isdecimal() and len(count) < 10 and int(count)):
        raise ValueError(f"expected a column and a count from 1, like parent=1; got {text!r}.")
    return column, int(count)


def _cap_text(value: Any) -> str:
    return "{}={}".format(*cap_of(str(value)))


@dataclass(frozen=True, kw_only=True)
class Seen(Options):
    seen: list[str] | None = option(
        None,
        "The rows whose causes a user is never recommended: all, none, or a condition such as "
        "event=purchase. [default: all]",
        metavar="all|none|CONDITION",
        parse=condition_text,
        repeatable=True,
    )

    def check(self) -> None:
        super().check()
        if self.seen and len(self.seen) > 1 and {"all", "none"} & set(self.seen):
            raise InputError("--seen takes all, or none, or conditions, but not a mix of them.")
        if self.seen == ["all"]:
            object.__setattr__(self, "seen", None)

    @property
    def excludes_seen(self) -> bool:
        return self.seen != ["none"]


@dataclass(frozen=True, kw_only=True)
class Capping(ListingRules):
    at_most: list[str] | None = option(
        None,
        "List at most so many with one value in this column of --items, such as parent=1.",
        metavar="COLUMN=N",
        parse=_cap_text,
        repeatable=True,
    )


@dataclass(frozen=True, kw_only=True)
class ListRules(Seen, Capping):
    """The rules of a user's list, in a batch or live."""

    boost: str | None = option(
        None,
        "Multiply each score by this column of --items, or by 1 where it is blank.",
        metavar="COLUMN",
        parse=name_or_position,
        narrows=True,
    )
    pin: str | None = option(
        None,
        "File of ids to list first, in its order.",
        metavar="FILE",
        parse=file_or_object,
        is_data=True,
    )
    seen_by: list[str] | None = rule_option(
        "Count an item as seen if a seen one has its value in this column"
    )
    skip: str | None = option(
        None,
        "A result or file of user-item pairs not to list, such as yesterday's email.",
        metavar="RESULT|FILE",
        parse=file_or_object,
        is_data=True,
        narrows=True,
    )

    def check(self) -> None:
        super().check()
        if self.seen_by and not self.excludes_seen:
            raise InputError("--seen-by has no effect where nothing is seen. Give --seen all.")
