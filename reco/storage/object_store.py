"""The operations of `files` on a URI, with retries, and with error messages free of secrets."""

import ctypes
import errno
import functools
import io
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from reco.errors import InputError, RunError
from reco.storage.uris import Uri, join, redacted, secrets_in, shown

R = TypeVar("R")

_DENIED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|ExpiredToken|HTTP status 40[13]"
)
# The object was removed or replaced between two requests of one reader.
_GONE = re.compile(r"NO_SUCH_KEY|InvalidRange|PreconditionFailed|HTTP status 41[26]")
_stores_that_answered: set[str] = set()
PAUSES = (0.5, 1, 2, 4, 8)

_NETWORK_DISK_ERRORS = {errno.EAGAIN, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}
# Arrow gives an object store's errors as text only.
_STORE_ERRORS = re.compile(
    r"NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|REQUEST_TIMEOUT"
    r"|HTTP status (408|429|50[0234])|UNAVAILABLE|DEADLINE_EXCEEDED"
)


class Unreachable(RunError):
    """A store that has never answered this process. It ends a command, but a task tries again."""


def is_passing(error: OSError | Unreachable) -> bool:
    """Whether an error of a store or a network disk may go away on a retry."""
    if isinstance(error, Unreachable):
        return True
    if error.errno is not None:
        return error.errno in _NETWORK_DISK_ERRORS
    return bool(_STORE_ERRORS.search(str(error)))


def retried(
    action: Callable[[], R], may_pass: Callable[[OSError | Unreachable], bool] = is_passing
) -> R:
    """Run an action that is safe to repeat. A full disk or denied access fails at once."""
    for pause in PAUSES:
        try:
            return action()
        except (OSError, Unreachable) as error:
            if not may_pass(error):
                raise
        time.sleep(pause)
    return action()


@functools.cache
def _filesystem(store: str) -> tuple[fs.FileSystem, str]:
    filesystem, root = fs.FileSystem.from_uri(store)
    return filesystem, root


def _resolve(uri: str) -> tuple[fs.FileSystem, str]:
    parts = Uri.parse(uri)
    if parts.scheme == "s3":
        # A small file then takes one request instead of three.
        parts = parts._replace(query=f"allow_delayed_open=true&{parts.query}".removesuffix("&"))
    try:
        filesystem, root = _filesystem(parts.store)
    except pa.ArrowException as error:
        raise InputError(f"Cannot open {shown(uri)}: {_words(error, uri)}") from None
    return filesystem, parts.path_below(root)


def _words(error: Exception, uri: str) -> str:
    return redacted(str(error), *secrets_in(uri))


def _attempt(verb: str, uri: str, action: Callable[[fs.FileSystem, str], R]) -> R:
    """Call `action(filesystem, path)`.

    Only a missing file is an OSError, so that no reader takes a failed request for a damaged file.
    """
    store = Uri.parse(uri).store

    def is_unreachable(error: Exception) -> bool:
        """More likely a wrong address than an outage, and Arrow has already tried for seconds."""
        return store not in _stores_that_answered and "NETWORK_CONNECTION" in str(error)

    try:
        answer = retried(
            lambda: action(*_resolve(uri)),
            lambda error: is_passing(error) and not is_unreachable(error),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"Cannot {verb} {shown(uri)}: {_words(error, uri)}") from None
    except OSError as error:
        if isinstance(error, FileNotFoundError) or _GONE.search(str(error)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), shown(uri)) from None
        if is_unreachable(error):
            raise Unreachable(
                f"Cannot {verb} {shown(uri)}: the store cannot be reached. "
                f"Check its address. ({_words(error, uri)})"
            ) from None
        advice = ""
        if isinstance(error, PermissionError) or _DENIED.search(str(error)):
            advice = "access is denied. Check the credentials and what they allow. "
        elif "NO_SUCH_BUCKET" in str(error):
            advice = "the bucket does not exist. Create it first. "
        elif is_passing(error):
            advice = "the store keeps failing. Check its address, then run the command again. "
        raise RunError(f"Cannot {verb} {shown(uri)}: {advice}({_words(error, uri)})") from None
    _stores_that_answered.add(store)
    return answer


class _Reader(io.RawIOBase):
    """A file whose every read is one retried request."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._file = _attempt("read", uri, lambda store, path: store.open_input_file(path))
        self._size: int = self._file.size()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size))

    def read_buffer(self, size: int = -1) -> pa.Buffer:
        """Arrow prefers this to `read`, and saves a copy."""

        def request(store: fs.FileSystem, path: str) -> pa.Buffer:
            self._file.seek(start)
            return self._file.read_buffer(None if size < 0 else size)

        start = min(self._position, self._size)
        content = _attempt("read", self._uri, request)
        self._position += content.size
        return content


def open_file(uri: str) -> pa.NativeFile:
    return pa.PythonFile(_Reader(uri), mode="r")


def write(uri: str, chunks: Sequence[object]) -> None:
    def upload(store: fs.FileSystem, path: str) -> None:
        stream = store.open_output_stream(path, compression=None)
        try:
            for chunk in chunks:
                stream.write(chunk)
            stream.close()
        except BaseException:
            # Closing the stream would publish what it holds so far, and so would collecting it.
            # Arrow gives no way to abort one, so it is kept alive and unfinished for good.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
            raise

    _attempt("write", uri, upload)


def exists(uri: str) -> bool:
    info = _attempt("read", uri, lambda store, path: store.get_file_info(path))
    return bool(info.type != fs.FileType.NotFound)


def list_files(uri: str) -> list[tuple[str, int, int]]:
    """The URI, size and modification time of every file at or below `uri`."""

    def listing(store: fs.FileSystem, path: str) -> list[tuple[str, int, int]]:
        itself = store.get_file_info(path)
        if itself.is_file:
            return [(uri, itself.size, itself.mtime_ns or 0)]
        below = store.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return [
            (join(uri, info.path[len(path) + 1 :]), info.size, info.mtime_ns or 0)
            for info in below
            if info.is_file
        ]

    return _attempt("list", uri, listing)


def copy(source: str, target: str) -> None:
    _attempt("copy", source, lambda store, path: store.copy_file(path, _resolve(target)[1]))


def remove(uri: str) -> None:
    def delete(store: fs.FileSystem, path: str) -> None:
        kind = store.get_file_info(path).type
        if kind == fs.FileType.File:
            store.delete_file(path)
        elif kind == fs.FileType.Directory:
            store.delete_dir(path)

    # Some stores drop an emptied folder by themselves, at any moment.
    with suppress(FileNotFoundError):
        _attempt("remove", uri, delete)
