"""Delta, Hudi and Iceberg tables, whose data files go on holding rows that were deleted."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from reco.errors import InputError
from reco.storage import files

_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_ICEBERG_METADATA = (".metadata.json", ".metadata.json.gz")
_MOST_REMOTE_FOLDERS = 16
_REMEDY = (
    "For Delta, give the table's own folder. "
    "Otherwise export its live rows as plain Parquet, with the tool that wrote it."
)


def refuse_log(root: str, names: Sequence[str]) -> None:
    """Refuse the folder `root` if the path `names` below it is part of a table's log."""
    kind = next((_LOGS[name] for name in names if name in _LOGS), None)
    if names[-2:-1] == ["metadata"] and names[-1].endswith(_ICEBERG_METADATA):
        kind = "Iceberg"
    if kind:
        raise InputError(
            f"{files.shown(root)} holds {_a_table(kind)}, whose files may include deleted rows. "
            + _REMEDY
        )


def refuse_files(uris: Iterable[str]) -> None:
    """Refuse data files that lie within a table."""
    folders = sorted(set(_folders_above(uris)), key=lambda folder: (len(folder), folder))
    remote = [folder for folder in folders if not files.is_local(folder)][:_MOST_REMOTE_FOLDERS]
    for folder in [*filter(files.is_local, folders), *remote]:
        with suppress(OSError):  # The right to read the files need not extend above them.
            if kind := _kind_of(folder):
                raise InputError(
                    f"The files in {files.shown(folder)} belong to {_a_table(kind)}, and may hold "
                    f"rows that were deleted or replaced. {_REMEDY}"
                )


def _a_table(kind: str) -> str:
    return f"{'an' if kind == 'Iceberg' else 'a'} {kind} table"


def _folders_above(uris: Iterable[str]) -> Iterator[str]:
    """All but the `key=value` folders, which are many and are partitions of a table."""
    real = (os.path.realpath(uri) if files.is_local(uri) else uri for uri in uris)
    for folder in set(map(_parent, real)):
        while folder:
            if "=" not in files.name_of(folder):
                yield folder
            folder = _parent(folder)


def _parent(uri: str) -> str:
    """Empty above a bucket or a top-level folder."""
    if files.is_local(uri):
        return uri.rpartition("/")[0]
    path, mark, query = uri.partition("?")
    is_bucket = files.shown(uri).count("/") <= 2
    return "" if is_bucket else path.rpartition("/")[0] + mark + query


def _kind_of(folder: str) -> str | None:
    if files.name_of(folder) == "data" and (table := _parent(folder)):
        metadata = files.list_files(files.join(table, "metadata"))
        if any(files.name_of(entry.uri).endswith(_ICEBERG_METADATA) for entry in metadata):
            return "Iceberg"
    return next(
        (kind for log, kind in _LOGS.items() if files.exists(files.join(folder, log))), None
    )
