"""Options that say how to read an input."""

import codecs
import numbers
from dataclasses import dataclass
from typing import Any

from reco.config.options import Options, option


def name_or_position(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral) or value == "":
        raise ValueError(f"expected a column name or a position from 1, got {value!r}.")
    return str(value)


def _separator(value: Any) -> str:
    names = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
    if not isinstance(value, str) or not 1 <= len(value) <= 9 or set(value) & set('"\r\n\0'):
        raise ValueError(
            f"expected 1 to 9 characters other than quotes and line ends, such as ';' or 'tab', "
            f"got {value!r}."
        )
    # Blanks around values are dropped anyway, so ", " means ",".
    return names.get(value.lower(), value.strip(" ") or " ")


def _encoding(value: Any) -> str:
    try:
        "a".encode(value)  # Unlike the look-up, this refuses codecs that are not for text.
    except (LookupError, TypeError, ValueError):
        raise ValueError(
            f"{value!r} is not an encoding, such as utf-8, cp1252 or utf-16."
        ) from None
    return codecs.lookup(value).name.removesuffix("-sig")


def column_option(help: str) -> Any:
    return option(None, help, metavar="COLUMN", parse=name_or_position)


@dataclass(frozen=True, kw_only=True)
class TextFormat(Options):
    """What a delimited text file can leave ambiguous."""

    separator: str | None = option(
        None,
        "Field separator of text input, such as ';' or tab. [default: detected]",
        metavar="TEXT",
        parse=_separator,
    )
    no_header: bool = option(False, "Text input has no header line.")
    encoding: str = option("utf-8", "Encoding of text input.", metavar="NAME", parse=_encoding)


@dataclass(frozen=True, kw_only=True)
class MembershipFormat(TextFormat):
    user_column: str | None = column_option("Name, or position from 1. [default: user_id]")
    item_column: str | None = column_option("Name, or position from 1. [default: cause_id]")
