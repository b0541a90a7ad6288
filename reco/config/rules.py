"""Options that say which items may be listed: alone, beside the rest of a list, or for a user."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from reco.config.conditions import condition_text, conditions_option
from reco.config.options import Options, flag, option
from reco.config.reading import TextFormat, encoding_name, name_or_position
from reco.errors import InputError

_RULES = ("only", "same", "different", "by", "at_most", "boost", "seen_by")
IN_PYTHON = "(given in Python)"


class InPython(str):
    """A frame or a collection in place of a file. A record holds only the text `IN_PYTHON`."""

    content: Any

    def __deepcopy__(self, memo: object) -> "InPython":
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (IN_PYTHON,)


def file_or_object(value: Any) -> str:
    """For an option's `parse`: a location, or an `InPython`."""
    if isinstance(value, str | os.PathLike):
        return value if isinstance(value, str) else os.fspath(value)
    is_table = hasattr(value, "__arrow_c_stream__")
    if isinstance(value, bytes) or not (is_table or isinstance(value, Iterable)):
        raise ValueError(f"expected a file, a frame or a list of ids, got {value!r}.")
    given = InPython(IN_PYTHON)
    given.content = value
    return given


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
class CatalogueFile(TextFormat):
    items: str | None = option(
        None,
        "The catalogue: a file with an id and any columns.",
        metavar="FILE",
        parse=file_or_object,
        is_data=True,
    )
    items_id: str | None = option(
        None,
        "The id column of --items. [default: named as in the input, or id]",
        metavar="COLUMN",
        parse=name_or_position,
    )
    items_encoding: str | None = option(
        None, "Encoding of --items. [default: --encoding]", metavar="NAME", parse=encoding_name
    )

    def check(self) -> None:
        super().check()
        for name in ("items_id", "items_encoding"):
            if getattr(self, name) and not self.items:
                raise InputError(f"{flag(name)} needs --items.")


@dataclass(frozen=True, kw_only=True)
class ListingRules(CatalogueFile):
    exclude: str | None = option(
        None,
        "File of ids never to list.",
        metavar="FILE",
        parse=file_or_object,
        is_data=True,
        narrows=True,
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
