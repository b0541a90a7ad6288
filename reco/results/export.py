"""The lists as CSV or JSON Lines, written a slice at a time."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.commands import Export
from reco.errors import InputError
from reco.inputs.id_values import FORMULA
from reco.kernels.ragged import slices_within
from reco.progress import answer, progress, say
from reco.results.names import NamedLists, name_column
from reco.storage import buffers, files, ids
from reco.storage.destination import new_file

_SLICE_BYTES = 8 << 20
_TEXT_BYTES_PER_ROW = 64  # Roughly what numbers and punctuation grow by when written out.
_FIGURES = ("rank", "score", "common")
_LARGEST_EXACT_DOUBLE = 2**53 - 1

_NEGATIVE_INTEGER = r"^-\d+$"
STDOUT = "-"
# MySQL reads a bare NULL as a missing value.
_NEEDS_QUOTES = r'[",\r\n]|^\s|\s$|^NULL$'
_NEEDS_ESCAPES = r'["\\\x00-\x1f]'


def export(lists: NamedLists, uri: str, settings: Export) -> None:
    if uri == STDOUT:
        _print((_pairs if settings.pairs else _spreadsheet)(lists))
        return
    suffix = files.name_of(uri).lower().rpartition(".")[2]
    if suffix not in ("csv", "jsonl"):
        raise InputError(
            f"Cannot tell the format of {files.shown(uri)}. End it in .csv or .jsonl. For Parquet, "
            "read the result's own lists folder."
        )
    if settings.pairs and suffix != "csv":
        raise InputError("--pairs writes CSV. End the file's name in .csv.")
    content = _pairs if settings.pairs else _spreadsheet if suffix == "csv" else _json_lines
    with new_file(uri, settings.overwrite, lists.inputs) as draft:
        draft.writelines(content(lists))


def _print(content: Iterator[pa.Buffer]) -> None:
    """A pipe gets the bytes of the file. A terminal gets control characters as escapes."""
    sys.stdout.flush()
    for lines in content:
        if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
            answer(*lines.to_pybytes().decode().removesuffix("\n").split("\n"))
        else:
            sys.stdout.buffer.write(lines)
    sys.stdout.flush()


def _slices(lists: NamedLists, named_columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The rows, with names for these columns, about `_SLICE_BYTES` at a time."""
    with progress("export", lists.rows) as advance:
        for table in filter(len, lists.folder.tables()):
            name_rows = {column: lists.name_rows(table[column]) for column in named_columns}
            row_bytes = np.full(len(table), table.nbytes // len(table) + _TEXT_BYTES_PER_ROW)
            for rows in name_rows.values():
                row_bytes += buffers.to_numpy(pc.binary_length(lists.names).take(rows).fill_null(0))
            for some in slices_within(row_bytes, _SLICE_BYTES):
                [batch] = table[some].combine_chunks().to_batches()
                for column, positions in name_rows.items():
                    names = lists.names.take(positions[some])
                    batch = batch.append_column(name_column(column), names)
                yield batch
                advance(len(batch))


def _pairs(lists: NamedLists) -> Iterator[pa.Buffer]:
    for batch in _slices(lists, ()):
        id, neighbour = (_csv_cells(batch.column(position)) for position in (0, 1))
        yield _lines([id, ",", neighbour, ",", _text(batch["score"]), "\n"])


def _spreadsheet(lists: NamedLists) -> Iterator[pa.Buffer]:
    def rows(columns: list[pa.Array]) -> pa.Buffer:
        cells = [_csv_cells(_defused(column)) for column in columns]
        return _lines([pc.binary_join_element_wise(*cells, ","), "\n"])

    headings = [*lists.schema.names, *map(name_column, lists.named_columns)]
    yield rows([pa.array([name]) for name in headings])
    for batch in _slices(lists, lists.named_columns):
        yield rows(batch.columns)


def _json_lines(lists: NamedLists) -> Iterator[pa.Buffer]:
    ids_as_text = _has_huge_ids(lists)
    if ids_as_text:
        say("Some ids are past 2^53, which many JSON readers round, so all are written as text.")
    for batch in _slices(lists, lists.named_columns):
        pieces: list[pa.Array | str] = []
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            is_figure = name in _FIGURES or pa.types.is_floating(column.type)
            bare = is_figure or (ids.is_numeric(column.type) and not ids_as_text)
            values = _text(column) if bare else _json_strings(_text(column))
            pieces += ["," if pieces else "{", f"{json.dumps(name)}:", values.fill_null("null")]
        yield _lines([*pieces, "}\n"])


def _has_huge_ids(lists: NamedLists) -> bool:
    columns = [f.name for f in lists.schema if ids.is_numeric(f.type) and f.name not in _FIGURES]
    return bool(columns) and any(
        abs(end or 0) > _LARGEST_EXACT_DOUBLE
        for table in lists.folder.tables(columns)
        for column in table.columns
        for end in pc.min_max(column).as_py().values()
    )


def _text(column: pa.Array) -> pa.Array:
    is_id = not (pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type))
    return ids.to_text(column) if is_id else column.cast(pa.string())


def _is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _defused(column: pa.Array) -> pa.Array:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    if not _is_text(column):
        return column
    risky = pc.and_not(
        pc.match_substring_regex(column, FORMULA),
        pc.match_substring_regex(column, _NEGATIVE_INTEGER),
    )
    return _changed(_text(column), risky, lambda few: _joined(["'", few]))


def _csv_cells(column: pa.Array) -> pa.Array:
    """Quoted only where needed. Arrow's writer would quote all text, ids included."""
    text = _text(column)
    if _is_text(column):
        text = _changed(
            text,
            pc.match_substring_regex(text, _NEEDS_QUOTES),
            lambda few: _joined(['"', pc.replace_substring(few, '"', '""'), '"']),
        )
    return text.fill_null("")


def _json_strings(text: pa.Array) -> pa.Array:
    def escaped(few: pa.Array) -> pa.Array:
        return pa.array(json.dumps(value, ensure_ascii=False)[1:-1] for value in few.to_pylist())

    text = _changed(text, pc.match_substring_regex(text, _NEEDS_ESCAPES), escaped)
    return _joined(['"', text, '"'])


def _changed(text: pa.Array, where: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not pc.any(where).as_py():
        return text
    return pc.replace_with_mask(text, where.fill_null(False), change(text.filter(where)))


def _joined(pieces: list[pa.Array | str]) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


def _lines(pieces: list[pa.Array | str]) -> pa.Buffer:
    """Each row's pieces, row after row, as one buffer."""
    rows = _joined(pieces)
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")[0].as_buffer()
