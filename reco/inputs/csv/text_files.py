"""A text file, or a workbook's first sheet, as a stream of UTF-8, and errors that point into it."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.inputs.csv.dialect import MAX_LINE_BYTES, Block, Dialect, count_lines
from reco.inputs.csv.workbooks import first_sheet
from reco.inputs.listing import is_storage_fault
from reco.storage import files

SAMPLE_LINES = 40
OPEN_QUOTE = "a quote opens here and is not closed where a field ends"

_PACKINGS = {b"\x1f\x8b": "gzip", b"BZh.1AY": "bz2", b"\\(\xb5/\xfd": "zstd", b"PK\x03\x04": "xlsx"}
_MOST_BYTES_COUNTED = 256 << 20
_CHUNK_BYTES = 8 << 20
_HEAD_BYTES = 1 << 16
_USUAL_COMPRESSION = 3
_OTHER_FORMATS = {
    rb"ORC[^ -~]": "an ORC file. Convert it to Parquet or CSV.",
    rb"Obj\x01": "an Avro file. Convert it to Parquet or CSV.",
    rb"ARROW1|FEA1": "an Arrow IPC (Feather) file. Convert it to Parquet or CSV.",
    rb"SQLite format 3": "an SQLite database. Export the table as CSV.",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save the sheet as .xlsx or CSV.",
    rb"PAR1": "compressed Parquet. Decompress it first.",
    rb"\xfd7zXZ|7z\xbc\xaf|\x04\x22\x4d\x18": "compressed by xz, 7z or LZ4. Decompress it first.",
}


@dataclass(frozen=True)
class TextFile:
    """Offsets count bytes of the text once it is unpacked and in UTF-8."""

    entry: files.Entry
    packing: str | None
    encoding: str
    side_flag: str | None
    """The flag of a side file. Its messages do not advise the flags of the main input."""

    @classmethod
    def of(cls, entry: files.Entry, start: bytes, encoding: str, flag: str | None) -> "TextFile":
        """`start` is the first 16 bytes."""
        packing = next((name for magic, name in _PACKINGS.items() if re.match(magic, start)), None)
        return cls(entry, packing, "utf-8" if packing == "xlsx" else encoding, flag)

    @property
    def where(self) -> str:
        return files.shown(self.entry.uri)

    @property
    def is_seekable(self) -> bool:
        return not self.packing and self.encoding == "utf-8"

    def head(self) -> tuple[bytes, bool]:
        """Whole lines from the start, and whether they are the whole file."""
        with self.opened() as stream:
            head = stream.read(_HEAD_BYTES)
            is_whole = len(head) < _HEAD_BYTES
            rows = itertools.islice(re.finditer(rb"[\r\n][^#\r\n]", head), SAMPLE_LINES + 1)
            if not is_whole and len(list(rows)) <= SAMPLE_LINES:
                head += stream.read(MAX_LINE_BYTES - _HEAD_BYTES)
                is_whole = len(head) < MAX_LINE_BYTES
        end = len(head) if is_whole else max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
        if head and not end:
            raise self.unfinished(head, 0)
        self.check_decodes(head[:end], 0)
        return head[:end] + b"\n", is_whole

    def cut(
        self, dialect: Dialect, start: int, rows: int, of_bytes: int, piece_rows: int | None
    ) -> Iterator[tuple[int, int | None, int]]:
        """The start, stop and estimated rows of each span, if `of_bytes` hold `rows` rows.

        A file that cannot be entered midway is one span.
        """
        size = max(self.entry.size * (_USUAL_COMPRESSION if self.packing else 1), start + of_bytes)
        row_bytes, starts, reached = max(of_bytes / max(rows, 1), 2), [start], 0
        count = round((size - start) / row_bytes / piece_rows) if piece_rows else 0
        if count > 1 and self.is_seekable:
            with files.open_file(self.entry.uri) as file:
                for aim in np.linspace(start, size, count, endpoint=False)[1:].astype(int).tolist():
                    if reached <= aim < self.entry.size:
                        window = file.read_at(min(2 * MAX_LINE_BYTES, self.entry.size - aim), aim)
                        found = dialect.certain_start(window + b"\n")
                        reached = aim + (found or MAX_LINE_BYTES)
                        starts += [reached] * bool(found and reached < self.entry.size)
        for begin, stop in itertools.zip_longest(starts, starts[1:]):
            yield begin, stop, max(round(((stop or size) - begin) / row_bytes), 1)

    def blocks(self, dialect: Dialect, start: int, stop: int | None) -> Iterator[Block]:
        """Each is as large as the longest line allowed."""
        offset, rest = start, b""
        with self.opened(start, stop, to_the_end=True) as stream:
            while (more := stream.read(MAX_LINE_BYTES - len(rest))) or rest:
                data = rest + (more or b"\n")
                block = dialect.block(data, offset)
                rest = data[len(block.raw) :]
                if not block.raw and (not more or len(rest) >= MAX_LINE_BYTES):
                    raise self.unfinished(rest, offset)
                self.check_decodes(data[: len(block.raw)], offset)
                yield block
                offset += len(block.raw)

    @contextmanager
    def opened(
        self, start: int = 0, stop: int | None = None, *, to_the_end: bool = False
    ) -> Iterator[pa.NativeFile]:
        """A stream from `start`. Only a seekable file can end at `stop`."""
        try:
            with files.open_file(self.entry.uri) as file:
                stream = file
                if self.is_seekable:
                    stream = file.get_stream(start, (stop or file.size()) - start)
                if to_the_end and not files.is_local(self.entry.uri):
                    stream = pa.BufferedInputStream(stream, _CHUNK_BYTES)  # Fewer requests.
                if self.packing == "xlsx":
                    stream = pa.BufferReader(first_sheet(self.entry))
                elif self.packing:
                    stream = pa.CompressedInputStream(stream, self.packing)
                if self.encoding != "utf-8":
                    stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
                if not self.is_seekable:
                    stream.read(start)
                yield stream
        except UnicodeError as error:
            raise self._undecodable(error, None) from None
        except (OSError, pa.ArrowInvalid) as error:
            if is_storage_fault(error):
                raise
            raise InputError(
                f"Cannot read {self.where}: {error}. If it is damaged, write or copy it again."
            ) from None

    def check_decodes(self, text: bytes, offset: int) -> None:
        if not text.isascii():
            try:
                decoded = text.decode()
            except UnicodeDecodeError as error:
                raise self._undecodable(error, offset + error.start) from None
            if self.encoding.startswith(("cp125", "iso8859")):
                with suppress(UnicodeError):  # These take any bytes, and would garble UTF-8.
                    decoded.encode(self.encoding).decode()
                    raise self._not_text(f"{self.where} is UTF-8, not {self.encoding}.", "utf-8")
        if b"\0" in text:
            problem = f"{self.place(offset + text.index(0))} holds a zero byte, so this is not"
            raise self._not_text(f"{problem} {self.encoding} text.", "utf-16")

    def _undecodable(self, error: UnicodeError, offset: int | None) -> InputError:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f", near {error.object[max(error.start - 20, 0) : error.end + 20]!r}"
        place = self.where if offset is None else self.place(offset)
        return self._not_text(f"{place} is not {self.encoding} text{near}.", "cp1252 or utf-16")

    def _not_text(self, problem: str, likely_encodings: str) -> InputError:
        with replace(self, encoding="utf-8").opened() as stream:
            start = stream.read(16)
        for magic, description in _OTHER_FORMATS.items():
            if re.match(magic, start):
                return InputError(f"{self.where} is {description}")
        is_catalogue = (self.side_flag or "").startswith("--items")
        flag = "--items-encoding" if is_catalogue else None if self.side_flag else "--encoding"
        other = f", or name its encoding with {flag}, such as {likely_encodings}" if flag else ""
        return InputError(f"{problem} Save it as {self.encoding.upper()}{other}.")

    def unfinished(self, rest: bytes, offset: int) -> InputError:
        """Why no whole record stands at the start of these bytes."""
        limit = f"the limit of {MAX_LINE_BYTES:,} bytes"
        reason = (
            f"{OPEN_QUOTE}, within {limit} a row"
            if count_lines(rest)
            else f"it is longer than {limit}"
        )
        return self.broken(self.place(offset), rest, reason)

    def broken(self, place: str, row: bytes, reason: str) -> InputError:
        remedies = ["Correct or remove it"]
        if "where the file has" in reason:
            remedies.append("quote a field that holds the separator")
            remedies += [
                "give --separator. If each line lists one user's items, give --layout baskets; "
                "if it begins with the user, --layout adjacency"
            ] * (not self.side_flag)
        elif "quote" in reason and not self.side_flag:
            remedies.append("give --no-quotes if quotes are ordinary characters here")
        text = row[:100].splitlines()[0].decode(errors="replace")
        return InputError(f"{place} is a broken row, {text!r}: {reason}. {', or '.join(remedies)}.")

    def place(self, offset: int, lines_on: int = 0) -> str:
        """The line that is `lines_on` after an offset, if counting lines up to it is quick."""
        if offset > _MOST_BYTES_COUNTED:
            return f"{self.where}, {lines_on:,} lines after byte {offset:,},"
        line, last = 1 + lines_on, b""
        with self.opened() as stream:
            for start in range(0, offset, _CHUNK_BYTES):
                chunk = stream.read(min(_CHUNK_BYTES, offset - start))
                line += count_lines(last + chunk) - count_lines(last)
                last = chunk[-1:]
            line -= (
                bool(lines_on) and last + stream.read(1) == b"\r\n"
            )  # A CRLF that was cut in two.
        return f"{self.where}, line {line:,},"
