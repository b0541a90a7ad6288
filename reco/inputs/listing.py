"""From paths, folders and globs to their data files. A lake table's may hold deleted rows."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa

from reco.errors import InputError
from reco.storage import files, uris
from reco.storage.files import Entry

DELTA_LOG = "_delta_log"

_LOGS = {DELTA_LOG: "Delta", ".hoodie": "Hudi"}
_ICEBERG_METADATA = (".metadata.json", ".metadata.json.gz")
_MOST_REMOTE_FOLDERS = 16
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
"""With these, the live files still hold exactly the live rows, under their own column names."""
_EXPORT = "Export its live rows as plain Parquet, with the tool that wrote it."
_REMEDIES = {"Delta": "Give the table's own folder, and choose partitions with --where."}


@dataclass(frozen=True)
class LiveFile(files.Entry):
    """A data file of one version of a table. It never changes, and holds no deleted rows."""

    keys: tuple[tuple[str, str], ...]
    """Each column of the table, with its value where the file lacks it: a partition's, or blank."""


def live_files(root: str) -> list[files.Entry]:
    """The files of a Delta table's latest version."""
    refusal = f"{files.shown(root)} holds a Delta table, whose files may include deleted rows"
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f'{refusal}. To read its live rows, install the extra: pip install ".[deltalake]" in '
            "reco's checkout."
        ) from None
    if files.shown(root) != root:
        raise InputError(f"{refusal}. Give its credentials and endpoint in the environment.")
    try:
        # The package needs leave for an endpoint that the environment gives as http://.
        table = DeltaTable(root, storage_options={"allow_http": "true"})
        features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("columnMapping")
        if features:
            uses = ", ".join(sorted(features))
            raise InputError(f"{refusal}. It uses {uses}, which reco cannot honour. {_EXPORT}")
        if not table.file_uris():
            raise InputError(f"The input is empty: the Delta table {root} has no rows.")
        added = pa.table(table.get_add_actions(flatten=True)).sort_by("path")
    except (DeltaError, OSError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{refusal}, and its log cannot be read ({reason}). {_EXPORT}") from None

    # Listed after the log is read, so that a write in between leaves no live file out.
    entries, live = {files.relative(e.uri, root): e for e in files.list_files(root)}, []
    columns = {field.name: f"partition.{field.name}" for field in table.schema().fields}
    for row in added.select(
        sorted({"path", *columns.values()} & {*added.column_names})
    ).to_pylist():
        if not (entry := entries.get(unquote(row["path"])) or entries.get(row["path"])):
            raise InputError(
                f"{refusal}. Its live file {row['path']} is missing, or lies outside it."
            )
        keys = [(name, "" if row.get(at) is None else str(row[at])) for name, at in columns.items()]
        live.append(LiveFile(entry.uri, entry.size, entry.modified_ns, tuple(keys)))
    return list(live)


def refuse_log(root: str, names: Sequence[str]) -> None:
    """Refuse the folder `root` if the path `names` below it is part of a table's log."""
    kind = next((_LOGS[name] for name in names if name in _LOGS), None)
    if names[-2:-1] == ["metadata"] and names[-1].endswith(_ICEBERG_METADATA):
        kind = "Iceberg"
    if kind:
        raise InputError(
            f"{files.shown(root)} holds {_a_table(kind)}, whose files may include deleted rows. "
            + _REMEDIES.get(kind, _EXPORT)
        )


def refuse_files(entries: Iterable[files.Entry]) -> None:
    """Refuse data files that lie within a table, unless its log has vouched for them."""
    uris = (entry.uri for entry in entries if not isinstance(entry, LiveFile))
    folders = sorted(set(_folders_above(uris)), key=lambda folder: (len(folder), folder))
    remote = [folder for folder in folders if not files.is_local(folder)][:_MOST_REMOTE_FOLDERS]
    for folder in [*filter(files.is_local, folders), *remote]:
        with suppress(OSError):  # The right to read the files need not extend above them.
            if kind := _kind_of(folder):
                raise InputError(
                    f"The files in {files.shown(folder)} belong to {_a_table(kind)}, and may hold "
                    f"rows that were deleted or replaced. {_REMEDIES.get(kind, _EXPORT)}"
                )


def _a_table(kind: str) -> str:
    return f"{'an' if kind == 'Iceberg' else 'a'} {kind} table"


def _folders_above(uris: Iterable[str]) -> Iterator[str]:
    """All but the `key=value` folders, which are many and are partitions of a table."""
    for folder in set(map(files.parent, map(files.resolved, uris))):
        while folder:
            if "=" not in files.name_of(folder):
                yield folder
            folder = files.parent(folder)


def _kind_of(folder: str) -> str | None:
    if files.name_of(folder) == "data" and (table := files.parent(folder)):
        metadata = files.list_files(files.join(table, "metadata"))
        if any(files.name_of(entry.uri).endswith(_ICEBERG_METADATA) for entry in metadata):
            return "Iceberg"
    kinds = (kind for log, kind in _LOGS.items() if files.exists(files.join(folder, log)))
    return next(kinds, None)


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
    refuse_files(entries.values())
    return list(entries.values())


def _files_of(source: str) -> list[Entry]:
    # A name such as "export [1].csv" is a file before it is a pattern.
    if uris.has_wildcard(_path(source)) and not files.exists(source):
        if found := _matching(source):
            return found
        raise InputError(f"No data file matches {files.shown(source)}.")
    if os.path.exists(source) and not (os.path.isfile(source) or os.path.isdir(source)):
        raise InputError(f"{source} is a pipe or a device. Save the data to a file first.")
    entries, log = files.list_files(source), _path(files.join(source, DELTA_LOG)) + "/"
    if any(entry.uri.startswith(log) for entry in entries):
        return live_files(source)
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
        refuse_log(root, names)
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
    if isinstance(entry, LiveFile):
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
