"""Text in which a line is a list: one user's causes, or a user and then its causes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.columns import Found, bare
from reco.inputs.conversion import BadRow, make_batches
from reco.inputs.csv.dialect import BrokenRow, Dialect
from reco.inputs.csv.layout import refuse_json
from reco.inputs.csv.samples import list_separator
from reco.inputs.csv.text_files import TextFile
from reco.inputs.listing import folder_keys
from reco.inputs.selection import Selection
from reco.inputs.values import trimmed
from reco.storage import buffers, files
from reco.types import Array

_USERS_PER_FILE = 10**10
# A byte order mark, and the hint to Excel that some tools write. Its line end stays, to be counted.
_PREAMBLE = re.compile(rb"(\xef\xbb\xbf)?(sep=.(?=[\r\n]))?")


@dataclass(frozen=True)
class BasketSpan:
    """A whole file. It is never cut, because a basket's user is the number of its line."""

    parses_text: ClassVar[bool] = True

    file: TextFile
    separator: str
    found: tuple[Found, ...]
    """The user, the cause, and any columns that folders give."""
    selection: Selection
    user_offset: int | None
    """Added to a line's number to give its user. None where each line begins with its user."""
    start: int
    rows: int
    """An estimate."""

    @property
    def uri(self) -> str:
        return self.file.uri

    def read(self, batch_rows: int) -> Iterator[Batch]:
        dialect, first_line, after_return = self.file.dialect(self.separator), 1, False
        for offset, block, _ in self.file.blocks(self.separator, self.start, None):
            first_line -= after_return and block.startswith(b"\n")  # A CRLF that was cut in two.
            try:
                cells, lines = _cells(block, dialect)
            except BrokenRow as row:
                raise self.file.broken(row, offset) from None
            yield from self._batches(cells, lines + first_line, batch_rows)
            first_line += _line_ends(block)
            after_return = block.endswith(b"\r") if block else after_return

    def _batches(self, cells: pa.Array, lines: Array, batch_rows: int) -> Iterator[Batch]:
        """From every field of a block, and the number of each one's line."""
        is_cause = np.diff(buffers.offsets_and_bytes(cells)[0]) > 0  # Spreadsheets pad the lines.
        if self.user_offset is None:
            is_user = np.diff(lines, prepend=-1) != 0
            is_cause &= ~is_user
            owners = buffers.from_numpy((np.cumsum(is_user) - 1)[is_cause])
            users = pa.DictionaryArray.from_arrays(
                owners, cells.filter(buffers.from_numpy(is_user))
            )
        else:
            users = buffers.from_numpy(lines[is_cause] + self.user_offset)
        causes = cells.filter(buffers.from_numpy(is_cause))
        user_role, cause_role = (each.column.role for each in self.found[:2])
        for start in range(0, len(causes), batch_rows):
            part = slice(start, start + batch_rows)
            arrays = {user_role: users[part], cause_role: causes[part]}
            try:
                yield from make_batches(
                    arrays,
                    len(causes[part]),
                    self.found,
                    self.selection,
                    self.file.where,
                    from_text=True,
                )
            except BadRow as bad:
                line = lines[is_cause][start + bad.row]
                raise InputError(f"{self.file.where}, line {line:,}, {bad}") from None


def _line_ends(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def _cells(block: bytes, dialect: Dialect) -> tuple[pa.Array, Array]:
    """Every field in a block, trimmed, and the line from 0 (int64) on which its record starts."""
    if dialect.quote in block:
        return _quoted_cells(block, dialect)
    text = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode()
    lines = pc.split_pattern(buffers.from_texts([text]), "\n").flatten()
    if "#" in text:
        lines = pc.replace_substring_regex(lines, "^#+( .*)?$", "")
    fields = pc.split_pattern(lines, dialect.separator.decode())
    cells = trimmed(fields.flatten())
    numbers = buffers.to_numpy(pc.list_parent_indices(fields)).astype(np.int64, copy=False)
    if dialect.separator != b" ":
        return cells, numbers
    is_filled = (
        np.diff(buffers.offsets_and_bytes(cells)[0]) > 0
    )  # A run of spaces is one separator.
    return cells.filter(buffers.from_numpy(is_filled)), numbers[is_filled]


def _quoted_cells(block: bytes, dialect: Dialect) -> tuple[pa.Array, Array]:
    cells: list[str] = []
    numbers: list[int] = []
    line = reached = 0
    for record in dialect.rows(block):
        if _line_ends(text := block[record.start : record.end - 1]):
            dialect.check_quotes(text, record.start)
        line += _line_ends(block[reached : record.start])
        reached = record.start
        cells += (cell.decode() for cell in record.cells)
        numbers += [line] * len(record.cells)
    return trimmed(buffers.from_texts(cells)), np.array(numbers, np.int64)


def basket_spans(
    entry: files.Entry, file_number: int, selection: Selection, text: TextFormat
) -> list[BasketSpan]:
    """The one span of a file, which is `file_number` from 0 among the input's files."""
    file = TextFile(entry.uri, text.encoding, not text.no_quotes, is_side_file=False)
    head, is_whole = file.head()
    refuse_json(head, file.where)
    separator = text.separator or list_separator(head, file.has_quotes, file.where)
    found = [
        Found(column, column.default_name or column.role, at)
        for at, column in enumerate(selection.stored[:2])
    ]
    keys = {bare(key): (key, value) for key, value in folder_keys(entry.uri).items()}
    for column in selection.stored[2:]:
        if (folder := keys.get(bare(column.chosen or ""))) is None:
            raise InputError(
                f"With --layout {text.layout}, {file.where} has no column {column.chosen!r}. "
                f"Leave out {column.flag}."
            )
        found.append(Found(column, folder[0], None, folder[1]))

    size = len(head) if is_whole else max(file.estimated_bytes(entry.size), len(head))
    rows = (head.count(separator.encode()) + _line_ends(head)) * size // len(head)
    user_offset = file_number * _USERS_PER_FILE if text.layout == "baskets" else None
    start = preamble.end() if (preamble := _PREAMBLE.match(head)) else 0
    return [BasketSpan(file, separator, tuple(found), selection, user_offset, start, rows)]
