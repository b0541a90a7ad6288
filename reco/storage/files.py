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
from pathlib import Path
from typing import Any

import pyarrow as pa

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


def is_local(uri: str) -> bool:
    return "://" not in uri


def absolute(location: str | os.PathLike[str]) -> str:
    """The form that every other function here takes, and that means the same on any worker."""
    uri = os.fspath(location).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(uri)) if is_local(uri) else uri.rstrip("/")


def join(folder: str, *names: str) -> str:
    base, mark, query = (folder, "", "") if is_local(folder) else folder.partition("?")
    return "/".join([base.rstrip("/"), *names]) + mark + query


def name_of(uri: str) -> str:
    return (uri if is_local(uri) else uri.partition("?")[0]).rpartition("/")[2]


def shown(uri: str) -> str:
    """The URI without credentials or query, fit for a message or a manifest."""
    if is_local(uri):
        return uri
    scheme, _, rest = uri.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"


def _resolve(uri: str) -> tuple[Any, str]:
    scheme, _, rest = uri.partition("://")
    location, mark, query = rest.partition("?")
    authority, _, path = location.partition("/")
    filesystem, root = _filesystem(f"{scheme}://{authority}{mark}{query}")
    return filesystem, f"{root}/{path}" if path else root


@functools.cache
def _filesystem(uri: str) -> tuple[Any, str]:
    from pyarrow import fs

    filesystem, root = fs.FileSystem.from_uri(uri)
    return filesystem, root.rstrip("/")


def open_file(uri: str) -> Any:
    """A seekable pyarrow file."""
    if is_local(uri):
        return pa.OSFile(uri)
    filesystem, path = _resolve(uri)
    return filesystem.open_input_file(path)


def read(uri: str) -> Any:
    """The whole file, as a pyarrow buffer."""
    with open_file(uri) as file:
        return file.read_buffer()


def write(uri: str, chunks: Sequence[Any], *, durable: bool = False) -> Stored:
    """Write buffers as one file, which appears whole or not at all."""
    if is_local(uri):
        _write_local(Path(uri), chunks, durable)
    else:
        filesystem, path = _resolve(uri)
        with filesystem.open_output_stream(path, compression=None) as stream:
            for chunk in chunks:
                stream.write(chunk)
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
    if is_local(uri):
        return os.path.exists(uri)
    from pyarrow import fs

    filesystem, path = _resolve(uri)
    return bool(filesystem.get_file_info(path).type != fs.FileType.NotFound)


def list_files(uri: str) -> list[Entry]:
    """Every file at or below `uri`, sorted. Nothing if it does not exist."""
    entries = _list_local(uri) if is_local(uri) else _list_remote(uri)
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


def _list_remote(uri: str) -> list[Entry]:
    from pyarrow import fs

    filesystem, path = _resolve(uri)
    itself = filesystem.get_file_info(path)
    if itself.is_file:
        return [Entry(uri, itself.size, itself.mtime_ns or 0)]
    below = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return [
        Entry(join(uri, info.path[len(path) + 1 :]), info.size, info.mtime_ns or 0)
        for info in below
        if info.is_file
    ]


def copy(source: str, target: str) -> None:
    """Copy a file within one object store, on the server's side."""
    filesystem, path = _resolve(source)
    filesystem.copy_file(path, _resolve(target)[1])


def remove(uri: str) -> None:
    """Remove a file or a whole folder, if it is there."""
    if not exists(uri):
        return
    if is_local(uri):
        shutil.rmtree(uri) if os.path.isdir(uri) else os.unlink(uri)
        return
    filesystem, path = _resolve(uri)
    if filesystem.get_file_info(path).is_file:
        filesystem.delete_file(path)
    else:
        filesystem.delete_dir(path)
