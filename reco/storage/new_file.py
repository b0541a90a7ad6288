"""Writing a file of any size so that it appears whole or not at all."""

import io
import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from reco.errors import InputError
from reco.storage import files
from reco.storage.overlap import refuse_overlap

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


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
        try:
            beside.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"{beside} is not a folder. Choose another place.") from None
    with tempfile.TemporaryDirectory(prefix=".reco-", dir=beside) as folder:
        path = os.path.join(folder, "draft")
        shown = uri if local else path
        with open_to_write(path, shown) as draft:
            yield draft
        with open(path, "r+b") as file:
            if local:
                with files.named_in_errors(shown):
                    os.fsync(file.fileno())
                os.replace(path, uri)
            else:
                is_empty = not os.path.getsize(path)  # An empty file cannot be mapped.
                files.write(uri, [b"" if is_empty else memoryview(mmap.mmap(file.fileno(), 0))])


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
