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

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.columns import Found, is_side_file
from reco.inputs.conversion import BadRow, make_batches
from reco.inputs.csv.dialect import MAX_LINE_BYTES, BrokenRow, Dialect
from reco.inputs.csv.layout import Layout, find_layout
from reco.inputs.csv.text_files import TextFile
from reco.inputs.listing import folder_keys
from reco.inputs.selection import Selection
from reco.inputs.values import trimmed
from reco.storage import buffers, files


@dataclass(frozen=True)
class TextSpan:
    """The records of one file from `start` to `stop`, or to its end."""

    parses_text: ClassVar[bool] = True

    file: TextFile
    layout: Layout
    selection: Selection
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
        wanted = sorted(set(positions.values())) or ["0"]
        for offset, block, is_plain in self.file.blocks(
            self.layout.separator, self.start, self.stop
        ):
            try:
                table = self._parsed(block, is_plain, wanted)
            except BrokenRow as broken:
                raise self.file.broken(broken, offset) from None
            is_row = self._rows_among_headers(table, positions)
            row = 0
            for raw in (table if is_row is None else table.filter(is_row)).to_batches(batch_rows):
                arrays = {role: raw.column(name) for role, name in positions.items()}
                try:
                    yield from make_batches(
                        arrays,
                        len(raw),
                        self.found,
                        self.selection,
                        self.file.where,
                        from_text=True,
                    )
                except BadRow as bad:
                    start = self._start_of(row + bad.row, block, is_row)
                    raise InputError(f"{self.file.place(offset + start)} {bad}") from None
                row += len(raw)

    def _start_of(self, row: int, block: bytes, is_row: pa.Array | None) -> int:
        """The offset in `block` of a row, counted from 0 without blanks, comments or headers."""
        if is_row is not None:
            row = int(np.flatnonzero(buffers.to_numpy(is_row))[row])
        records = self.file.dialect(self.layout.separator).rows(block)
        return next((record.start for record in itertools.islice(records, row, None)), 0)

    def _parsed(self, block: bytes, is_plain: bool, wanted: list[str]) -> pa.Table:
        dialect, width = self.file.dialect(self.layout.separator), self.layout.width
        if is_plain:
            try:
                return _parse(dialect.plain_for_arrow(block), dialect, width, wanted)
            except pa.ArrowInvalid:
                pass  # A line of blanks, or a broken row: the slower way tells which, and where.
        return _parse(dialect.respelled_for_arrow(block, width), dialect, width, wanted)

    def _rows_among_headers(self, table: pa.Table, positions: dict[str, str]) -> pa.Array | None:
        """False at each header that `cat` left between files. None if there is no such header."""
        names = {positions[role]: name for role, name in self.layout.header_ids}
        columns = {position: buffers.whole(table[position]) for position in names}
        if not names or not all(_may_hold(columns[at], name) for at, name in names.items()):
            return None
        lowered = buffers.from_texts([name.lower() for name in names.values()])
        which = [
            pc.index_in(pc.utf8_lower(trimmed(column)), lowered) for column in columns.values()
        ]
        is_header = functools.reduce(pc.and_, [each.is_valid() for each in which])
        if not is_header.true_count:
            return None
        for order in set(zip(*(each.filter(is_header).to_pylist() for each in which), strict=True)):
            if order != tuple(range(len(names))):
                raise InputError(
                    f"Further down, {self.file.where} has a header with its columns in another "
                    "order. Give the files that were joined one by one."
                )
        return pc.invert(is_header)


def _may_hold(texts: pa.Array, name: str) -> bool:
    """A quick test, which a column of numbers fails."""
    letters = re.findall("[A-Za-z_]", name) or not name.isascii()
    return bool(letters) and int(buffers.offsets_and_bytes(texts)[1].max(initial=0)) >= ord("A")


def _parse(block: bytes, dialect: Dialect, width: int, wanted: list[str]) -> pa.Table:
    """As strings: Arrow's own integers would take 007 and 0x7 for 7."""
    return pyarrow.csv.read_csv(
        pa.BufferReader(block or b"\n"),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=list(map(str, range(width)))
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter.decode(),
            quote_char=dialect.has_quotes and '"',
            newlines_in_values=dialect.quote in block,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=[],
        ),
    )


def text_spans(
    entry: files.Entry,
    opened: pa.NativeFile,
    selection: Selection,
    text: TextFormat,
    piece_rows: int,
) -> list[TextSpan]:
    """Spans of about `piece_rows` rows. A file that cannot be entered midway is one span."""
    file = TextFile(
        entry.uri,
        text.encoding,
        not text.no_quotes,
        is_side_file(selection.stored),
        selection.stored[0].flag.startswith("--items"),
    )
    head, is_whole = file.head()
    layout = find_layout(head, selection.stored, text, folder_keys(entry.uri), file.where)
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
    size = len(head) if is_whole else max(file.estimated_bytes(entry.size), len(head))
    starts = [layout.start]
    if file.is_seekable:
        count = round((size - layout.start) / row_bytes / piece_rows)
        aims = np.linspace(layout.start, size, count, endpoint=False)[1:].astype(int).tolist()
        starts += _record_starts(opened, file.dialect(layout.separator), aims, entry.size)
    return [
        TextSpan(
            file,
            layout,
            selection,
            start,
            stop,
            max(round(((stop or size) - start) / row_bytes), 1),
        )
        for start, stop in itertools.zip_longest(starts, starts[1:])
    ]


def _record_starts(
    opened: pa.NativeFile, dialect: Dialect, aims: Sequence[int], size: int
) -> list[int]:
    """The start of a record soon after each offset, where one is certain."""
    starts, reached = [], 0
    for aim in aims:
        if aim >= reached:
            window = opened.read_at(min(2 * MAX_LINE_BYTES, size - aim), aim)
            start = dialect.certain_start(window + b"\n")
            reached = aim + (start or MAX_LINE_BYTES)
            if start and reached < size:
                starts.append(reached)
    return starts


def notice_of(spans: Sequence[TextSpan]) -> str | None:
    """What the user should know about how the files' first lines were read."""
    notices = list(dict.fromkeys(span.layout.notice for span in spans if span.layout.notice))
    if not notices:
        return None
    return notices[0] + f" Likewise in {len(notices) - 1:,} more files." * (len(notices) > 1)


def check_together(spans: Sequence[TextSpan]) -> None:
    """Refuse files that contradict each other."""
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
