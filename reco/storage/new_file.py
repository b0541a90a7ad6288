"""Writing a file of any size so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from reco.errors import InputError
from reco.storage import files
from reco.storage.manifest import LISTS, MANIFEST


def refuse_inside_result(uri: str, result_uri: str) -> None:
    """A stray file among the parts would stop other tools from opening them."""
    path, result = (
        os.path.realpath(each) if files.is_local(each) else files.shown(each)
        for each in (uri, result_uri)
    )
    if path == f"{result}/{MANIFEST}" or path.startswith(f"{result}/{LISTS}/"):
        raise InputError(f"{files.shown(uri)} is part of the result. Choose another place.")


@contextmanager
def new_file(uri: str, overwrite: bool) -> Iterator[str]:
    """Yield a local path to write. It becomes `uri` only if the block ends without a fault."""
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
        draft = os.path.join(folder, "draft")
        yield draft
        if local:
            with open(draft, "r+b") as file:
                os.fsync(file.fileno())
            os.replace(draft, uri)
        else:
            with pa.memory_map(draft) as mapped:
                files.write(uri, [mapped.read_buffer()])
