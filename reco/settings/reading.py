"""Options that say how to read an input."""

import numbers
from dataclasses import dataclass
from typing import Any

from reco.options import Options, option


def name_or_position(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral) or value == "":
        raise ValueError(f"expected a column name or a position from 1, got {value!r}.")
    return str(value)


def column_option(help: str) -> Any:
    return option(None, help, metavar="COLUMN", parse=name_or_position)


@dataclass(frozen=True, kw_only=True)
class TextFormat(Options):
    """What a delimited text file can leave ambiguous."""

    separator: str | None = option(None, "Field separator of text input. [default: detected]")
    no_header: bool = option(False, "Text input has no header line.")
    encoding: str = option("utf-8", "Encoding of text input.")


@dataclass(frozen=True, kw_only=True)
class MembershipFormat(TextFormat):
    user_column: str | None = column_option("Name, or position from 1. [default: user_id]")
    item_column: str | None = column_option("Name, or position from 1. [default: cause_id]")
