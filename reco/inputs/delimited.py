"""Delimited text files, cut by bytes."""

from typing import Any

from reco.errors import InputError


class TextSpan: ...


def check_together(spans: Any) -> None: ...


def text_spans(*arguments: Any) -> Any:
    raise InputError("Text input cannot be read yet.")
