"""The lists as CSV or JSON Lines, written a slice at a time."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reco.config.inspecting import Export
from reco.errors import InputError
from reco.progress import progress, say
from reco.results.lists import Lists
from reco.storage import files, ids
from reco.storage.new_file import new_file, refuse_inside_result

_SLICE_ROWS = 1 << 16
_FIGURES = ("rank", "score", "common")
_LARGEST_EXACT_DOUBLE = 2**53 - 1

_FORMULA = r"^([\t\r]|\s*[-=+@＝＋－＠])"
_NEGATIVE_INTEGER = r"^-\d+$"
# MySQL reads a bare NULL as a missing value.
_NEEDS_QUOTES = r'[",\r\n]|^\s|\s$|^NULL$'
_NEEDS_ESCAPES = r'["\\\x00-\x1f]'


def export(lists: Lists, uri: str, settings: Export) -> None:
    suffix = files.name_of(uri).lower().rpartition(".")[2]
    if suffix not in ("csv", "jsonl"):
        raise InputError(
            f"Cannot tell the format of {files.shown(uri)}. End it in .csv or .jsonl. For Parquet, "
            "read the result's own lists folder."
        )
    if settings.pairs and suffix != "csv":
        raise InputError("--pairs writes CSV. End the file's name in .csv.")
    refuse_inside_result(uri, lists.folder.uri)
    content = _pairs if settings.pairs else _spreadsheet if suffix == "csv" else _json_lines
    with new_file(uri, settings.overwrite) as draft, open(draft, "wb") as file:
        file.writelines(content(lists))


def _slices(lists: Lists, named: bool) -> Iterator[Any]:
    with progress("export", lists.rows) as advance:
        for table in lists.folder.tables():
            for batch in (lists.named(table) if named else table).to_batches(_SLICE_ROWS):
                yield batch
                advance(len(batch))


def _pairs(lists: Lists) -> Iterator[Any]:
    for batch in _slices(lists, named=False):
        id, neighbour = (_csv_cells(batch.column(position)) for position in (0, 1))
        yield _lines([id, ",", neighbour, ",", _text(batch["score"]), "\n"])


def _spreadsheet(lists: Lists) -> Iterator[Any]:
    def rows(columns: list[Any]) -> Any:
        cells = [_csv_cells(_defused(column)) for column in columns]
        return _lines([pc.binary_join_element_wise(*cells, ","), "\n"])

    yield rows([pa.array([name]) for name in lists.named(lists.empty).column_names])
    for batch in _slices(lists, named=True):
        yield rows(batch.columns)


def _json_lines(lists: Lists) -> Iterator[Any]:
    ids_as_text = _has_huge_ids(lists)
    if ids_as_text:
        say("Some ids are past 2^53, which many JSON readers round, so all are written as text.")
    for batch in _slices(lists, named=True):
        pieces: list[Any] = []
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            bare = name in _FIGURES or (ids.is_numeric(column.type) and not ids_as_text)
            values = _text(column) if bare else _json_strings(_text(column))
            pieces += ["," if pieces else "{", f"{json.dumps(name)}:", values.fill_null("null")]
        yield _lines([*pieces, "}\n"])


def _has_huge_ids(lists: Lists) -> bool:
    columns = [f.name for f in lists.schema if ids.is_numeric(f.type) and f.name not in _FIGURES]
    return bool(columns) and any(
        abs(end or 0) > _LARGEST_EXACT_DOUBLE
        for table in lists.folder.tables(columns)
        for column in table.columns
        for end in pc.min_max(column).as_py().values()
    )


def _text(column: Any) -> Any:
    is_id = not (pa.types.is_floating(column.type) or pa.types.is_timestamp(column.type))
    return ids.to_text(column) if is_id else column.cast(pa.string())


def _is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _defused(column: Any) -> Any:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    if not _is_text(column):
        return column
    risky = pc.and_not(
        pc.match_substring_regex(column, _FORMULA),
        pc.match_substring_regex(column, _NEGATIVE_INTEGER),
    )
    return _changed(_text(column), risky, lambda few: _joined(["'", few]))


def _csv_cells(column: Any) -> Any:
    """Quoted only where needed. Arrow's writer would quote all text, ids included."""
    text = _text(column)
    if _is_text(column):
        text = _changed(
            text,
            pc.match_substring_regex(text, _NEEDS_QUOTES),
            lambda few: _joined(['"', pc.replace_substring(few, '"', '""'), '"']),
        )
    return text.fill_null("")


def _json_strings(text: Any) -> Any:
    def escaped(few: Any) -> Any:
        return pa.array(json.dumps(value, ensure_ascii=False)[1:-1] for value in few.to_pylist())

    text = _changed(text, pc.match_substring_regex(text, _NEEDS_ESCAPES), escaped)
    return _joined(['"', text, '"'])


def _changed(text: Any, where: Any, change: Callable[[Any], Any]) -> Any:
    if not pc.any(where).as_py():
        return text
    return pc.replace_with_mask(text, where.fill_null(False), change(text.filter(where)))


def _joined(pieces: list[Any]) -> Any:
    return pc.binary_join_element_wise(*pieces, "")


def _lines(pieces: list[Any]) -> Any:
    """Each row's pieces, row after row, as one buffer."""
    rows = _joined(pieces)
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")[0].as_buffer()
