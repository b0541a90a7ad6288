"""Delimited text files: cut by bytes at the starts of records, and parsed by Arrow in blocks."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.csv

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs.batches import Batch, make_batch
from reco.inputs.columns import Column, Found
from reco.inputs.dialect import MAX_LINE_BYTES, BrokenRow, dialect_of
from reco.inputs.id_values import trimmed
from reco.inputs.layout import Layout, find_layout
from reco.inputs.listing import folder_keys
from reco.inputs.samples import SAMPLE_LINES
from reco.inputs.text_files import TextFile
from reco.progress import say
from reco.storage import buffers, files

_HEAD_BYTES = 1 << 16
_USUAL_COMPRESSION = 3


@dataclass(frozen=True)
class TextSpan:
    """The records of one file from `start` to `stop`, or to its end."""

    parses_text: ClassVar[bool] = True

    file: TextFile
    layout: Layout
    start: int
    stop: int | None
    rows: int
    """An estimate."""

    @property
    def uri(self) -> str:
        return self.file.uri

    @property
    def found(self) -> tuple[Found, ...]:
        return self.layout.found

    def read(self, batch_rows: int) -> Iterator[Batch]:
        positions = {f.column.role: str(f.position) for f in self.found if f.position is not None}
        for table in self._tables(sorted(set(positions.values())) or ["0"]):
            for raw in self._without_headers(table, positions).to_batches(batch_rows):
                arrays = {role: raw.column(name) for role, name in positions.items()}
                yield make_batch(arrays, raw.num_rows, self.found, self.file.where, from_text=True)

    def _tables(self, wanted: list[str]) -> Iterator[Any]:
        """One table of strings for each block. A block is as large as the longest line allowed."""
        dialect = dialect_of(self.layout.separator)
        offset, rest = self.start, b""
        with self.file.opened(self.start, self.stop, to_the_end=True) as stream:
            while (more := stream.read(MAX_LINE_BYTES - len(rest))) or rest:
                block = rest + (more or b"\n")
                end, is_plain = dialect.whole_records(block)
                block, rest = block[:end], block[end:]
                try:
                    if not end and (not more or len(rest) >= MAX_LINE_BYTES):
                        raise dialect.unfinished(rest)
                    self.file.check_decodes(block, offset)
                    table = self._parsed(block, is_plain, wanted)
                except BrokenRow as row:
                    raise self.file.broken(row, offset) from None
                offset += end
                yield table

    def _parsed(self, block: bytes, is_plain: bool, wanted: list[str]) -> Any:
        dialect, width = dialect_of(self.layout.separator), self.layout.width
        if is_plain:
            try:
                return _parse(dialect.plain_for_arrow(block), dialect.delimiter, width, wanted)
            except pa.ArrowInvalid:
                pass  # A line of blanks, or a broken row: the slower way tells which, and where.
        return _parse(dialect.respelled_for_arrow(block, width), dialect.delimiter, width, wanted)

    def _without_headers(self, table: Any, positions: dict[str, str]) -> Any:
        """Drop the headers that `cat` leaves between files."""
        names = {positions[role]: name for role, name in self.layout.header_ids}
        columns = {position: buffers.whole(table[position]) for position in names}
        if not names or not all(_may_hold(columns[at], name) for at, name in names.items()):
            return table
        import pyarrow.compute as pc

        lowered = buffers.from_texts([name.lower() for name in names.values()])
        which = [
            pc.index_in(pc.utf8_lower(trimmed(column)), lowered) for column in columns.values()
        ]
        is_header = functools.reduce(pc.and_, [each.is_valid() for each in which])
        if not is_header.true_count:
            return table
        for order in set(zip(*(each.filter(is_header).to_pylist() for each in which), strict=True)):
            if order != tuple(range(len(names))):
                raise InputError(
                    f"Further down, {self.file.where} has a header with its columns in another "
                    "order. Give the files that were joined one by one."
                )
        return table.filter(pc.invert(is_header))


def _may_hold(texts: Any, name: str) -> bool:
    """A quick test, which a column of numbers fails."""
    letters = re.findall("[A-Za-z_]", name) or not name.isascii()
    return bool(letters) and int(buffers.offsets_and_bytes(texts)[1].max(initial=0)) >= ord("A")


def _parse(block: bytes, delimiter: bytes, width: int, wanted: list[str]) -> Any:
    """As strings: Arrow's own integers would take 007 and 0x7 for 7."""
    return pyarrow.csv.read_csv(
        pa.BufferReader(block or b"\n"),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=list(map(str, range(width)))
        ),
        pyarrow.csv.ParseOptions(delimiter=delimiter.decode(), newlines_in_values=b'"' in block),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=[],
        ),
    )


def text_spans(
    entry: files.Entry, opened: Any, columns: Sequence[Column], text: TextFormat, piece_rows: int
) -> list[TextSpan]:
    """Spans of about `piece_rows` rows. A file that cannot be entered midway is one span."""
    file = TextFile(entry.uri, text.encoding)
    head, is_whole = _head(file)
    layout = find_layout(head, columns, text, folder_keys(entry.uri), file.where)
    if layout is None and not is_whole:
        raise InputError(
            f"{file.where} has no row in its first {MAX_LINE_BYTES:,} bytes, the limit for "
            "comments above the header. Remove them."
        )
    body = head[layout.start :] if layout else b""
    if layout is None or (is_whole and not body.strip()):
        return []

    lines = max(body.count(b"\n") or body.count(b"\r"), 1)
    row_bytes = max(len(body) / lines, 2)
    size = entry.size * (_USUAL_COMPRESSION if file.compression else 1)
    size = len(head) if is_whole else max(size, len(head))
    starts = [layout.start]
    if file.is_seekable:
        count = round((size - layout.start) / row_bytes / piece_rows)
        aims = np.linspace(layout.start, size, count, endpoint=False)[1:].astype(int).tolist()
        starts += _record_starts(opened, layout.separator, aims, entry.size)
    return [
        TextSpan(file, layout, start, stop, max(round(((stop or size) - start) / row_bytes), 1))
        for start, stop in itertools.zip_longest(starts, starts[1:])
    ]


def _head(file: TextFile) -> tuple[bytes, bool]:
    """Whole lines from the start, and whether they are the whole file."""
    with file.opened() as stream:
        head = stream.read(_HEAD_BYTES)
        is_whole = len(head) < _HEAD_BYTES
        rows = itertools.islice(re.finditer(rb"[\r\n][^#\r\n]", head), SAMPLE_LINES + 1)
        if not is_whole and len(list(rows)) <= SAMPLE_LINES:
            head += stream.read(MAX_LINE_BYTES - _HEAD_BYTES)
            is_whole = len(head) < MAX_LINE_BYTES
    end = len(head) if is_whole else max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
    if head and not end:
        raise file.broken(dialect_of(",").unfinished(head), 0)
    file.check_decodes(head[:end], 0)
    return head[:end] + b"\n", is_whole


def _record_starts(opened: Any, separator: str, aims: Sequence[int], size: int) -> list[int]:
    """The start of a record soon after each offset, where one is certain."""
    dialect, starts, reached = dialect_of(separator), [], 0
    for aim in aims:
        if aim >= reached:
            window = opened.read_at(min(2 * MAX_LINE_BYTES, size - aim), aim)
            start = dialect.certain_start(window + b"\n")
            reached = aim + (start or MAX_LINE_BYTES)
            if start and reached < size:
                starts.append(reached)
    return starts


def check_together(spans: Sequence[TextSpan]) -> None:
    """Report what was skipped above the rows, and refuse files that contradict each other."""
    notices = list(dict.fromkeys(span.layout.notice for span in spans if span.layout.notice))
    if notices:
        say(notices[0] + f" Likewise in {len(notices) - 1:,} more files." * (len(notices) > 1))

    bare = next((span for span in spans if not span.layout.has_header), None)
    if bare is None:
        return
    for span in spans:
        for named, assumed in zip(span.found, bare.found, strict=True):
            if span.layout.has_header and named.position != assumed.position:
                raise InputError(
                    f"{bare.file.where} has no header, and {span.file.where} has {named.name!r} "
                    f"in an unusual place. Give {named.column.flag} a position, or give every "
                    "file a header."
                )
