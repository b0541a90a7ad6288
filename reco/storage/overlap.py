"""The one check that a command neither reads what it writes nor destroys what it reads."""

import os
from collections.abc import Sequence

from reco.errors import InputError
from reco.storage import files, globs
from reco.storage.manifest import LISTS, MANIFEST, WORK, DamagedManifest, load_manifest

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


def _resolved(uri: str) -> str:
    return os.path.realpath(uri) if files.is_local(uri) else uri


def _names(uri: str) -> list[str]:
    """One spelling for each place: links are followed, and keys left out."""
    return files.shown(_resolved(uri)).rstrip("/").split("/")


def _starts_with(path: list[str], folder: list[str]) -> bool:
    return path[: len(folder)] == folder


def _would_read(source: str, path: list[str]) -> bool:
    names = _names(source)
    fixed = len(names)
    # A name such as "export [1]" is a folder before it is a pattern.
    if not os.path.exists(source):
        fixed = next((at for at, name in enumerate(names) if globs.has_wildcard(name)), fixed)
    return _starts_with(path, names[:fixed]) and globs.matches(path[fixed:], names[fixed:])


def _result_around(uri: str) -> str | None:
    """The result, finished or not, that has `uri` as its manifest or among its own folders."""
    base, mark, query = (_resolved(uri), "", "") if files.is_local(uri) else uri.partition("?")
    names = base.split("/")
    first = 1 if files.is_local(uri) else 3  # After "s3:", "" and the bucket.
    for at in range(first, len(names)):
        folder = ("/".join(names[:at]) or "/") + mark + query
        if names[at] in (LISTS, WORK, MANIFEST) and _is_result(folder):
            return folder
    return None


def _is_result(folder: str) -> bool:
    if files.exists(files.join(folder, WORK)):
        return True
    try:
        load_manifest(files.join(folder, MANIFEST))
    except (InputError, OSError) as error:
        return isinstance(error, DamagedManifest)
    return True
