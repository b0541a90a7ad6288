"""Text in which a line is a list: one user's items, or a user and then its items."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.errors import InputError
from reco.inputs.columns import Found, bare
from reco.inputs.csv.dialect import Block, Dialect, count_lines
from reco.inputs.csv.layout import refuse_json
from reco.inputs.csv.samples import is_column_name, list_separator, sample_of
from reco.inputs.csv.text_files import OPEN_QUOTE, TextFile
from reco.inputs.listing import folder_keys
from reco.inputs.selection import Selection
from reco.inputs.spans import Raw, Span
from reco.inputs.values import trimmed
from reco.storage import buffers
from reco.types import Array

_USERS_PER_FILE = 10**10
# A byte order mark, and the hint to Excel that some tools write. Its line end stays, to be counted.
_PREAMBLE = re.compile(rb"(\xef\xbb\xbf)?(sep=.(?=[\r\n]))?")


@dataclass(frozen=True)
class BasketSpan(Span):
    """A whole file. It is never cut, because a basket's user is the number of its line."""

    parses_text: ClassVar[bool] = True

    file: TextFile
    dialect: Dialect
    user_offset: int | None
    """Added to a line's number to give its user. None where each line begins with its user."""
    start: int

    def raw(self, batch_rows: int) -> Iterator[Raw]:
        first_line, after_return = 1, False
        for block in self.file.blocks(self.dialect, self.start, None):
            first_line -= after_return and block.raw.startswith(b"\n")  # A CRLF, cut in two.
            cells, lines = self._cells(block)
            yield self._rows(cells, lines + first_line)
            first_line += count_lines(block.raw)
            after_return = block.raw.endswith(b"\r") if block.raw else after_return

    def _cells(self, block: Block) -> tuple[pa.Array, Array]:
        """Every field in a block, trimmed, and its line from 0 (int64)."""
        if b'"' not in block.text:
            text = block.text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode()
            lines = pc.split_pattern(buffers.from_texts([text]), "\n").flatten()
            fields = pc.split_pattern(lines, self.dialect.delimiter)
            return trimmed(fields.flatten()), buffers.to_numpy(pc.list_parent_indices(fields))
        records = list(self.dialect.records(block))
        for line in (first for first, stop, _ in records if stop > first + 1):
            place = self.file.place(block.offset, line)
            raise self.file.broken(place, block.raw.splitlines()[line], OPEN_QUOTE)
        numbers = np.array([line for line, _, cells in records for _ in cells], np.int64)
        return trimmed(buffers.from_texts([c for *_, cells in records for c in cells])), numbers

    def _rows(self, cells: pa.Array, lines: Array) -> Raw:
        """From every field of a block, and the number of each one's line."""
        is_item = np.diff(buffers.offsets_and_bytes(cells)[0]) > 0  # Spreadsheets pad the lines.
        if self.user_offset is None:
            is_user = np.diff(lines, prepend=-1) != 0
            is_item &= ~is_user
            owners = buffers.from_numpy((np.cumsum(is_user) - 1)[is_item])
            first_cells = cells.filter(buffers.from_numpy(is_user))
            users = pa.DictionaryArray.from_arrays(owners, first_cells)
        else:
            users = buffers.from_numpy(lines[is_item] + self.user_offset)
        items = cells.filter(buffers.from_numpy(is_item))
        arrays = {each.column.role: a for each, a in zip(self.found, (users, items), strict=False)}
        return Raw(arrays, len(items), lambda n: f"{self.file.where}, line {lines[is_item][n]:,},")


def basket_spans(file: TextFile, file_number: int, selection: Selection) -> list[BasketSpan]:
    """The one span of a file, which is `file_number` from 0 among the input's files."""
    head, text = file.head()[0], selection.text
    refuse_json(head, file.where)
    given = "\t" if file.packing == "xlsx" else text.separator
    has_quotes = not text.no_quotes
    dialect = Dialect(given or list_separator(head, has_quotes, file.where), has_quotes)
    for first in sample_of(head, dialect).lines[:1]:
        if all(map(is_column_name, first.cells)) and not text.no_header:
            raise InputError(
                f"{file.where} begins with the header {first.text[:100]!r}, and --layout "
                f"{text.layout} has none. Begin that line with '# ', or give --no-header."
            )
    found = [Found(c, c.default_name or c.role, at) for at, c in enumerate(selection.stored[:2])]
    keys = {bare(key): (key, value) for key, value in folder_keys(file.entry).items()}
    for column in selection.stored[2:]:
        if (folder := keys.get(bare(column.chosen or ""))) is None:
            raise InputError(
                f"With --layout {text.layout}, {file.where} has no column {column.chosen!r}. "
                f"Leave out {column.flag}."
            )
        found.append(Found(column, folder[0], None, folder[1]))

    cells = head.count(dialect.separator.encode()) + count_lines(head)
    [(_, _, rows)] = file.cut(dialect, 0, cells, len(head), None)
    offset = file_number * _USERS_PER_FILE if text.layout == "baskets" else None
    start = preamble.end() if (preamble := _PREAMBLE.match(head)) else 0
    return [BasketSpan(file.entry.uri, (*found,), selection, rows, file, dialect, offset, start)]
