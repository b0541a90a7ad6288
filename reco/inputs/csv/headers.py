"""Whether a line of delimited text names the columns, judged by the rows below it."""

import re
from collections.abc import Sequence

Cells = Sequence[str]

_NUMBER = re.compile(r"[-+]?([0-9]++[.,]?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DIGITS = re.compile("[0-9]+")
_COLUMN_NAME = re.compile(
    r"(?i:([a-z_ ]*[_ ])?ids?|_c[0-9]+|col(umn)?[_ ]?[0-9]+"
    r"|(user|member|customer|visitor|cause|item|product|movie|page|source|target|from|to|src|dst)"
    r"s?[_ ]?(id|name|code)?)|[A-Za-z]*[a-z]I[dD]"
)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_column_name(cell: str) -> bool:
    """Whether it is one of the names that id columns commonly have."""
    return bool(_COLUMN_NAME.fullmatch(cell))


def _values(below: Sequence[Cells], at: int) -> list[str]:
    return [cells[at] for cells in below if cells[at] not in ("", "\\N")]


def _kind(cell: str) -> str:
    return "number" if is_number(cell) else "phrase" if " " in cell else "word"


def resembles(cells: Cells, below: Sequence[Cells], positions: Sequence[int]) -> bool:
    """Whether each of these cells is a number, word or phrase, as some value below it is."""
    return all(cells[at] and _kind(cells[at]) in map(_kind, _values(below, at)) for at in positions)


def _is_value(cell: str, values: Sequence[str]) -> bool:
    """A number, a value that recurs, or a code of the same form as those below it."""
    if is_number(cell) or cell == "\\N" or cell in values:
        return True
    if not _DIGITS.search(cell):
        return False
    same_length = len(cell) >= 8 and {len(value) for value in values} == {len(cell)}
    return same_length or _DIGITS.sub("9", cell) in (_DIGITS.sub("9", value) for value in values)


def _stands_out(cell: str, values: Sequence[str]) -> bool:
    """A word above numbers, or one without digits above codes that all have some."""
    if not cell or not values or is_number(cell):
        return False
    all_have_digits = all(map(_DIGITS.search, values))
    return all(map(is_number, values)) or (all_have_digits and not _DIGITS.search(cell))


def is_plainly_header(cells: Cells, below: Sequence[Cells], positions: Sequence[int]) -> bool:
    return all(
        is_column_name(cells[at]) or _stands_out(cells[at], _values(below, at)) for at in positions
    )


def is_header(cells: Cells, below: Sequence[Cells], positions: Sequence[int]) -> bool | None:
    """None where it could be either. The id columns, at `positions`, count most."""
    if len(cells) > 2 and list(cells) == ["", *map(str, range(len(cells) - 1))]:
        return True  # pandas writes this for a frame whose columns have no names.
    if all(is_column_name(cells[at]) for at in positions):
        return True
    below = [row for row in below if row != cells]  # Joined files repeat their header.
    if any(_is_value(cells[at], _values(below, at)) for at in positions):
        return False
    if any(cells[at] in _values(below, other) for at in positions for other in positions):
        return False  # A node of a graph, at the other end of an edge.
    if is_plainly_header(cells, below, positions):
        return True
    others = [at for at in range(len(cells)) if at not in positions]
    header_like = any(_stands_out(cell, _values(below, at)) for at, cell in enumerate(cells))
    row_like = any(_is_value(cells[at], _values(below, at)) for at in others)
    if header_like != row_like:
        return header_like
    if not below and all(_DIGITS.search(cells[at]) for at in positions):
        return False
    return None
