"""From paths, folders and globs to the data files that they mean."""

import glob
import os
import re
from collections.abc import Sequence
from urllib.parse import unquote

from reco.errors import InputError
from reco.inputs import lake_tables
from reco.storage import files, uris
from reco.storage.files import Entry


def list_data(sources: Sequence[str]) -> list[Entry]:
    """The files of each absolute source in turn, each file once."""
    entries: dict[str, Entry] = {}
    for source in sources:
        try:
            found = _files_of(source)
        except (OSError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            reason = str(error).replace(source, files.shown(source))
            raise InputError(f"Cannot list {files.shown(source)}: {reason}") from None
        entries.update((entry.uri, entry) for entry in found)
    for uri in entries:
        if re.search("[\ud800-\udfff]", uri):
            raise InputError(f"The path {files.shown(uri)!a} is not UTF-8. Rename it.")
    lake_tables.refuse_files(entries.values())
    return list(entries.values())


def _files_of(source: str) -> list[Entry]:
    # A name such as "export [1].csv" is a file before it is a pattern.
    if uris.has_wildcard(_path(source)) and not files.exists(source):
        if found := _matching(source):
            return found
        raise InputError(f"No data file matches {files.shown(source)}.")
    if os.path.exists(source) and not (os.path.isfile(source) or os.path.isdir(source)):
        raise InputError(f"{source} is a pipe or a device. Save the data to a file first.")
    entries, log = files.list_files(source), _path(files.join(source, lake_tables.DELTA_LOG)) + "/"
    if any(entry.uri.startswith(log) for entry in entries):
        return lake_tables.live_files(source)
    if found := _data_below(source, entries):
        return found
    if not files.exists(source):
        raise InputError(f"There is no file or folder {files.shown(source)}.")
    raise InputError(f"The input is empty: {files.shown(source)} holds no data files.")


def _path(uri: str) -> str:
    return uri if files.is_local(uri) else uri.partition("?")[0]


def _data_below(root: str, entries: Sequence[Entry]) -> list[Entry]:
    """Leave out what Spark, Hive and file managers put beside the data."""
    data = []
    for entry in entries:
        names = _path(entry.uri)[len(_path(root)) :].split("/")
        lake_tables.refuse_log(root, names)
        if not any(map(uris.is_hidden, names)):
            data.append(entry)
    return data


def _matching(pattern: str) -> list[Entry]:
    names = _path(pattern).split("/")
    fixed = next(at for at, name in enumerate(names) if uris.has_wildcard(name))
    root = "/".join(names[:fixed])
    if files.is_local(pattern):
        matches = sorted(glob.glob(pattern, recursive=True))
        entries = [entry for match in matches for entry in files.list_files(match)]
    else:
        entries = files.list_files(root + pattern[len(_path(pattern)) :])
    return [
        entry
        for entry in entries
        if uris.matches(_path(entry.uri)[len(root) + 1 :].split("/"), names[fixed:])
    ]


def folder_keys(entry: Entry) -> dict[str, str]:
    """The `key=value` folders above a file, or what a table's log has in their place."""
    if isinstance(entry, lake_tables.LiveFile):
        return dict(entry.keys)
    pairs = (name.partition("=") for name in files.shown(entry.uri).split("/")[:-1])
    # Spark, Hive and Arrow escape a key. Dask does not, and is known by the names of its files.
    read = str if re.search(r"/part\.\d+\.parquet$", _path(entry.uri)) else unquote
    return {read(key): read(value) for key, mark, value in pairs if key and mark}


def stamp(entry: Entry) -> str:
    """Text that changes whenever the file's content may have."""
    # `cp -p` and `rsync -t` restore the time of modification, but cannot set this one.
    changed = os.stat(entry.uri).st_ctime_ns if files.is_local(entry.uri) else 0
    return f"{files.shown(entry.uri)!a} {entry.size} {entry.modified_ns} {changed}\n"


def is_storage_fault(error: Exception) -> bool:
    """Arrow raises OSError both for damaged content and for a disk or network that fails."""
    return isinstance(error, OSError) and (error.errno is not None or "AWS Error" in str(error))
