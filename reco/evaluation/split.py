"""`reco split`: hold memberships out, to measure a result made from the rest.

The two files are written in the input's order, a batch at a time. At random, a row's side follows
from the row alone. By time it depends on the user's other rows, so tasks first work through the
shards of users, and note the number of each row that does not go to train.
"""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reco.config.commands import Resources, Split
from reco.engine.runner import temporary_run
from reco.errors import InputError
from reco.evaluation import holdout
from reco.evaluation.holdout import NEITHER, TEST, TRAIN, Hashes, hashes
from reco.inputs.batches import Batch
from reco.inputs.columns import LEFT, RIGHT, Column, columns_of, flag_column
from reco.inputs.source import open_input
from reco.inputs.times import parse_time
from reco.matrix.keyed_rows import ID_ROLES, Rows
from reco.matrix.rewritten import rewritten
from reco.matrix.scan import Roles, scan
from reco.matrix.shuffle import Shard, ShardRows, Shuffle, read_shard
from reco.progress import say
from reco.storage import buffers, files, ids, keys
from reco.storage.array_files import ArrayFile, write_arrays
from reco.storage.destination import new_file
from reco.types import Array, Source
from reco.units import counted

_NAMES = ("train", "test")
# A row's number is its piece's number, above so many bits of its position in the piece.
_POSITION_BITS = 40
_HASHED_AT_ONCE = 1 << 17

Sided = Generator[tuple[pa.Table, Array], None, None]
"""The input's rows in batches, each with a side for every row."""


def split(source: Source, out: str, settings: Split, resources: Resources) -> tuple[str, str]:
    # Without the flag LEFT, rows that a filter leaves out are dropped and reach neither file.
    own_columns = [c for c in columns_of(settings) if c.role not in (LEFT, RIGHT)]
    since = _moment(settings)
    columns = own_columns + _seen_columns(settings)
    rows = Rows(open_input(source, columns, settings), {})
    if len({rows.input.names[column.role] for column in own_columns}) < len(own_columns):
        raise InputError("Two of the --...-column flags mean the same column. Give each its own.")
    train, test = (files.join(out, f"{name}.parquet") for name in _NAMES)

    with ExitStack() as stack:
        drafts = [
            stack.enter_context(new_file(uri, settings.overwrite, rows.input.sources))
            for uri in (train, test)
        ]
        if settings.is_by_time:
            sided = _by_time(rows, settings, since, resources, out)
        else:
            sided = _at_random(rows, settings)
        counts = _write(rows, settings, stack.enter_context(closing(sided)), drafts)
        if rows.input.sources and open_input(source, columns, settings).fingerprint != (
            rows.input.fingerprint
        ):
            raise InputError("The input changed during the run. Run again once it is at rest.")
        _refuse_empty_side(rows, counts, settings)
    if counts[NEITHER]:
        say(f"Left out {counted(counts[NEITHER], 'row')}: late repeats of what is seen in train.")
    for count, uri in zip(counts, (train, test), strict=False):
        say(f"Wrote {counted(count, 'row')} to {files.shown(uri)}")
    return train, test


def _moment(settings: Split) -> int | None:
    """`--test-since`, in the unit of the role `time`."""
    if not (text := settings.test_since):
        return None
    if not settings.order_column:
        return parse_time(text, "--test-since")
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise InputError(f"--test-since: with --order-column, give a whole number, not {text!r}.")
    return int(text)


def _seen_columns(settings: Split) -> list[Column]:
    """The flag of `--seen CONDITION`, and its columns, which `recommend` will need too."""
    if not (settings.seen and settings.excludes_seen):
        return []
    flag = flag_column(RIGHT, settings.seen, "--seen")
    names = dict.fromkeys(condition.column for condition in flag.conditions)
    return [flag, *(Column(f"kept {name}", "text", name, None, None, "--seen") for name in names)]


def _write(rows: Rows, settings: Split, sided: Sided, drafts: list[BinaryIO]) -> list[int]:
    """Returns the number of rows on each side."""
    counts = np.zeros(3, np.int64)
    with ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []
        for keyed, sides in sided:
            table = _as_given(rows, keyed, settings)
            writers = writers or [
                stack.enter_context(pq.ParquetWriter(draft, table.schema)) for draft in drafts
            ]
            for side, writer in zip((TRAIN, TEST), writers, strict=True):
                writer.write_table(table.filter(buffers.from_numpy(sides == side)))
            counts += np.bincount(sides, minlength=3)
    return list(map(int, counts))


def _as_given(rows: Rows, table: pa.Table, settings: Split) -> pa.Table:
    columns = {role: table[role] for role in table.column_names if role != RIGHT}
    columns |= {role: ids.from_keys(table[role], rows.id_type(role)) for role in ID_ROLES}
    if settings.time_column:
        columns["time"] = columns["time"].cast(pa.timestamp("us", "UTC"))
    named: dict[str, pa.Array] = {}
    for role, column in columns.items():  # A column that --seen tests may have a role of its own.
        named.setdefault(rows.input.names[role], column)
    return pa.table(named)


def _at_random(rows: Rows, settings: Split) -> Sided:
    rows.id_type("user")  # A first reading, since a hash depends on the whole column's type.
    rows.observed.warn()
    _report_skipped(rows.observed.skipped)
    for piece in rows.input.pieces:
        for table in rows.tables(piece):
            pairs = holdout.pair_hashes(hashes(table["user"]), hashes(table["item"]), settings.seed)
            yield table, holdout.at_random(pairs, settings.test_fraction)


def _report_skipped(rows: int) -> None:
    if rows:
        say(f"Skipped {counted(rows, 'row')} with a missing id.")


def _by_time(
    rows: Rows, settings: Split, since: int | None, resources: Resources, out: str
) -> Sided:
    pieces = rows.input.pieces
    with temporary_run(rows.input, resources.execution(out)) as run:
        flags = (RIGHT,) if RIGHT in rows.input.names else ()
        roles = Roles(catalogued="item", sharded="user", values=("time", "row", *flags))
        scanned = scan(run, rewritten(rows.input, _numbered), roles)
        rows.id_types |= scanned.id_types
        _report_skipped(scanned.skipped)
        choose = partial(_choose_sides, settings, since, len(pieces))
        uris = [file.uri for file in Shuffle(run, scanned).map("split", choose)]
        bounds = {uri: ArrayFile(uri).read("piece_starts") for uri in uris}
        for number, piece in enumerate(pieces):
            sides = _sides_in_piece(number, bounds)
            for table in rows.tables(piece):
                own, sides = sides[: len(table)], sides[len(table) :]
                yield table, np.pad(own, (0, len(table) - len(own)), constant_values=TRAIN)


def _numbered(piece: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    first = piece << _POSITION_BITS
    for batch in batches:
        numbers = buffers.from_numpy(np.arange(first, first + batch.rows))
        first += batch.rows
        yield replace(batch, arrays=batch.arrays | {"row": numbers})


def _sides_in_piece(piece: int, bounds: dict[str, Array]) -> Array:
    """One side for each row of a piece, up to the last that does not go to train."""
    sides = np.empty(0, np.int8)
    for uri, piece_starts in bounds.items():
        start, stop = piece_starts[piece : piece + 2]
        if start < stop:
            file = ArrayFile(uri)
            positions = file.read("rows", start, stop) - (piece << _POSITION_BITS)
            if (missing := positions[-1] + 1 - len(sides)) > 0:
                sides = np.pad(sides, (0, missing), constant_values=TRAIN)
            sides[positions] = file.read("sides", start, stop)
    return sides


def _choose_sides(
    settings: Split, since: int | None, pieces: int, shard: Shard, uri: str
) -> files.Stored:
    """Write the ascending numbers of the shard's rows that do not go to train, and their sides."""
    rows = read_shard(shard)
    times, seen = rows.values["time"], rows.values.get(RIGHT, settings.excludes_seen)
    if last := settings.test_last:
        pair_hashes = hashes_of_rows(shard, rows, settings.seed)
        sides = holdout.latest(rows.pairs, rows.user_codes, times, pair_hashes, last, seen)
    elif steps := settings.test_steps:
        sides = holdout.last_steps(rows.pairs, rows.user_codes, times, steps, seen)
    else:
        assert since is not None
        sides = holdout.since(rows.pairs, times, since, seen)
    numbers, sides = rows.values["row"][sides != TRAIN], sides[sides != TRAIN]
    order = np.argsort(numbers)
    numbers = numbers.take(order)
    piece_starts = numbers.searchsorted(np.arange(pieces + 1) << _POSITION_BITS)
    arrays = {"rows": numbers, "sides": sides.take(order), "piece_starts": piece_starts}
    return write_arrays(uri, arrays)


def hashes_of_rows(shard: Shard, rows: ShardRows, seed: int) -> Hashes:
    """The `holdout.pair_hashes` of a shard's rows. A block's distinct ids are each hashed once."""
    catalogue, found = shard.catalogue.load(), np.empty(len(rows.pairs), np.uint64)
    for begin in range(0, len(found), _HASHED_AT_ONCE):
        pairs = rows.pairs[begin : begin + _HASHED_AT_ONCE]
        users, user_of_row = np.unique(pairs >> rows.packing.item_bits, return_inverse=True)
        items, item_of_row = np.unique(rows.packing.items(pairs), return_inverse=True)
        found[begin : begin + len(pairs)] = holdout.pair_hashes(
            hashes(rows.keys_of(users)).take(user_of_row),
            hashes(keys.take(catalogue, items)).take(item_of_row),
            seed,
        )
    return found


def _refuse_empty_side(rows: Rows, counts: list[int], settings: Split) -> None:
    empty = next((name for name, count in zip(_NAMES, counts, strict=False) if not count), None)
    if empty is None:
        return
    if counts[TRAIN] and counts[NEITHER]:
        raise InputError(
            f"Nothing is left in test: the {counted(counts[NEITHER], 'later row')} only repeat "
            "what is seen in train. To test on repeats, add --seen none."
        )
    if settings.test_last or settings.test_steps:
        rule, unit = ("last", "membership") if settings.test_last else ("steps", "time")
        raise InputError(
            f"--test-{rule} leaves nothing in test: each user's first {unit} stays in train, and "
            "no user has a second. Check --user-column."
        )
    if settings.test_since:
        tables = (table for piece in rows.input.pieces for table in rows.tables(piece))
        ends = [end for table in tables for end in pc.min_max(table["time"]).as_py().values()]
        first, last = min(ends), max(ends)
        if settings.time_column:
            first, last = (datetime.fromtimestamp(end / 1e6, UTC) for end in (first, last))
            first, last = f"{first:%Y-%m-%d %H:%M}", f"{last:%Y-%m-%d %H:%M} UTC"
        raise InputError(
            f"--test-since {settings.test_since} leaves nothing in {empty}. The rows run from "
            f"{first} to {last}. Choose a point in between."
        )
    raise InputError(
        f"--test-fraction {settings.test_fraction:g} leaves none of the "
        f"{sum(counts):,} rows in {empty}. Choose another, or give more rows."
    )
