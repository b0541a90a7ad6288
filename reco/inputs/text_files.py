"""A text file as a stream of UTF-8, and errors that point into it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from reco.errors import InputError
from reco.inputs.dialect import BrokenRow
from reco.inputs.listing import is_storage_fault
from reco.storage import files

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_MOST_BYTES_COUNTED = 256 << 20
_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class TextFile:
    """Offsets count bytes of the text once it is decompressed and in UTF-8."""

    uri: str
    encoding: str

    @property
    def where(self) -> str:
        return files.shown(self.uri)

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(files.name_of(self.uri).rpartition(".")[2].lower())

    @property
    def is_seekable(self) -> bool:
        return not self.compression and self.encoding == "utf-8"

    @contextmanager
    def opened(
        self, start: int = 0, stop: int | None = None, *, to_the_end: bool = False
    ) -> Iterator[Any]:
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
            raise InputError(
                f"{self.place(offset + block.index(0))} holds a zero byte, so this is not "
                f"{self.encoding} text. Input is Parquet, or delimited text that is plain or named "
                ".gz, .bz2 or .zst. For UTF-16, give --encoding utf-16."
            )

    def undecodable(self, error: UnicodeError, offset: int | None) -> InputError:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f", near {error.object[max(error.start - 20, 0) : error.end + 20]!r}"
        return InputError(
            f"{self.where if offset is None else self.place(offset)} is not {self.encoding} "
            f"text{near}. Save it as UTF-8, or name its encoding with --encoding, such as cp1252 "
            "or utf-16. Compressed text must be named .gz, .bz2 or .zst."
        )

    def broken(self, row: BrokenRow, block_offset: int) -> InputError:
        return InputError(
            f"{self.place(block_offset + row.offset)} is a broken row, {row.text!r}: {row}. "
            "Correct or remove it, quote a field that holds the separator, or give --separator."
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
