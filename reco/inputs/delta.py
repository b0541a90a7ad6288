"""A Delta table's live files, from its log, through the `deltalake` package."""

import os
from urllib.parse import unquote

from reco.errors import InputError
from reco.storage import files

LOG = "_delta_log"
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
"""With these, the live files still hold exactly the live rows, under their own column names."""
_EXPORT = "Export its live rows as plain Parquet, with the tool that wrote it."


class LiveFile(files.Entry):
    """A data file that a table's log vouches for, so it holds no deleted rows."""


def live_files(root: str, entries: list[files.Entry]) -> list[files.Entry]:
    """Those of the `entries` below `root` that make up the table's latest version."""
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
        table = DeltaTable(root)
        features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("columnMapping")
        if features:
            raise InputError(
                f"{refusal}. It uses {', '.join(sorted(features))}, which reco cannot honour. "
                + _EXPORT
            )
        live = table.file_uris()
    except (DeltaError, OSError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{refusal}, and its log cannot be read ({reason}). {_EXPORT}") from None

    by_path = {_real(entry.uri): entry for entry in entries}
    found = [by_path.get(_real(uri)) or by_path.get(_real(unquote(uri))) for uri in sorted(live)]
    if None in found:
        missing = sorted(live)[found.index(None)]
        raise InputError(f"{refusal}. Its live file {missing} is missing, or lies outside it.")
    if not found:
        raise InputError(f"The input is empty: the Delta table {files.shown(root)} has no rows.")
    return [LiveFile(each.uri, each.size, each.modified_ns) for each in found if each]


def _real(uri: str) -> str:
    uri = uri.removeprefix("file://")
    return os.path.realpath(uri) if files.is_local(uri) else uri
