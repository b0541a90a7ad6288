"""Inputs that are read in this process: side files in batches, and small tables whole."""

import binascii
import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs import frames, values
from reco.inputs.batches import Batch, Observations
from reco.inputs.columns import Column, bare
from reco.inputs.id_values import without_zero_fractions
from reco.inputs.source import EmptyInput, Input, open_input
from reco.limits import limits
from reco.progress import say
from reco.storage import buffers, ids
from reco.types import IdType, Keys, Source
from reco.units import counted

_ID_NAMES = (
    r"(?i:(\w*_)?ids?|(cause|item|product|user|movie|node|stock) ?(id|code))|[A-Za-z]*[a-z]I[dD]"
)
_ID = Column("id", "id", None, None, 1, "--exclude", likely_names=_ID_NAMES)
_NAME = Column(
    "name",
    "text",
    None,
    None,
    2,
    "--names",
    likely_names=r"(?i)[\w ]*(name|title|description|label)",
)
_EMPTY_TYPES = {"weight": pa.float64(), "time": pa.int64(), "text": pa.string()}

Held = Callable[[Keys], Keys]
"""Given some keys, returns keys of the data's own ids that include all those among the given."""


def read_table(source: Source, columns: Sequence[Column], settings: TextFormat) -> pa.Table:
    """A table with a column for each role. Rows with a missing id are left out, and reported."""
    observed = Observations(tuple(column.role for column in columns if column.kind == "id"))
    batches = list(_batches(open_input(source, columns, settings), observed))
    return pa.table({column.role: _joined(batches, column, observed) for column in columns})


def _batches(opened: Input, observed: Observations) -> Iterator[Batch]:
    """The batches that have rows. The warnings are printed after the last."""
    for piece in opened.pieces:
        for batch in piece.read(limits().batch_rows):
            observed.add(batch)
            if batch.rows:
                yield batch
    observed.warn()
    if observed.skipped:
        say(f"Skipped {counted(observed.skipped, 'row')} with a missing id.")


def _joined(batches: Sequence[Batch], column: Column, observed: Observations) -> pa.ChunkedArray:
    arrays = [batch.arrays[column.role] for batch in batches]
    if column.kind == "id":
        id_type = observed.id_type(column.role)
        arrays = [ids.from_keys(ids.to_keys(array, id_type), id_type) for array in arrays]
        return pa.chunked_array(arrays, id_type)
    if column.kind == "vector" and arrays:
        lengths = sorted({array.type.list_size for array in arrays})
        if len(lengths) > 1:
            raise InputError(
                f"{column.flag}: the vectors have from {lengths[0]} to {lengths[-1]} values. "
                "All need the same number."
            )
        widest = max((array.type for array in arrays), key=lambda t: t.value_type.bit_width)
        return pa.chunked_array([array.cast(widest) for array in arrays])
    return pa.chunked_array(arrays, _EMPTY_TYPES.get(column.kind, pa.null()))


def id_column(flag: str, id_type: IdType, heading: str | None) -> Column:
    """The id column of the side file given with `flag`. One named `heading` is preferred."""
    best_names = (heading,) if heading else ()
    return dataclasses.replace(
        _ID, flag=flag, best_names=best_names, keeps_spelling=ids.is_text(id_type)
    )


def _name_column(heading: str | None) -> Column:
    thing = re.sub("(?i)[ _-]?(id|code)$", "", heading or "")
    own = (f"{thing}_name", f"{thing}_title") if thing else ()
    return dataclasses.replace(_NAME, best_names=(*own, "name", "title"))


def in_memory(given: Any) -> pa.Table:
    """A side file that was given in Python: a frame, a collection of ids, or names by id."""
    if hasattr(given, "columns") or hasattr(given, "schema"):
        is_pandas = frames.library_of(given) == "pandas"
        return (frames.as_table(given) if is_pandas else pa.table(given)).combine_chunks()
    if isinstance(given, Mapping):
        names = [None if name is None else str(name) for name in given.values()]
        return pa.table({"id": frames.array_of(list(given)), "name": pa.array(names, pa.string())})
    listed = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    if isinstance(given, set | frozenset):  # Its order differs from one process to the next.
        listed.sort(key=str)
    return pa.table({"id": frames.array_of(listed)})


def keyed_batches(
    source: Source, columns: Sequence[Column], id_type: IdType, held: Held | None, text: TextFormat
) -> Iterator[tuple[Keys, dict[str, pa.Array]]]:
    """The keys of a side file's `id` column, and its other columns by role, in batches."""
    observed, kept, flag = Observations(()), 0, columns[0].flag
    with contextlib.suppress(EmptyInput):
        opened = open_input(source, columns, text)
        name, best_names = opened.names["id"], columns[0].best_names
        if flag == "--items" and bare(name) not in map(bare, best_names):
            say(f"--items: took the column {name!r} for the ids. --items-id chooses another.")
        for batch in _batches(opened, observed):
            keys, rows = possible_keys(batch.arrays["id"], id_type)
            if len(keys) < batch.rows:
                _refuse_respelled(batch.arrays["id"], id_type, held, flag)
            kept += len(keys)
            others = {
                role: array.take(rows) for role, array in batch.arrays.items() if role != "id"
            }
            yield _as_in_the_data(keys, id_type, held), others
    if observed.rows > 1 and not kept and flag in ("--exclude", "--pin"):
        raise InputError(
            f"{flag}: none of its ids can be {id_type}, as the input's are. "
            f"Put the ids in a column called {(*best_names, 'id')[0]!r}."
        )
    if left_out := observed.rows - kept:
        say(
            f"Left out {left_out:,} of {observed.rows:,} listed ids, which cannot be {id_type} ids."
        )


def lost_zeros(flag: str, listed: str, in_data: str) -> InputError:
    return InputError(
        f"{flag} has the id {listed!r}, and the input has {in_data!r}. A spreadsheet drops leading "
        "zeros: export both with their ids as text. If these are two ids, remove the first."
    )


def _refuse_respelled(given: pa.Array, id_type: IdType, held: Held | None, flag: str) -> None:
    """Refuse text that cannot be one of the data's numbers only because a spreadsheet had a say."""
    if not (ids.is_text(given.type) and ids.is_numeric(id_type) and held):
        return
    if rounded := values.examples(given, {"": values.matches(given, r"^\d[.,]\d+E\+\d+$")}):
        raise InputError(f"{flag} has {rounded['']}, a rounded id. Export the ids as text.")
    padded = given.filter(buffers.from_numpy(values.matches(given, r"^0+[1-9]\d*$")))
    keys, rows = possible_keys(pc.ascii_ltrim(padded, "0"), id_type)
    for row in rows.filter(pc.is_in(keys, held(keys)))[:1].to_pylist() if len(keys) else ():
        raise lost_zeros(flag, padded[row].as_py(), padded[row].as_py().lstrip("0"))


def id_batches(
    source: Source,
    id_type: IdType,
    held: Held | None = None,
    encoding: str = "utf-8",
    heading: str | None = None,
) -> Iterator[Keys]:
    """Keys of the ids in a file that lists one on each line, in batches of bounded size.

    An id that cannot be of `id_type` names nothing, and is left out. `heading` is the name of
    the data's own id column, which is preferred here too.
    """
    columns = [id_column("--exclude", id_type, heading)]
    return (
        keys
        for keys, _ in keyed_batches(source, columns, id_type, held, TextFormat(encoding=encoding))
    )


def read_ids(
    source: Source,
    id_type: IdType,
    held: Held | None = None,
    encoding: str = "utf-8",
    heading: str | None = None,
) -> Keys:
    """All of `id_batches` at once."""
    batches = id_batches(source, id_type, held, encoding, heading)
    return pa.concat_arrays([pa.nulls(0, ids.key_type(id_type)), *batches])


def read_names(
    source: Source, id_type: IdType, held: Held | None = None, heading: str | None = None
) -> pa.Table:
    """A table of `id` and `name`, with the first name given for each id of `id_type`."""
    if isinstance(source, Mapping) or (hasattr(source, "items") and not hasattr(source, "columns")):
        source = in_memory(dict(source.items()))  # Names by id: a mapping, or a pandas Series.
    keys, names = [pa.nulls(0, ids.key_type(id_type))], [pa.nulls(0, pa.string())]
    columns = [id_column("--names", id_type, heading), _name_column(heading)]
    for batch in _batches(open_input(source, columns, TextFormat()), Observations(())):
        named = buffers.from_numpy(~values.is_missing(batch.arrays["name"]))
        possible, rows = possible_keys(batch.arrays["id"].filter(named), id_type)
        keys.append(possible)
        names.append(batch.arrays["name"].filter(named).take(rows))
    written = pa.concat_arrays(keys)
    meant = _as_in_the_data(written, id_type, held)
    distinct = meant.unique()
    rows = pc.coalesce(pc.index_in(distinct, written), pc.index_in(distinct, meant))
    first_names = pa.concat_arrays(names).take(rows)
    return pa.table({"id": ids.from_keys(distinct, id_type), "name": first_names})


def _as_in_the_data(keys: Keys, id_type: IdType, held: Held | None) -> Keys:
    """Among text ids, 17850.0 means itself if the data has it, and otherwise 17850.

    Parquet keeps the first spelling, and delimited text is read as the second.
    """
    if not ids.is_text(id_type) or ord(".") not in buffers.offsets_and_bytes(keys)[1]:
        return keys
    whole = without_zero_fractions(keys.cast(pa.string())).cast(keys.type)
    doubtful = keys.filter(pc.not_equal(keys, whole))
    if held is None or not len(doubtful):
        return whole
    return pc.if_else(pc.is_in(keys, held(doubtful)), keys, whole)


def possible_keys(given: pa.Array, id_type: IdType) -> tuple[Keys, pa.Array]:
    """The keys of those ids that can be of `id_type`, and their positions."""
    if given.type == id_type or (
        ids.is_text(id_type) and ids.common_type([given.type, pa.string()]) == pa.string()
    ):
        return ids.to_keys(given, id_type), buffers.from_numpy(np.arange(len(given)))
    if pa.types.is_integer(given.type) and pa.types.is_integer(id_type):
        numbers, bounds = buffers.to_numpy(given), np.iinfo(buffers.numpy_dtype(id_type).name)
        rows = buffers.from_numpy(np.flatnonzero((numbers >= bounds.min) & (numbers <= bounds.max)))
        return ids.to_keys(given.take(rows), id_type), rows

    if id_type == pa.uuid() and ids.is_text(given.type):
        digits = pc.replace_substring(given, "-", "")
        if not pc.match_substring_regex(digits, "^[0-9a-fA-F]{32}$").false_count:
            offsets, data = buffers.offsets_and_bytes(digits)
            uuids = np.frombuffer(binascii.a2b_hex(data[offsets[0] : offsets[-1]].data), np.uint8)
            keys = buffers.from_rows(uuids.reshape(-1, 16), pa.binary(16)).cast(pa.large_binary())
            return keys, buffers.from_numpy(np.arange(len(given)))

    parsed = {}
    for row, value in enumerate(given.to_pylist()):
        with contextlib.suppress(InputError, pa.ArrowInvalid):
            key = pa.array([ids.parse_key(value, id_type)], ids.key_type(id_type))
            ids.from_keys(key, id_type)  # Refuses what is too large for the type.
            parsed[row] = key[0].as_py()
    return pa.array(parsed.values(), ids.key_type(id_type)), pa.array(parsed, pa.int64())
