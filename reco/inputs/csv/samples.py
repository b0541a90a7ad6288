"""The first lines of a text file: which separator splits them, and whether one is a header."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reco.errors import InputError
from reco.inputs.columns import Column, folded, is_side_file
from reco.inputs.csv.dialect import COMMENT, NO_SEPARATOR, Dialect
from reco.inputs.csv.text_files import SAMPLE_LINES

_RARE_IN_VALUES = ("\t", "::")
_SEPARATORS = (*_RARE_IN_VALUES, ",", ";", "|")

Cells = Sequence[str]

_NUMBER = re.compile(r"[-+]?([0-9]++[.,]?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DIGITS = re.compile("[0-9]+")
_COLUMN_NAME = re.compile(
    r"(?i:([a-z_ ]*[_ ])?ids?|_c[0-9]+|col(umn)?[_ ]?[0-9]+"
    r"|(user|member|customer|visitor|cause|item|product|movie|page|source|target|from|to|src|dst)"
    r"s?[_ ]?(id|name|code)?)|[A-Za-z]*[a-z]I[dD]"
)


@dataclass(frozen=True)
class Line:
    start: int
    end: int
    text: str
    cells: list[str]


@dataclass(frozen=True)
class Sample:
    """The first lines, as one separator splits them."""

    dialect: Dialect
    comments: list[Line]
    """Those above every other line."""
    lines: list[Line]
    width: int

    @property
    def separator(self) -> str:
        return self.dialect.separator

    @property
    def rows(self) -> list[Line]:
        return [line for line in self.lines if len(line.cells) == self.width]

    def below(self, line: Line) -> list[list[str]]:
        return [row.cells for row in self.rows if row.start > line.start]


@dataclass(frozen=True)
class Reading:
    """What is asked of one file."""

    columns: Sequence[Column]
    keys: dict[str, str]
    no_header: bool
    where: str

    @property
    def in_file(self) -> list[Column]:
        keys = set(map(folded, self.keys))
        return [column for column in self.columns if folded(column.name or "") not in keys]

    @property
    def names(self) -> set[str]:
        return {folded(column.name) for column in self.in_file if column.name}

    def id_positions(self, width: int) -> list[int]:
        usual = [c.chosen_position or c.default_position for c in self.in_file if c.kind == "id"]
        return [position - 1 for position in usual if position and position <= width] or [0]


def candidates(head: bytes) -> list[str]:
    """The separators worth trying, the likelier first. The last leaves each line one field."""
    return [*(each for each in (*_SEPARATORS, " ") if each.encode() in head), NO_SEPARATOR]


def list_separator(head: bytes, has_quotes: bool, where: str) -> str:
    """The separator of lines that vary in length, where no count of fields can confirm it."""
    text = COMMENT.sub(b"", head)
    present = candidates(re.sub(rb'"[^"]*+"', b"", text) if has_quotes else text)
    marked = [each for each in present if each in _SEPARATORS]
    if len(marked) > 1:
        raise InputError(
            f"The ids in {where} could be separated by {' or '.join(map(repr, marked))}. "
            "Say which with --separator."
        )
    return present[0]


def sample_of(head: bytes, dialect: Dialect) -> Sample:
    text = head.removeprefix("\N{BYTE ORDER MARK}".encode())
    raw = text.splitlines(keepends=True)
    starts = list(itertools.accumulate(map(len, raw), initial=len(head) - len(text)))

    def line(first: int, stop: int, cells: list[str]) -> Line:
        written = b"".join(raw[first:stop]).decode().strip("\r\n")
        return Line(starts[first], starts[stop], written, [cell.strip() for cell in cells])

    records = list(itertools.islice(dialect.records(dialect.block(text)), SAMPLE_LINES))
    if not records and dialect.has_quotes:  # A quote never closes. Reading the rows reports it.
        return replace(sample_of(head, replace(dialect, has_quotes=False)), dialect=dialect)
    lines = list(itertools.starmap(line, records))
    above = range(records[0][0] if records else 0)
    comments = [line(at, at + 1, []) for at in above if COMMENT.match(raw[at])]
    # The last lines say most: above them there may be many lines of titles.
    unmarked = [line for line in lines if not line.text.startswith("#")] or lines
    widths = Counter(len(line.cells) for line in reversed(unmarked[len(unmarked) // 2 :]))
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    return Sample(dialect, comments, lines, width)


def likeliest(samples: Sequence[Sample], reading: Reading) -> Sample:
    splitting = [sample for sample in samples if sample.width > 1]
    marked = [sample for sample in splitting if sample.separator != " "]
    if not marked:
        return splitting[0] if splitting and len(reading.in_file) > 1 else samples[-1]
    most = max(len(sample.rows) for sample in marked)
    steady = [sample for sample in marked if len(sample.rows) == most]
    if len(steady) == 1 or steady[0].separator in _RARE_IN_VALUES:
        return steady[0]
    rivals = [sample.separator for sample in steady]
    clean = [
        sample
        for sample in steady
        if not any(
            rival in row.cells[at]
            for at in reading.id_positions(sample.width)
            for row in sample.rows
            for rival in rivals
        )
    ]
    if len(clean) == 1:
        return clean[0]
    remedy = (
        "Put tabs between them" if is_side_file(reading.columns) else "Say which with --separator"
    )
    raise InputError(
        f"The fields of {reading.where} could be separated by {' or '.join(map(repr, rivals))}, "
        f"as in {steady[0].rows[0].text[:100]!r}. {remedy}."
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
