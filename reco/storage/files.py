"""Whole-file operations on a local path or any URI that pyarrow opens.

Everything takes URIs and resolves them where it runs: a pickled filesystem would carry its keys.
"""

import errno
import functools
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import TypeAlias, TypeVar

import pyarrow as pa

from reco.storage import object_store
from reco.storage.uris import absolute as absolute
from reco.storage.uris import is_local as is_local
from reco.storage.uris import join as join
from reco.storage.uris import name_of as name_of
from reco.storage.uris import parent as parent
from reco.storage.uris import relative as relative
from reco.storage.uris import resolved as resolved
from reco.storage.uris import shown as shown

Bytes: TypeAlias = "bytes | memoryview | pa.Buffer"
"""Or a contiguous NumPy array."""

T = TypeVar("T")
R = TypeVar("R")

_CHUNK_BYTES = 8 << 20
_AT_ONCE = 16
_SLOW_TO_REMOVE_BYTES = 1 << 20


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


def open_file(uri: str) -> pa.NativeFile:
    """Open a file for reading at any position."""
    return pa.OSFile(os.fsencode(uri)) if is_local(uri) else object_store.open_file(uri)


def read(uri: str) -> pa.Buffer:
    with open_file(uri) as file:
        return file.read_buffer()


def write(uri: str, chunks: Sequence[Bytes], *, durable: bool = False) -> Stored:
    """Write buffers as one file, which appears whole or not at all.

    With `durable` that holds after a power cut too. An object store needs no asking.
    """
    if is_local(uri):
        _write_local(Path(uri), chunks, durable)
    else:
        object_store.write(uri, chunks)
    return Stored(uri, sum(memoryview(chunk).nbytes for chunk in chunks), checksum(chunks))


def _write_local(path: Path, chunks: Sequence[Bytes], durable: bool) -> None:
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
        if durable:
            flush(str(path.parent))
    except OSError as error:
        # A failed write names no file, and a failed open names the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def flush(uri: str) -> None:
    """Wait until a local file's content, or a local folder's list of names, is on the disk."""
    if not is_local(uri):
        return
    try:
        descriptor = os.open(uri, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some file systems cannot flush a folder, and one above OUT may not be ours to read.
        if not (os.path.isdir(uri) and error.errno in (errno.EINVAL, errno.EBADF, errno.EACCES)):
            raise OSError(error.errno, error.strerror, uri) from None


def make_folder(path: str) -> None:
    """Make a local folder and its missing parents, so that they outlast a power cut."""
    missing = [each for each in [Path(path), *Path(path).parents] if not each.exists()]
    if missing:
        os.makedirs(path, exist_ok=True)
    for folder in missing:
        flush(str(folder.parent))


@contextmanager
def named_in_errors(path: str) -> Iterator[None]:
    """Put `path` in an OSError that names no file, as after a write to a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename:
            raise
        raise OSError(error.errno, os.strerror(error.errno), path) from None


def checksum(chunks: Iterable[Bytes]) -> int:
    return functools.reduce(lambda value, chunk: zlib.crc32(chunk, value), chunks, 0)


def chunks_of(file: pa.NativeFile) -> Iterator[bytes]:
    """The rest of an open file, a few megabytes at a time."""
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def is_intact(stored: Stored) -> bool:
    try:
        with open_file(stored.uri) as file:
            return bool(file.size() == stored.size) and checksum(chunks_of(file)) == stored.crc32
    except FileNotFoundError:
        return False


def is_same(location: str, uri: str) -> bool:
    """Whether a location as the user gave it is the absolute `uri`."""
    other = absolute(location)
    if is_local(other) and is_local(uri):
        return os.path.realpath(other) == os.path.realpath(uri)
    return shown(other) == shown(uri)


def exists(uri: str) -> bool:
    return os.path.exists(uri) if is_local(uri) else object_store.exists(uri)


def list_files(uri: str) -> list[Entry]:
    """Every file at or below `uri`, sorted. Nothing if it does not exist."""
    entries = _list_local(uri) if is_local(uri) else starmap(Entry, object_store.list_files(uri))
    return sorted(entries, key=lambda entry: entry.uri)


def _list_local(uri: str) -> list[Entry]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    paths = [uri]
    if not os.path.isfile(uri):
        walk = os.walk(uri, onerror=fail, followlinks=True)
        paths = [os.path.join(folder, name) for folder, _, names in walk for name in names]
    entries = []
    for path in paths:
        try:
            entries.append(Entry(path, (stat := os.stat(path)).st_size, stat.st_mtime_ns))
        except FileNotFoundError:
            if os.path.islink(path):  # A broken link is a fault. A file that has just gone is not.
                raise
    return entries


def copy(source: str, target: str) -> None:
    """Copy a file within one object store, on the server's side."""
    object_store.copy(source, target)


def remove(uri: str) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if not is_local(uri):
        object_store.remove(uri)
    elif os.path.isdir(uri) and not os.path.islink(uri):
        shutil.rmtree(uri)
    elif os.path.lexists(uri):
        os.unlink(uri)


def concurrently(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` on threads, for calls that wait on storage. Each sees the caller's context."""
    context = copy_context()
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(lambda item: context.copy().run(function, item), items))


def remove_scratch(folder: str) -> None:
    """`remove`, with large local files on threads: freeing their pages takes 0.2 s a gigabyte."""
    if is_local(folder) and not os.path.islink(folder):
        paths = (os.path.join(at, name) for at, _, names in os.walk(folder) for name in names)
        large = [path for path in paths if os.lstat(path).st_size >= _SLOW_TO_REMOVE_BYTES]
        concurrently(remove, large)
    remove(folder)
