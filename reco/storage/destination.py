"""Where a command may write, and writing one file there so that it is whole or absent."""

import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa

from reco.errors import InputError
from reco.storage import files, uris
from reco.storage.manifest import LISTS, MANIFEST, WORK, DamagedManifest, load_manifest

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


RESULT_FILES = (MANIFEST, f"{LISTS}/part-00000.parquet", f"{WORK}/README.txt")
"""What a job writes in OUT, as `refuse_overlap` takes it."""


def refuse_overlap(output: str, inputs: Sequence[str], writes: Sequence[str] = ()) -> None:
    """Raise InputError unless `output` is clear of the `inputs` and of every result's own files.

    `output` is one file, or else a folder in which the command `writes` files like these. It
    replaces the first name of each, and leaves the rest of the folder alone. Each input is a
    file, a folder or a glob. For an input that is a result, give its `lists/` folder.
    All locations are absolute, as `files.absolute` makes them.
    """
    shown, folder = files.shown(output), _names(output)
    written = [[*folder, *path.split("/")] for path in writes] or [folder]
    for source in inputs:
        names = _names(source)
        if any(_starts_with(names, path[: len(folder) + 1]) for path in written):
            where = f"inside {shown}, and" if writes else "also the output, and"
            raise InputError(
                f"The input {files.shown(source)} is {where} would be replaced. "
                "Choose another place to write."
            )
        if any(_would_read(source, path) for path in written):
            raise InputError(
                f"{shown} is inside the input {files.shown(source)}, so what reco writes there "
                "would be read as input. Choose a place outside it."
            )
    if result := _result_around(output):
        raise InputError(
            f"{shown} is part of the result {files.shown(result)}. Choose another place."
        )


def _names(uri: str) -> list[str]:
    """One spelling for each place: links are followed, and keys left out."""
    return files.shown(files.resolved(uri)).rstrip("/").split("/")


def _starts_with(path: list[str], folder: list[str]) -> bool:
    return path[: len(folder)] == folder


def _would_read(source: str, path: list[str]) -> bool:
    names = _names(source)
    fixed = len(names)
    # A name such as "export [1]" is a folder before it is a pattern.
    if not os.path.exists(source):
        fixed = next((at for at, name in enumerate(names) if uris.has_wildcard(name)), fixed)
    return _starts_with(path, names[:fixed]) and uris.matches(path[fixed:], names[fixed:])


def _result_around(uri: str) -> str | None:
    """The result, finished or not, that has `uri` as its manifest or among its own folders."""
    place = files.resolved(uri)
    while folder := files.parent(place):
        if files.name_of(place) in (LISTS, WORK, MANIFEST) and _is_result(folder):
            return folder
        place = folder
    return None


def _is_result(folder: str) -> bool:
    if files.exists(files.join(folder, WORK)):
        return True
    try:
        load_manifest(files.join(folder, MANIFEST))
    except (InputError, OSError) as error:
        return isinstance(error, DamagedManifest)
    return True


@contextmanager
def new_file(uri: str, overwrite: bool, inputs: Sequence[str] = ()) -> Iterator[BinaryIO]:
    """Yield a file to write. It becomes `uri` only if the block ends without an exception.

    `inputs` are the locations that `uri` must keep clear of, besides every result's own files.
    """
    refuse_overlap(uri, inputs)
    local = files.is_local(uri)
    if local and os.path.exists(uri) and not os.path.isfile(uri):
        raise InputError(f"{uri} is not a regular file. Give the name of a file to write.")
    if not overwrite and files.exists(uri):
        raise InputError(f"{files.shown(uri)} exists. Choose another name, or add --overwrite.")
    beside = Path(uri).parent if local else None
    if beside:
        with suppress(FileExistsError, NotADirectoryError):
            files.make_folder(str(beside))
        if not beside.is_dir():
            raise InputError(f"{beside} is not a folder. Choose another place.")
    with tempfile.TemporaryDirectory(prefix=".reco-", dir=beside) as folder:
        path = os.path.join(folder, "draft")
        shown = uri if local else path
        with open_to_write(path, shown) as draft:
            yield draft
        if local:
            files.flush(path)
            os.replace(path, uri)
            files.flush(str(beside))
        else:
            with pa.memory_map(path) as mapped:
                files.write(uri, [mapped.read_buffer()])


def open_to_write(path: str, shown: str | None = None) -> BinaryIO:
    """A local file whose failed writes name a path, which the system's own errors do not."""
    return io.BufferedWriter(_NamedFile(path, shown or path))


class _NamedFile(io.FileIO):
    def __init__(self, path: str, shown: str) -> None:
        super().__init__(path, "wb")
        self._shown = shown

    def write(self, content: "ReadableBuffer", /) -> int:
        with files.named_in_errors(self._shown):
            return super().write(content)
