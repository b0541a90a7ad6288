"""Where delimited text may be cut, and the few respellings that Arrow needs before it parses it.

Arrow parses the rows. Python's `csv` reads what Arrow cannot: lines of varying width, and the line
number of a row.
"""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reco.types import Array, Mask

MAX_LINE_BYTES = 1 << 20
NO_SEPARATOR = "\N{INFORMATION SEPARATOR ONE}"
# The lookbehind comes second, so that the search can skip ahead to each "#".
COMMENT = re.compile(rb"#(?<![^\r\n]#)#*+(?: [^\r\n]*+)?(?=[\r\n])")

_NONE = np.empty(0, np.intp)


@dataclass(frozen=True)
class Block:
    """Whole records, from byte `offset` of a file."""

    offset: int
    raw: bytes
    """With zero bytes in place of comments."""
    quotes: Array
    """Positions in `raw`. Quoting opens at the first, closes at the second, and so on."""
    text: bytes
    """The same lines as a library reads them: no comments, and one `delimiter` between fields."""


@dataclass(frozen=True)
class Dialect:
    """Text given to it starts at a record. Any of CR and LF ends one."""

    separator: str
    has_quotes: bool = True

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else NO_SEPARATOR

    def block(self, data: bytes, offset: int = 0) -> Block:
        """As many whole records as `data` holds."""
        raw = self._without_comments(data[: _last_line_end(data, len(data))])
        quotes, is_strict = self._quotes(raw)
        if len(quotes) and b'\\"' in raw:  # Spark escapes quotes so. Others end a path so.
            doubled = re.sub(rb'(\\\\)|\\"', lambda found: found[1] or b'""', raw)
            raw = min(raw, doubled, key=self._faults)
            quotes, is_strict = self._quotes(raw)
        end = len(raw)
        while (before := int(quotes.searchsorted(end))) % 2:
            end = _last_line_end(raw, int(quotes[before - 1]))
        raw, quotes = raw[:end], quotes[:before]
        is_plain = is_strict and self.delimiter == self.separator != " "
        text = raw.replace(b"\0", b"") if is_plain else self._respelled(raw, quotes)
        return Block(offset, raw, quotes, text)

    def records(self, block: Block) -> Iterator[tuple[int, int, list[str]]]:
        """For each that is not blank: its first line from 0, the line after it, and its cells."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        lines, first = map(bytes.decode, block.text.splitlines(keepends=True)), 0
        quote = '"' if self.has_quotes else None
        reader = csv.reader(lines, delimiter=self.delimiter, quotechar=quote)
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                yield first, reader.line_num, cells
            first = reader.line_num

    def certain_start(self, window: bytes) -> int | None:
        """A record's start in bytes from anywhere in a file, if one is certain.

        The first line that starts in the window starts either a record or inside a quoted field.
        A line end is certain once both readings agree. The window is as long as two rows may be.
        """
        start = found.end() if (found := re.search(rb"[\r\n]", window)) else len(window)
        rest = window[start : _last_line_end(window, len(window))]
        if not self.has_quotes or b'"' not in rest[:MAX_LINE_BYTES]:
            return start if start <= MAX_LINE_BYTES else None
        if b'\\"' in rest or any(b'"' in each for each in COMMENT.findall(rest)):
            return None
        outside, inside = (self._quotes(rest, each)[0] for each in (False, True))
        ends = line_ends(rest)
        agreed = ends[(outside.searchsorted(ends) % 2 == 0) & (inside.searchsorted(ends) % 2 == 1)]
        return start + int(agreed[0]) + 1 if len(agreed) else None if len(inside) else start

    def closes_a_field(self, raw: bytes, closing: Array) -> Mask:
        data = np.frombuffer(raw, np.uint8)
        return np.asarray(self._is_edge(data, closing, 1) | (data.take(closing + 1) == ord('"')))

    def _quotes(self, raw: bytes, inside: bool = False) -> tuple[Array, bool]:
        """Where quoting opens or closes, and whether every quote stands right at a field's edge."""
        if not self.has_quotes or b'"' not in raw:
            return _NONE, True
        data = np.frombuffer(raw, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        is_edge = np.zeros(256, bool)
        is_edge[list(f'{self.delimiter}"\r\n'.encode())] = True
        # Before the first byte, index -1 finds the last, which is a line end.
        beside = np.concatenate([quotes[0::2] - 1, quotes[1::2] + 1])
        if not inside and is_edge.take(data.take(beside)).all():
            return quotes, True
        # An even run of quotes changes nothing. An odd one at a field's start opens or closes.
        # Any other, as in 12" pizza, either closes or is a character, and so leaves us outside.
        runs = np.flatnonzero(np.diff(quotes, prepend=-2) != 1)
        lengths = np.diff(runs, append=len(quotes))
        starts, lengths = quotes.take(runs[lengths % 2 == 1]), lengths[lengths % 2 == 1]
        toggles = self._is_edge(data, starts, -1)
        count = np.cumsum(toggles) + inside
        is_open = (count - np.maximum.accumulate(np.where(toggles, 0, count))) % 2
        changes = np.diff(is_open, prepend=inside) != 0
        return np.where(is_open, starts, starts + lengths - 1)[changes], False

    def _is_edge(self, data: Array, quotes: Array, step: int) -> Mask:
        """Whether a separator or line end is next to each quote on that side, but for blanks."""
        blanks, at = list(set(b" \t") - set(self.separator.encode())), quotes + step
        if np.isin(data.take(at), blanks).any():
            filled = np.flatnonzero(~np.isin(data, blanks))
            at = filled.take(filled.searchsorted(quotes) + step)
        separator = enumerate(self.separator.encode()[::step])
        matches = [data.take(at + step * n, mode="wrap") == byte for n, byte in separator]
        return np.asarray(np.isin(data.take(at), list(b"\r\n")) | np.logical_and.reduce(matches))

    def _faults(self, raw: bytes) -> int:
        quotes, is_strict = self._quotes(raw)
        unclosed = len(quotes) % 2 + int((~self.closes_a_field(raw, quotes[1::2])).sum())
        return unclosed + (not is_strict)

    def _without_comments(self, raw: bytes) -> bytes:
        parts, reached, inside = [], 0, False
        for comment in COMMENT.finditer(raw) if b"#" in raw else ():
            parts.append(raw[reached : comment.start()])
            inside ^= len(self._quotes(parts[-1], inside)[0]) % 2 == 1
            parts.append(b"" if inside else bytes(len(comment[0])))
            reached = comment.start() if inside else comment.end()
        return b"".join([*parts, raw[reached:]]) if parts else raw

    def _respelled(self, raw: bytes, quotes: Array) -> bytes:
        """The text outside quotes is joined, with a zero byte for each quoted part, and changed."""
        cuts = [0, *(quotes + np.arange(len(quotes)) % 2).tolist(), len(raw)]
        parts = [raw[start:stop].replace(b"\0", b"") for start, stop in itertools.pairwise(cuts)]
        text, between = b"\0".join(parts[::2]), self.delimiter.encode()
        text = text.replace(self.separator.encode(), between)
        if between == b" ":
            gaps = np.frombuffer(text, np.uint8) <= ord(" ")
            if gaps[:1].any() or (gaps[1:] & gaps[:-1]).any():
                while b"  " in text:
                    text = text.replace(b"  ", b" ")
                for end in (b"\n", b"\r"):
                    text = text.replace(b" " + end, end).replace(end + b" ", end)
        elif b' "' in raw or b'\t"' in raw:
            marks = re.escape(between), b" \t".replace(between, b"")
            text = re.sub(rb'(?<![^%b\r\n])[%b]++(?=[\0"])' % marks, b"", text)
        parts[::2] = text.removeprefix(b" ").split(b"\0")
        return b"".join(parts)


def line_ends(text: bytes) -> Array:
    data = np.frombuffer(text, np.uint8)
    return np.flatnonzero((data == ord("\n")) | (data == ord("\r")))


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + (b"\r" in text and text.count(b"\r") - text.count(b"\r\n"))


def _last_line_end(text: bytes, stop: int) -> int:
    feed = text.rfind(b"\n", 0, stop)
    return max(feed, text.rfind(b"\r", feed + 1, stop)) + 1
