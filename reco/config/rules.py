"""Options that say which causes may be listed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from reco.config.conditions import conditions_option
from reco.config.options import flag, option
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
