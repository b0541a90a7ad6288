"""Small inputs, read whole in this process."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.columns import Column
from reco.inputs.id_types import seen, settle
from reco.inputs.id_values import without_zero_fractions
from reco.inputs.source import EmptyInput, open_input
from reco.progress import say
from reco.storage import buffers, ids

_BATCH_ROWS = 1 << 20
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

Held = Callable[[Any], Any]
"""From some keys, keys of the data's own ids: at least all that are among those."""


def read_table(source: Any, columns: Sequence[Column], text: TextFormat) -> Any:
    """A table with a column for each role. Rows with a missing id are left out, and reported."""
    batches = _batches(source, columns, text)
    return pa.table({column.role: _joined(batches, column) for column in columns})


def _batches(source: Any, columns: Sequence[Column], text: TextFormat) -> list[Batch]:
    pieces = open_input(source, columns, text).pieces
    batches = [batch for piece in pieces for batch in piece.read(_BATCH_ROWS)]
    if skipped := sum(batch.skipped for batch in batches):
        say(f"Skipped {skipped:,} row{'s' * (skipped != 1)} with a missing id.")
    return [batch for batch in batches if batch.rows]


def _joined(batches: Sequence[Batch], column: Column) -> Any:
    arrays = [batch.arrays[column.role] for batch in batches]
    if column.kind == "id":
        id_type = settle(seen(batch, column.role) for batch in batches)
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


def _id_column(id_type: Any, heading: str | None) -> Column:
    best_names = (heading,) if heading else ()
    return dataclasses.replace(_ID, best_names=best_names, keeps_spelling=ids.is_text(id_type))


def _name_column(heading: str | None) -> Column:
    thing = re.sub("(?i)[ _-]?(id|code)$", "", heading or "")
    own = (f"{thing}_name", f"{thing}_title") if thing else ()
    return dataclasses.replace(_NAME, best_names=(*own, "name", "title"))


def read_ids(
    source: Any,
    id_type: Any,
    held: Held | None = None,
    encoding: str = "utf-8",
    heading: str | None = None,
) -> Any:
    """Keys of the ids in a file that lists one on each line, in the file's order.

    An id that cannot be of `id_type` names nothing, and is left out. `heading` is the name of
    the data's own id column, which is preferred here too.
    """
    keys = [pa.nulls(0, ids.key_type(id_type))]
    column, given = _id_column(id_type, heading), 0
    with contextlib.suppress(EmptyInput):
        for batch in _batches(source, [column], TextFormat(encoding=encoding)):
            keys.append(_possible_keys(batch.arrays["id"], id_type)[0])
            given += batch.rows
    if left_out := given - sum(map(len, keys)):
        say(f"Left out {left_out:,} of {given:,} listed ids, which cannot be {id_type} ids.")
    return _as_in_the_data(pa.concat_arrays(keys), id_type, held)


def read_names(
    source: Any, id_type: Any, held: Held | None = None, heading: str | None = None
) -> Any:
    """A table of `id` and `name`, with the first name given for each id of `id_type`."""
    import pyarrow.compute as pc

    keys, names = [pa.nulls(0, ids.key_type(id_type))], [pa.nulls(0, pa.string())]
    column = dataclasses.replace(_id_column(id_type, heading), flag="--names")
    for batch in _batches(source, [column, _name_column(heading)], TextFormat()):
        named = pc.invert(pc.is_in(batch.arrays["name"], buffers.from_texts(["", "\\N"])))
        possible, rows = _possible_keys(batch.arrays["id"].filter(named), id_type)
        keys.append(possible)
        names.append(batch.arrays["name"].filter(named).take(rows))
    written = pa.concat_arrays(keys)
    meant = _as_in_the_data(written, id_type, held)
    distinct = meant.unique()
    rows = pc.coalesce(pc.index_in(distinct, written), pc.index_in(distinct, meant))
    first_names = pa.concat_arrays(names).take(rows)
    return pa.table({"id": ids.from_keys(distinct, id_type), "name": first_names})


def _as_in_the_data(keys: Any, id_type: Any, held: Held | None) -> Any:
    """Among text ids, 17850.0 means itself if the data has it, and otherwise 17850.

    Parquet keeps the first spelling, and delimited text is read as the second.
    """
    if not ids.is_text(id_type) or ord(".") not in buffers.offsets_and_bytes(keys)[1]:
        return keys
    import pyarrow.compute as pc

    whole = without_zero_fractions(keys.cast(pa.string())).cast(keys.type)
    doubtful = keys.filter(pc.not_equal(keys, whole))
    if held is None or not len(doubtful):
        return whole
    return pc.if_else(pc.is_in(keys, held(doubtful)), keys, whole)


def _possible_keys(given: Any, id_type: Any) -> tuple[Any, Any]:
    """The keys of those ids that can be of `id_type`, and their positions."""
    if given.type == id_type or (
        ids.is_text(id_type) and ids.common_type([given.type, pa.string()]) == pa.string()
    ):
        return ids.to_keys(given, id_type), buffers.from_numpy(np.arange(len(given)))
    if pa.types.is_integer(given.type) and pa.types.is_integer(id_type):
        values, limits = buffers.to_numpy(given), np.iinfo(id_type.to_pandas_dtype())
        rows = buffers.from_numpy(np.flatnonzero((values >= limits.min) & (values <= limits.max)))
        return ids.to_keys(given.take(rows), id_type), rows

    parsed = {}
    for row, value in enumerate(given.to_pylist()):
        with contextlib.suppress(InputError, pa.ArrowInvalid):
            key = pa.array([ids.parse_key(value, id_type)], ids.key_type(id_type))
            ids.from_keys(key, id_type)  # Refuses what is too large for the type.
            parsed[row] = key[0].as_py()
    return pa.array(parsed.values(), ids.key_type(id_type)), pa.array(parsed, pa.int64())
