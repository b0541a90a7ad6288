"""JSON Lines: one object on each line. Its values are read as the same text in a CSV would be."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.columns import Found, locate_by_header
from reco.inputs.conversion import BadRow, make_batches
from reco.inputs.csv.layout import refuse_json
from reco.inputs.csv.text_files import TextFile
from reco.inputs.listing import folder_keys
from reco.inputs.selection import Selection
from reco.storage import files

_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*+\{\s*+"[^\r\n]*\}[ \t]*+[\r\n]')
_LINE = re.compile(rb"\S[^\r\n]*")
# Numbers stay as they were written, so that no id is rounded.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


@dataclass(frozen=True)
class JsonSpan:
    """A whole file."""

    parses_text: ClassVar[bool] = True

    file: TextFile
    found: tuple[Found, ...]
    keys: dict[str, str]
    """By role, for the columns that are in the file."""
    selection: Selection
    rows: int
    """An estimate."""

    @property
    def uri(self) -> str:
        return self.file.uri

    def read(self, batch_rows: int) -> Iterator[Batch]:
        for offset, block, _ in self.file.blocks(",", 0, None):
            lines = list(_LINE.finditer(block))
            for start in range(0, len(lines), batch_rows):
                some = lines[start : start + batch_rows]
                objects = [_object(self.file, line, offset) for line in some]
                try:
                    arrays = {role: _texts(objects, key) for role, key in self.keys.items()}
                    yield from make_batches(
                        arrays,
                        len(some),
                        self.found,
                        self.selection,
                        self.file.where,
                        from_text=True,
                    )
                except BadRow as bad:
                    place = self.file.place(offset + some[bad.row].start())
                    raise InputError(f"{place} {bad}") from None


def json_spans(entry: files.Entry, encoding: str, selection: Selection) -> list[JsonSpan] | None:
    """None unless the first line is a JSON object. The columns are the keys of the first lines."""
    file = TextFile(entry.uri, encoding, has_quotes=False, is_side_file=False)
    with file.opened() as stream:
        if not re.match(rb'(\xef\xbb\xbf)?\s*+\{\s*+"', start := stream.read(256)):
            refuse_json(start, file.where)  # An array may be one line, too long to look at later.
            return None
    if not _OBJECT.match(head := file.head()[0]):
        return None
    objects = [_object(file, line, 0) for line in _LINE.finditer(head)]
    # Writers leave out null keys, so the fullest object is the one that shows their order.
    header = list(dict.fromkeys(key for each in [max(objects, key=len), *objects] for key in each))
    found = locate_by_header(selection.stored, header, folder_keys(entry.uri), file.where)
    keys = {each.column.role: header[each.position] for each in found if each.position is not None}
    rows = file.estimated_bytes(entry.size) * len(objects) // len(head) + 1
    return [JsonSpan(file, found, keys, selection, rows)]


def check_key_order(spans: Sequence[JsonSpan]) -> None:
    """Refuse files in which one position means different keys."""
    first: dict[str, JsonSpan] = {}
    for span in spans:
        for role, key in span.keys.items():
            other = first.setdefault(key, span)
            if other.keys.get(role) != key:
                raise InputError(
                    f"{other.file.where} and {span.file.where} have the key {key!r} in different "
                    "places. Choose the columns by name."
                )


def _object(file: TextFile, line: re.Match[bytes], offset: int) -> dict[str, Any]:
    try:
        if isinstance(value := _decode(line[0].decode().lstrip("\ufeff")), dict):
            return value
        reason = "it is not an object"
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", str(error)).lower()
    raise InputError(
        f"{file.place(offset + line.start())} is not a line of JSON Lines: {reason}. "
        "Correct or remove it."
    )


def _texts(objects: list[dict[str, Any]], key: str) -> pa.Array:
    """A null, or a key that an object lacks, is a missing value."""
    values = [each.get(key) for each in objects]
    for row, value in enumerate(values):
        if value is None or isinstance(value, bool):
            values[row] = {None: "", True: "true", False: "false"}[value]
        elif not isinstance(value, str) or not (value.isascii() or _is_unicode(value)):
            error = BadRow(
                f"column {key!r}: it must hold a number or valid text, not {value!a:.60}."
            )
            error.row = row
            raise error
    return pa.array(values, pa.string())


def _is_unicode(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)
