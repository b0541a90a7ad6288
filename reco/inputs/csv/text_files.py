"""A text file as a stream of UTF-8, and errors that point into it."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from reco.errors import InputError
from reco.inputs.csv.dialect import MAX_LINE_BYTES, BrokenRow, Dialect, RaggedRow, dialect_of
from reco.inputs.listing import is_storage_fault
from reco.storage import files

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_MOST_BYTES_COUNTED = 256 << 20
_CHUNK_BYTES = 8 << 20
_HEAD_BYTES = 1 << 16
_USUAL_COMPRESSION = 3
_CONVERT = "Convert it to Parquet or CSV."
_OTHER_FORMATS = {
    rb"ORC[^ -~]": f"an ORC file. {_CONVERT}",
    rb"Obj\x01": f"an Avro file. {_CONVERT}",
    rb"ARROW1|FEA1": f"an Arrow IPC (Feather) file. {_CONVERT}",
    rb"SQLite format 3": "an SQLite database. Export the table as CSV.",
    rb"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV, or unpack the archive.",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV.",
    rb"PAR1": "compressed Parquet. Decompress it first.",
    rb"\xfd7zXZ|7z\xbc\xaf|\x04\x22\x4d\x18": "compressed by xz, 7z or LZ4. Decompress it first.",
    rb"\x1f\x8b": "compressed by gzip. End its name in .gz, or decompress it first.",
    rb"BZh[1-9]1AY": "compressed by bzip2. End its name in .bz2, or decompress it first.",
    rb"\x28\xb5\x2f\xfd": "compressed by Zstandard. End its name in .zst, or decompress it first.",
}
SAMPLE_LINES = 40


@dataclass(frozen=True)
class TextFile:
    """Offsets count bytes of the text once it is decompressed and in UTF-8."""

    uri: str
    encoding: str
    has_quotes: bool
    is_side_file: bool
    """If so, messages advise no flag: the flags describe the main input."""
    is_catalogue: bool = False

    @property
    def where(self) -> str:
        return files.shown(self.uri)

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(files.name_of(self.uri).rpartition(".")[2].lower())

    @property
    def is_seekable(self) -> bool:
        return not self.compression and self.encoding == "utf-8"

    def dialect(self, separator: str) -> Dialect:
        return dialect_of(separator, self.has_quotes)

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
            raise self.broken(self.dialect(",").unfinished(head), 0)
        self.check_decodes(head[:end], 0)
        return head[:end] + b"\n", is_whole

    def estimated_bytes(self, stored_bytes: int) -> int:
        return stored_bytes * (_USUAL_COMPRESSION if self.compression else 1)

    def blocks(
        self, separator: str, start: int, stop: int | None
    ) -> Iterator[tuple[int, bytes, bool]]:
        """Blocks of whole records: each one's offset, its bytes, and whether it is plain.

        A block is as large as the longest line allowed.
        """
        dialect, offset, rest = self.dialect(separator), start, b""
        with self.opened(start, stop, to_the_end=True) as stream:
            while (more := stream.read(MAX_LINE_BYTES - len(rest))) or rest:
                block = rest + (more or b"\n")
                end, is_plain = dialect.whole_records(block)
                block, rest = block[:end], block[end:]
                if not end and (not more or len(rest) >= MAX_LINE_BYTES):
                    raise self.broken(dialect.unfinished(rest), offset)
                self.check_decodes(block, offset)
                yield offset, block, is_plain
                offset += end

    @contextmanager
    def opened(
        self, start: int = 0, stop: int | None = None, *, to_the_end: bool = False
    ) -> Iterator[pa.NativeFile]:
        """A stream from `start`. Only a seekable file can end at `stop`."""
        try:
            with files.open_file(self.uri) as file:
                stream = file
                if self.is_seekable:
                    stream = file.get_stream(start, (stop or file.size()) - start)
                if to_the_end and not files.is_local(self.uri):
                    stream = pa.BufferedInputStream(stream, _CHUNK_BYTES)  # Fewer requests.
                if self.compression:
                    stream = pa.CompressedInputStream(stream, self.compression)
                if self.encoding != "utf-8":
                    stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
                if not self.is_seekable:
                    stream.read(start)
                yield stream
        except UnicodeError as error:
            raise self.undecodable(error, None) from None
        except (OSError, pa.ArrowInvalid) as error:
            if is_storage_fault(error):
                raise
            raise InputError(
                f"Cannot read {self.where}: {error}. If it is damaged, write or copy it again."
            ) from None

    def check_decodes(self, block: bytes, offset: int) -> None:
        if not block.isascii():
            try:
                block.decode()
            except UnicodeDecodeError as error:
                raise self.undecodable(error, offset + error.start) from None
        if b"\0" in block:
            problem = f"{self.place(offset + block.index(0))} holds a zero byte, so this is not"
            raise self._not_text(f"{problem} {self.encoding} text.", "utf-16")

    def undecodable(self, error: UnicodeError, offset: int | None) -> InputError:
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
        flag = f", or name its encoding with --encoding, such as {likely_encodings}"
        flag = (
            flag.replace("--", "--items-") if self.is_catalogue else flag * (not self.is_side_file)
        )
        return InputError(f"{problem} Save it as {self.encoding.upper()}{flag}.")

    def broken(self, row: BrokenRow, block_offset: int) -> InputError:
        remedies = ["Correct or remove it"]
        if isinstance(row, RaggedRow) and self.has_quotes:
            remedies.append("quote a field that holds the separator")
        if isinstance(row, RaggedRow) and not self.is_side_file:
            remedies.append(
                "give --separator. If each line lists one user's causes, give --layout baskets; "
                "if it begins with the user, --layout adjacency"
            )
        elif self.has_quotes and "quote" in str(row) and not self.is_side_file:
            remedies.append("give --no-quotes if quotes are ordinary characters here")
        return InputError(
            f"{self.place(block_offset + row.offset)} is a broken row, {row.text!r}: {row}. "
            f"{', or '.join(remedies)}."
        )

    def place(self, offset: int) -> str:
        """The line at an offset, if counting lines up to it is quick."""
        if offset > _MOST_BYTES_COUNTED:
            return f"{self.where}, at byte {offset:,},"
        line, last = 1, b""
        with self.opened() as stream:
            for start in range(0, offset, _CHUNK_BYTES):
                chunk = stream.read(min(_CHUNK_BYTES, offset - start))
                line += chunk.count(b"\n") + chunk.count(b"\r") - (last + chunk).count(b"\r\n")
                last = chunk[-1:]
        return f"{self.where}, line {line:,},"
