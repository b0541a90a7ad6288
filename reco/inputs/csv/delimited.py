"""Delimited text files: cut by bytes at the starts of records, and parsed by Arrow in blocks."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from reco.errors import InputError
from reco.inputs.csv.dialect import MAX_LINE_BYTES, Block, Dialect, count_lines, line_ends
from reco.inputs.csv.layout import Layout, find_layout
from reco.inputs.csv.samples import is_column_name, is_number, resembles
from reco.inputs.csv.text_files import OPEN_QUOTE, TextFile
from reco.inputs.selection import Selection
from reco.inputs.spans import Raw, Span
from reco.inputs.values import holds, trimmed
from reco.storage import buffers


@dataclass(frozen=True)
class TextSpan(Span):
    """The records of one file from `start` to `stop`, or to its end."""

    parses_text: ClassVar[bool] = True

    file: TextFile
    layout: Layout
    start: int
    stop: int | None

    def raw(self, batch_rows: int) -> Iterator[Raw]:
        positions = {f.column.role: str(f.position) for f in self.found if f.position is not None}
        for block in self.file.blocks(self.layout.dialect, self.start, self.stop):
            table = self._parsed(block, sorted(set(positions.values())) or ["0"])
            if (is_row := self._rows_among_headers(block, table, positions)) is not None:
                table = table.filter(is_row)
            place = functools.partial(self._place, block, is_row)
            yield from Raw.of_table(table, positions, batch_rows, place)

    def _place(self, block: Block, is_row: pa.Array | None, row: int) -> str:
        """`row` counts from 0, without blanks, comments or headers."""
        if is_row is not None:
            row = int(np.flatnonzero(buffers.to_numpy(is_row))[row])
        lines = (line for line, _, _ in self.layout.dialect.records(block))
        return self.file.place(block.offset, next(itertools.islice(lines, row, None), 0))

    def _parsed(self, block: Block, wanted: list[str]) -> pa.Table:
        dialect, width = self.layout.dialect, self.layout.width
        try:
            table = _parse(block, dialect, width, wanted)
        except pa.ArrowInvalid:
            self._check_line_breaks(block)
            for line, _, cells in dialect.records(block):
                if len(cells) != width and "".join(cells).strip():
                    count = f"{len(cells)} field{'s' * (len(cells) != 1)}"
                    raise self.file.broken(
                        self.file.place(block.offset, line),
                        block.raw.splitlines()[line],
                        f"it has {count} where the file has {width}",
                    ) from None
            raise
        if len(block.quotes) and len(table) < count_lines(block.raw):
            self._check_line_breaks(block)
        return table

    def _check_line_breaks(self, block: Block) -> None:
        """Refuse a quote that spans lines and ends in mid-field, or that has swallowed rows."""
        dialect, raw, ends = self.layout.dialect, block.raw, line_ends(block.raw)
        passed = block.quotes.searchsorted(ends)
        closing = np.unique(passed[passed % 2 == 1])
        starts = np.append(0, ends[passed % 2 == 0] + 1)
        records = starts.searchsorted(block.quotes.take(closing)) - 1
        is_closed = dialect.closes_a_field(raw, block.quotes.take(closing))
        for record, closes in zip(records.tolist(), is_closed.tolist(), strict=True):
            text = raw[starts[record] : starts[record + 1]]
            if not closes or self._are_rows(text):
                reason = "a quote joins it to the next lines, which look like rows"
                place = self.file.place(block.offset + int(starts[record]))
                raise self.file.broken(place, text, reason if closes else OPEN_QUOTE)

    def _are_rows(self, record: bytes) -> bool:
        """Whether each line would be a row if quotes were characters, and is not prose."""
        separator = self.layout.dialect.separator
        if record.count(separator.encode()) < 2 * (self.layout.width - 1):
            return False
        lines = [line.decode(errors="replace") for line in record.splitlines() if line.strip()]
        first, *others = rows = [line.split(separator) for line in lines]
        if not others or any(len(cells) != self.layout.width for cells in rows):
            return False
        at = min(
            (f.position for f in self.found if f.column.kind == "id" and f.position is not None),
            default=0,
        )
        is_prose = f"{separator} " not in lines[0] and all(
            f"{separator} " in each for each in lines[1:]
        )
        return not is_prose and resembles(first, others, [at])

    def _rows_among_headers(
        self, block: Block, table: pa.Table, positions: dict[str, str]
    ) -> pa.Array | None:
        """False at each header that `cat` left between files. None if there is no such header."""
        names = {positions[role]: name for role, name in self.layout.header_ids}
        columns = {position: buffers.whole(table[position]) for position in names}
        words = {name.lower() for name in (*names.values(), *self.layout.header) if name}
        if not names or not all(_may_hold(each, words) for each in columns.values()):
            return None
        lowered = buffers.from_texts(list(words))
        named = [pc.is_in(pc.utf8_lower(trimmed(each)), lowered) for each in columns.values()]
        suspects = np.flatnonzero(buffers.to_numpy(functools.reduce(pc.and_, named)))
        if not len(suspects):
            return None
        whole = self._parsed(block, list(map(str, range(self.layout.width))))
        found = whole.take(buffers.from_numpy(suspects)).columns
        rows = list(zip(*(trimmed(buffers.whole(c)).to_pylist() for c in found), strict=True))
        headers = {cells for cells in set(rows) if self._is_header(cells, names)}
        is_row = np.ones(len(table), bool)
        is_row[suspects] = [cells not in headers for cells in rows]
        return buffers.from_numpy(is_row)

    def _is_header(self, cells: tuple[str, ...], names: dict[str, str]) -> bool:
        """For a line whose ids are all names of columns, as data may well be.

        It must repeat the whole header. Another case counts only where that is no likely chance,
        and other names beside the ids only where both ids have names that columns commonly have.
        """
        header, lowered = self.layout.header, [cell.lower() for cell in cells]
        any_case = len(header) > 1 and max(map(len, header)) > 1
        if sorted(cells) == sorted(header) or (
            any_case and sorted(lowered) == sorted(map(str.lower, header))
        ):
            names = {
                str(f.position): header[f.position] for f in self.found if f.position is not None
            }
        elif any(map(is_number, cells)) or (
            header and sum(map(is_column_name, names.values())) < 2
        ):
            return False
        if any(lowered[int(at)] != name.lower() for at, name in names.items()):
            raise InputError(
                f"Further down, {self.file.where} has a header with its columns in another "
                "order. Give the files that were joined one by one."
            )
        return True


def _may_hold(texts: pa.Array, names: set[str]) -> bool:
    """A quick test, which numbers fail, and most text: it must have all of some name's letters."""
    has = functools.cache(lambda letter: holds(texts, (letter + letter.upper()).encode()))
    spelled = (all(map(has, re.findall("[a-z_]", name))) for name in names if not is_number(name))
    return int(buffers.offsets_and_bytes(texts)[1].max(initial=0)) >= ord("A") and any(spelled)


def _parse(block: Block, dialect: Dialect, width: int, wanted: list[str]) -> pa.Table:
    """As strings: Arrow's own integers would take 007 and 0x7 for 7."""
    names, types = list(map(str, range(width))), dict.fromkeys(wanted, pa.string())
    return pyarrow.csv.read_csv(
        pa.BufferReader(text := block.text or b"\n"),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.has_quotes and '"',
            newlines_in_values=len(block.quotes) > 0,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=wanted),
    )


def text_spans(file: TextFile, selection: Selection, piece_rows: int) -> list[TextSpan]:
    head, is_whole = file.head()
    layout = find_layout(head, selection.stored, selection.text, file)
    if layout is None and not is_whole:
        raise InputError(
            f"{file.where} has no row in its first {MAX_LINE_BYTES:,} bytes, the limit for "
            "comments above the header. Remove them."
        )
    body = head[layout.start :] if layout else b""
    if layout is None or (is_whole and not body.strip()):
        return []

    lines = body.count(b"\n") or body.count(b"\r")
    span = functools.partial(TextSpan, file.entry.uri, layout.found, selection)
    cuts = file.cut(layout.dialect, layout.start, lines, len(body), piece_rows)
    return [span(rows, file, layout, start, stop) for start, stop, rows in cuts]


def notice_of(spans: Sequence[TextSpan]) -> str | None:
    """What the user should know about how the files' first lines were read."""
    notices = list(dict.fromkeys(span.layout.notice for span in spans if span.layout.notice))
    if not notices:
        return None
    return notices[0] + f" Likewise in {len(notices) - 1:,} more files." * (len(notices) > 1)


def check_together(spans: Sequence[TextSpan]) -> None:
    """Refuse files that contradict each other."""
    bare = next((span for span in spans if not span.layout.header), None)
    if bare is None:
        return
    for span in spans:
        for named, assumed in zip(span.found, bare.found, strict=True):
            if span.layout.header and named.position != assumed.position:
                raise InputError(
                    f"{bare.file.where} has no header, and {span.file.where} has {named.name!r} "
                    f"in an unusual place. Give {named.column.flag} a position, or give every "
                    "file a header."
                )
