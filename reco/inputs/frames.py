"""Arrow tables, pandas or Polars frames and SciPy matrices, already in memory."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa

from reco.errors import InputError
from reco.inputs.columns import Column, locate_by_header
from reco.inputs.selection import Selection
from reco.inputs.spans import Raw, Span

WHERE = "The table"

Frame: TypeAlias = Any
"""An Arrow table, or a frame of pandas or Polars. Neither library is a dependency."""


@dataclass(frozen=True)
class FrameSpan(Span):
    """Rows of a table whose columns are named by role."""

    table: pa.Table
    first_row: int = 0

    def cut(self, piece_rows: int) -> list["FrameSpan"]:
        tables = {at: self.table.slice(at, piece_rows) for at in range(0, self.rows, piece_rows)}
        return [replace(self, rows=len(t), table=t, first_row=at) for at, t in tables.items()]

    def raw(self, batch_rows: int) -> Iterator[Raw]:
        names, first = {name: name for name in self.table.column_names}, self.first_row + 1
        return Raw.of_table(self.table, names, batch_rows, lambda n: f"{WHERE}, row {first + n:,},")


def is_frame(source: object) -> bool:
    if isinstance(source, pa.ChunkedArray):
        return False
    return hasattr(source, "__arrow_c_stream__") or library_of(source) in ("pandas", "scipy")


def library_of(source: object) -> str:
    modules = (each.__module__.partition(".")[0] for each in type(source).__mro__)
    return next((name for name in modules if name in ("pandas", "polars", "dask", "scipy")), "")


def whole_frame(frame: Frame, selection: Selection) -> FrameSpan:
    """Only the wanted columns are converted: the others may hold what Arrow cannot."""
    if library_of(frame) == "scipy":
        frame = _from_sparse(frame)
    if library_of(frame) and not hasattr(frame, "columns"):
        frame = frame.to_frame()
    if library_of(frame) == "pandas":
        header = _pandas_header(frame)
    else:
        frame = frame if library_of(frame) else pa.table(frame)
        header = frame.columns if library_of(frame) else frame.column_names
    labels = [str(name) for name in header]
    found = locate_by_header(by_label(selection.stored, labels), labels, {}, WHERE)
    table = pa.table({f.column.role: _column(frame, header, f.position or 0) for f in found})
    return FrameSpan("", found, selection, len(table), table)


def by_label(columns: tuple[Column, ...], labels: Sequence[str]) -> tuple[Column, ...]:
    """If a chosen number is one of a frame's labels, all the numbers are labels, not positions."""
    if any(each.chosen_position is not None and each.chosen in labels for each in columns):
        return tuple(replace(each, digits_are_a_name=True) for each in columns)
    return columns


def _from_sparse(matrix: Frame) -> pa.Table:
    """Rows are users and columns are items. An entry of 0 is no membership, stored or not."""
    if getattr(matrix, "ndim", 0) != 2 or not hasattr(matrix, "tocoo"):
        raise InputError("A SciPy input must be a sparse matrix of users by causes.")
    entries = matrix.tocoo()
    columns = {"user_id": entries.row, "cause_id": entries.col, "weight": entries.data}
    types = {"user_id": "int64", "cause_id": "int64", "weight": "float64"}
    return pa.table({name: a[entries.data != 0].astype(types[name]) for name, a in columns.items()})


def as_table(frame: Frame) -> pa.Table:
    """All of a pandas frame's columns and named index levels, as `whole_frame` would read them."""
    header = _pandas_header(frame)
    columns = [_column(frame, header, at) for at in range(len(header))]
    return pa.Table.from_arrays(columns, list(map(str, header)))


def _pandas_header(frame: Frame) -> list[object]:
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    return [*frame.columns, *levels]


def _column(frame: Frame, header: Sequence[object], at: int) -> pa.Array:
    if library_of(frame) == "polars":
        series = frame.to_series(at)
        if str(series.dtype) == "Object":  # Polars would hand over the objects' addresses.
            return _as_texts(series)
        is_wide = str(series.dtype) in ("Int128", "UInt128")  # Arrow has no such integers.
        return (series.cast(str) if is_wide else series).to_arrow()
    if library_of(frame) != "pandas":
        return frame.column(at)
    is_level = at >= len(frame.columns)
    series = frame.index.get_level_values(header[at]) if is_level else frame.iloc[:, at]
    return array_of(series)


def array_of(values: Frame) -> pa.Array:
    """A pandas column or a list. Numbers mixed with text, as `read_csv` leaves them, are text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        is_list = isinstance(values, list)
        return _as_texts(values if is_list else values.to_numpy(object, na_value=None))


def _as_texts(values: Frame) -> pa.Array:
    return pa.array([each if each is None else _text(each) for each in values], pa.large_string())


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value)


class _Digest(io.RawIOBase):
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return len(data)


def content_hash(table: pa.Table) -> str:
    digest = _Digest()
    with pa.ipc.new_stream(pa.PythonFile(digest, "w"), table.schema) as writer:
        writer.write_table(table)
    return digest.hash.hexdigest()
