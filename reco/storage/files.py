"""Whole-file operations on a local path or any URI that pyarrow opens.

Everything takes URIs and resolves them where it runs: a pickled filesystem would carry its keys.
"""

import functools
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import pyarrow as pa

from reco.storage.uris import absolute as absolute
from reco.storage.uris import is_local as is_local
from reco.storage.uris import join as join
from reco.storage.uris import name_of as name_of
from reco.storage.uris import shown as shown

_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class Stored:
    """A file as it was written."""

    uri: str
    size: int
    crc32: int


@dataclass(frozen=True)
class Entry:
    """A file as a listing shows it."""

    uri: str
    size: int
    modified_ns: int


def _remote() -> Any:
    # Imported on first use: a local run has no need of Arrow's filesystems.
    from reco.storage import object_store

    return object_store


def open_file(uri: str) -> Any:
    """A seekable pyarrow file."""
    return pa.OSFile(uri) if is_local(uri) else _remote().open_file(uri)


def read(uri: str) -> Any:
    """The whole file, as a pyarrow buffer."""
    with open_file(uri) as file:
        return file.read_buffer()


def write(uri: str, chunks: Sequence[Any], *, durable: bool = False) -> Stored:
    """Write buffers as one file, which appears whole or not at all."""
    if is_local(uri):
        _write_local(Path(uri), chunks, durable)
    else:
        _remote().write(uri, chunks)
    return Stored(uri, sum(memoryview(chunk).nbytes for chunk in chunks), checksum(chunks))


def _write_local(path: Path, chunks: Sequence[Any], durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Unique, because two attempts at one task can run at once.
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.writelines(chunks)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        # A failed write names no file, and a failed open names the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def checksum(chunks: Iterable[Any]) -> int:
    return functools.reduce(lambda value, chunk: zlib.crc32(chunk, value), chunks, 0)


def is_intact(stored: Stored) -> bool:
    try:
        with open_file(stored.uri) as file:
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            return bool(file.size() == stored.size) and checksum(chunks) == stored.crc32
    except FileNotFoundError:
        return False


def exists(uri: str) -> bool:
    return os.path.exists(uri) if is_local(uri) else bool(_remote().exists(uri))


def list_files(uri: str) -> list[Entry]:
    """Every file at or below `uri`, sorted. Nothing if it does not exist."""
    entries = _list_local(uri) if is_local(uri) else starmap(Entry, _remote().list_files(uri))
    return sorted(entries, key=lambda entry: entry.uri)


def _list_local(uri: str) -> list[Entry]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    paths = [uri]
    if not os.path.isfile(uri):
        walk = os.walk(uri, onerror=fail, followlinks=True)
        paths = [os.path.join(folder, name) for folder, _, names in walk for name in names]
    return [Entry(path, (stat := os.stat(path)).st_size, stat.st_mtime_ns) for path in paths]


def copy(source: str, target: str) -> None:
    """Copy a file within one object store, on the server's side."""
    _remote().copy(source, target)


def remove(uri: str) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if not is_local(uri):
        _remote().remove(uri)
    elif os.path.isdir(uri) and not os.path.islink(uri):
        shutil.rmtree(uri)
    elif os.path.lexists(uri):
        os.unlink(uri)
