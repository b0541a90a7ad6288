"""`reco split`: hold memberships out, to measure a result made from the rest."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reco.config.inspecting import Split
from reco.errors import InputError
from reco.evaluation.buckets import by_user
from reco.evaluation.hashing import hashes, mixed
from reco.inputs.columns import columns_of
from reco.inputs.source import open_input
from reco.inputs.times import parse_time
from reco.progress import say
from reco.results.rows import ID_ROLES, Rows
from reco.storage import files, ids
from reco.storage.new_file import new_file

_SIDES = ("train", "test")


def split(source: Any, out: str, settings: Split) -> tuple[str, str]:
    columns = columns_of(settings)
    since = settings.test_since and parse_time(settings.test_since, "--test-since")
    rows = Rows(open_input(source, columns, settings), {})
    if len(set(rows.input.names.values())) < len(columns):
        raise InputError("Two of the --...-column flags mean the same column. Give each its own.")
    train, test = (files.join(out, f"{side}.parquet") for side in _SIDES)

    counts = dict.fromkeys(_SIDES, 0)
    with ExitStack() as stack:
        drafts = [
            stack.enter_context(new_file(uri, settings.overwrite, rows.input.sources))
            for uri in (train, test)
        ]
        writers: list[Any] = []
        for sides in _by_time(rows, since) if isinstance(since, int) else _by_lot(rows, settings):
            tables = [_as_given(rows, table) for table in sides]
            writers = writers or [
                stack.enter_context(pq.ParquetWriter(draft, tables[0].schema)) for draft in drafts
            ]
            for side, writer, table in zip(_SIDES, writers, tables, strict=True):
                writer.write_table(table)
                counts[side] += len(table)
        _refuse_empty_side(rows, counts, settings)
    if rows.skipped:
        say(f"Skipped {rows.skipped:,} rows with a missing id.")
    for side, uri in zip(_SIDES, (train, test), strict=True):
        say(f"Wrote {counts[side]:,} rows to {files.shown(uri)}")
    return train, test


def _by_lot(rows: Rows, settings: Split) -> Iterator[tuple[Any, Any]]:
    """A pair's side depends on its two ids and the seed alone, so repeats stay together."""
    seed = mixed(np.array([settings.seed], np.uint64))
    for table in rows.tables():
        lots = mixed(mixed(hashes(table["user"]) ^ seed) + hashes(table["item"]))
        held_out = lots / 2.0**64 < settings.test_fraction
        yield table.filter(~held_out), table.filter(held_out)


def _by_time(rows: Rows, since: int) -> Iterator[tuple[Any, Any]]:
    """A late repeat of an early pair is no news to predict, and would leak the future to train."""
    dropped = 0
    with by_user(rows.tables(), rows.input.estimated_rows) as buckets:
        for table in buckets():
            is_early = pc.less(table["time"], since)
            early, late = table.filter(is_early), table.filter(pc.invert(is_early))
            known = early.select(ID_ROLES)
            new = late.join(known, list(ID_ROLES), join_type="left anti", use_threads=False)
            dropped += len(late) - len(new)
            yield early, new.select(table.column_names)
    if dropped:
        say(f"Left out {dropped:,} rows from --test-since on that repeat an earlier membership.")


def _as_given(rows: Rows, table: Any) -> Any:
    columns = {role: table[role] for role in table.column_names}
    columns |= {role: ids.from_keys(table[role], rows.id_type(role)) for role in ID_ROLES}
    if "time" in columns:
        columns["time"] = columns["time"].cast(pa.timestamp("us", "UTC"))
    return pa.table({rows.input.names[role]: column for role, column in columns.items()})


def _refuse_empty_side(rows: Rows, counts: dict[str, int], settings: Split) -> None:
    empty = next((side for side in _SIDES if not counts[side]), None)
    if empty and settings.test_since:
        ends = [
            end for table in rows.tables() for end in pc.min_max(table["time"]).as_py().values()
        ]
        first, last = (datetime.fromtimestamp(end / 1e6, UTC) for end in (min(ends), max(ends)))
        raise InputError(
            f"--test-since {settings.test_since} leaves nothing in {empty}. The rows run from "
            f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC. Choose a time in between."
        )
    if empty:
        raise InputError(
            f"--test-fraction {settings.test_fraction:g} leaves none of the "
            f"{sum(counts.values()):,} rows in {empty}. Choose another, or give more rows."
        )
