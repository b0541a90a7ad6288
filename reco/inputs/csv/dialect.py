"""Where records and fields begin and end in delimited text, given its separator.

Arrow parses the text. This module finds the places at which it may be cut, and respells the few
records that Arrow would read wrongly or not at all.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MAX_LINE_BYTES = 1 << 20
NO_SEPARATOR = "\N{INFORMATION SEPARATOR ONE}"

_QUOTED_REST = rb'(?:[^"]++|"")*+"'
_COMMENT = rb"#++(?: [^\r\n]*+)?(?=[\r\n])"
_LINE_END = re.compile(rb"[\r\n]")
_OPEN_QUOTE = "a quote opens here and is not closed where a field ends"


class BrokenRow(Exception):
    def __init__(self, offset: int, text: bytes, reason: str) -> None:
        super().__init__(reason)
        self.offset = offset
        self.text = _LINE_END.split(text[:100])[0].decode(errors="replace")


class RaggedRow(BrokenRow):
    """It has more or fewer fields than the others."""


@dataclass(frozen=True)
class Record:
    start: int
    end: int
    cells: list[bytes]
    is_closed: bool
    """If not, a quote stays open to the end of the block, and this is only the first line."""


class Dialect:
    """Blocks given to it start at a record. Any of CR and LF ends one; empty records are blank."""

    def __init__(self, separator: str, has_quotes: bool = True) -> None:
        self.has_quotes = has_quotes
        self.quote = b'"' if has_quotes else b"\0"
        """Without quoting, a byte that text never holds."""
        self.separator = separator.encode()
        self.delimiter = self.separator if len(self.separator) == 1 else NO_SEPARATOR.encode()
        """The single byte between the fields that Arrow is given."""
        between = re.escape(self.separator)
        blank = rb"[ ]" if separator == "\t" else rb"[\t]" if separator == " " else rb"[ \t]"
        single = len(self.separator) == 1
        plain = rb"[^%b\r\n]*+" % between if single else rb"(?:(?!%b)[^\r\n])*+" % between
        field = rb'(?:%b*+"%b|(?!%b*+"))%b' % (blank, _QUOTED_REST, blank, plain)
        more_fields = rb"(?:%b%b)*+" % (between, field)
        record = rb"(?:%b|%b%b)[\r\n]" % (_COMMENT, field, more_fields)
        self._record = self._compile(record)
        self._records = self._compile(rb"(?:%b)*+" % record)
        self._record_from_inside = self._compile(_QUOTED_REST + plain + more_fields + rb"[\r\n]")
        self._cell = self._compile(rb'(?:%b*+("%b))?(%b)' % (blank, _QUOTED_REST, plain))
        # What Arrow reads as we mean it.
        if separator == " ":
            self._usual_field = rb'(?:"%b|[^ \t"\r\n]++)' % _QUOTED_REST
        elif single:
            self._usual_field = rb'(?:"%b|(?!%b*+")%b)' % (_QUOTED_REST, blank, plain)
        else:
            self._usual_field = rb'(?:(?!%b)[^"\r\n])*+' % between

    def _compile(self, pattern: bytes) -> re.Pattern[bytes]:
        return re.compile(pattern.replace(b'"', self.quote))

    def records(self, block: bytes, start: int = 0) -> Iterator[Record]:
        """Every record but the blank ones, comments included. The block ends in a line end."""
        while start < len(block):
            closed = self._record.match(block, start)
            matched = closed or _LINE_END.search(block, start)
            end = matched.end() if matched else len(block)
            if text := block[start:end].strip(b"\r\n"):
                cells = self.cells(text)
                if text.strip(b" \t") or len(cells) > 1:
                    yield Record(start, end, cells, bool(closed))
            start = end

    def rows(self, block: bytes) -> Iterator[Record]:
        """The records that are not comments."""
        is_comment = re.compile(_COMMENT).match
        return (record for record in self.records(block) if not is_comment(block, record.start))

    def cells(self, text: bytes) -> list[bytes]:
        """The unquoted fields of one record, given without its line end."""
        if self.quote not in text:
            cells = text.split(self.separator)
            return [cell for cell in cells if cell] if self.separator == b" " else cells
        return [
            quoted[1:-1].replace(b'""', b'"') if quoted and not rest.strip() else quoted + rest
            for quoted, rest in self._raw_cells(text)
        ]

    def _raw_cells(self, text: bytes) -> Iterator[tuple[bytes, bytes]]:
        start = 0
        while start <= len(text) and (cell := self._cell.match(text, start)):
            if cell[0] or self.separator != b" ":
                yield cell[1] or b"", cell[2]
            start = cell.end() + len(self.separator)

    def whole_records(self, block: bytes) -> tuple[int, bool]:
        """How many bytes hold whole records, and whether their quoting and comments are plain."""
        end = _last_line_end(block, len(block))
        if b"#" in block and _has_comment(block):
            return self._end_of_records(block, 0, end), False
        if self.quote not in block:
            return end, True
        quotes = self._strict_quotes(block, end)
        if quotes is None:
            return self._end_of_records(block, 0, end), False
        while (before := int(quotes.searchsorted(end))) % 2:
            end = _last_line_end(block, int(quotes[before - 1]))
        return end, True

    def _strict_quotes(self, block: bytes, end: int) -> NDArray[np.intp] | None:
        """The quotes' positions, if each opens or closes a field: then their count tells which."""
        if self.separator != self.delimiter or self.separator == b" ":
            return None
        data = np.frombuffer(block, np.uint8, end)
        quotes = np.flatnonzero(data == ord(self.quote))
        is_edge = np.zeros(256, bool)
        is_edge[list(self.separator + b'"\r\n')] = True
        # Before the first byte, index -1 finds the last, which is a line end.
        outside = np.concatenate([quotes[0::2] - 1, quotes[1::2] + 1])
        return quotes if is_edge.take(data.take(outside)).all() else None

    def _end_of_records(self, block: bytes, start: int, stop: int) -> int:
        matched = self._records.match(block, start, stop)
        return matched.end() if matched else start

    def certain_start(self, window: bytes) -> int | None:
        """A record's start in bytes from anywhere in a file, if one is certain.

        The first line that starts in the window starts either a record or inside a quoted field.
        Both readings are followed until they meet, or until one needs a record past the limit.
        The window holds twice that limit, or the rest of the file.
        """
        line_end = _LINE_END.search(window, 0, MAX_LINE_BYTES)
        if not line_end:
            return None
        start = line_end.end()
        if window.find(self.quote, start, start + MAX_LINE_BYTES) < 0:
            return start
        from_inside = self._record_from_inside.match(window, start, start + MAX_LINE_BYTES)
        if not from_inside:
            return start
        behind, ahead = start, from_inside.end()
        while (behind := self._end_of_records(window, behind, ahead)) != ahead:
            crossing = self._record.match(window, behind)
            if not crossing:
                return None
            behind, ahead = ahead, crossing.end()
        return ahead

    def plain_for_arrow(self, block: bytes) -> bytes:
        """A block that `whole_records` called plain, with one `delimiter` between fields."""
        if self.separator != b" ":
            return (
                block.replace(self.separator, self.delimiter) if len(self.separator) > 1 else block
            )
        gaps = np.frombuffer(block, np.uint8) <= ord(" ")
        if (gaps[1:] & gaps[:-1]).any():
            while b"  " in block:
                block = block.replace(b"  ", b" ")
            for end in (b"\n", b"\r"):
                block = block.replace(b" " + end, end).replace(end + b" ", end)
        return block.removeprefix(b" ")

    def respelled_for_arrow(self, block: bytes, width: int) -> bytes:
        """Any block of whole records, without comments and with strict quoting, or `BrokenRow`."""
        field, between = self._usual_field, re.escape(self.separator)
        usual = rb"(?:(?!%b)%b(?:%b%b){%d}[\r\n]++)*+" % (
            _COMMENT,
            field,
            between,
            field,
            width - 1,
        )
        skip_usual = self._compile(usual).match
        parts, start = [], 0
        while (run := skip_usual(block, start)) and start < len(block):
            parts.append(run[0].replace(self.separator, self.delimiter))
            start = run.end()
            if start < len(block):
                record = self._record.match(block, start)
                if not record:
                    raise BrokenRow(start, block[start:], _OPEN_QUOTE)
                parts.append(self._respelled(record[0], start, width))
                start = record.end()
        return b"".join(parts)

    def _respelled(self, record: bytes, start: int, width: int) -> bytes:
        if not record.strip() or re.match(_COMMENT, record):
            return b""
        text = record[:-1]
        self.check_quotes(text, start)
        cells = self.cells(text)
        if len(cells) != width:
            count = f"{len(cells)} field{'s' * (len(cells) != 1)}"
            raise RaggedRow(start, text, f"it has {count} where the file has {width}")
        if not self.has_quotes:
            return self.delimiter.join(cells) + b"\n"
        return self.delimiter.join(b'"%b"' % cell.replace(b'"', b'""') for cell in cells) + b"\n"

    def check_quotes(self, text: bytes, start: int) -> None:
        """Refuse a record whose quote spans lines and then closes in the middle of a field."""
        if any(rest.strip() and _LINE_END.search(q) for q, rest in self._raw_cells(text)):
            raise BrokenRow(start, text, _OPEN_QUOTE)

    def unfinished(self, rest: bytes) -> BrokenRow:
        """Why no whole record stands at the start of these bytes."""
        limit = f"{MAX_LINE_BYTES:,} bytes"
        if _LINE_END.search(rest):
            return BrokenRow(0, rest, f"{_OPEN_QUOTE}, within the limit of {limit} a row")
        return BrokenRow(0, rest, f"it is longer than the limit of {limit}")


dialect_of = functools.cache(Dialect)


def _last_line_end(block: bytes, stop: int) -> int:
    feed = block.rfind(b"\n", 0, stop)
    return max(feed, block.rfind(b"\r", feed + 1, stop)) + 1


def _has_comment(block: bytes) -> bool:
    # The lookbehind comes second, so that the search can skip ahead to each "#".
    return bool(re.search(rb"#(?<![^\r\n]#)#*+[ \r\n]", block))
