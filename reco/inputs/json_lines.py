"""JSON Lines, and JSON documents of bounded size. Arrow parses the wanted keys, and no others."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from reco.errors import InputError
from reco.inputs.columns import Found, bare, listed, locate_by_header
from reco.inputs.csv.dialect import MAX_LINE_BYTES, NO_SEPARATOR, Dialect
from reco.inputs.csv.text_files import TextFile
from reco.inputs.listing import folder_keys
from reco.inputs.selection import Selection
from reco.inputs.spans import Raw, Span
from reco.storage import buffers

MOST_DOCUMENT_BYTES = 32 << 20

_START = re.compile(rb'(\xef\xbb\xbf)?\s*+(\[\s*+)?\{\s*+"')
_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*+\{[^\r\n]*\}[ \t]*+[\r\n]")
_LINES = Dialect(NO_SEPARATOR, has_quotes=False)
_BARE_VALUE = r'((?:"(?:[^"\\]|\\.)*"|null|[\s,:{}\[\]])*)(true|false|NaN|-?\d[\d.eE+-]*)'
_SAMPLE_OBJECTS = 1000

Place = Callable[[int], str]
"""Where an object is in its file, from its number among those of a block."""


@dataclass(frozen=True)
class JsonSpan(Span):
    parses_text: ClassVar[bool] = True

    file: TextFile
    is_document: bool
    """If so, it is read whole."""
    keys: dict[str, str]
    """By role, for the columns that are in the file."""
    schemas: tuple[pa.Schema, pa.Schema]
    """As the first objects suggest, and with text for every value."""
    start: int
    stop: int | None

    def raw(self, batch_rows: int) -> Iterator[Raw]:
        for lines, place in _blocks(self.file, self.is_document, self.start, self.stop):
            yield from Raw.of_table(self._parsed(lines, place), self.keys, batch_rows, place)

    def _parsed(self, lines: bytes, place: Place) -> pa.Table:
        with suppress(pa.ArrowInvalid):
            return _parse(lines, self.schemas[0])
        # Numbers beside text, or too long for int64, are read as they were written.
        texts = buffers.from_texts([lines.decode() + " 0"])
        quoted = pc.replace_substring_regex(texts, _BARE_VALUE, r'\1"\2"')[0].as_py()[:-4]
        try:
            return _parse(quoted.encode(), self.schemas[1])
        except pa.ArrowInvalid as error:
            for number, line in enumerate(_objects_in(lines)):
                _decoded(line, place, number)  # Python says more plainly what is no JSON.
            reason, _, row = str(error).removeprefix("JSON parse error: ").partition(" in row ")
            raise InputError(
                f"{place(int(row or 0))} does not fit the objects above it: {reason}. "
                "Correct or remove it."
            ) from None


def _parse(lines: bytes, schema: pa.Schema) -> pa.Table:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    if re.match(rb"\s*null", lines):  # Arrow would crash.
        raise pa.ArrowInvalid("it is not an object")
    table = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
    table.validate(full=b"\\" in lines)  # An escape can spell what is not Unicode.
    return table


def _blocks(
    file: TextFile, is_document: bool, start: int = 0, stop: int | None = None
) -> Iterator[tuple[bytes, Place]]:
    """Whole objects, one on each line."""

    def line_of(offset: int, lines: bytes, number: int) -> str:
        filled = (at for at, line in enumerate(lines.splitlines()) if line.strip())
        return file.place(offset, next(itertools.islice(filled, number, None), 0))

    if is_document:
        objects = enumerate(_document(file), 1)
        while some := list(itertools.islice(objects, _SAMPLE_OBJECTS * 10)):
            yield (
                b"\n".join(each for _, each in some),
                lambda n: f"{file.where}, object {some[n][0]:,},",
            )
        return
    for block in file.blocks(_LINES, start, stop):
        if (lines := block.text.removeprefix(b"\xef\xbb\xbf")) and not lines.isspace():
            yield lines, partial(line_of, block.offset, lines)


def _document(file: TextFile) -> Iterator[bytes]:
    """The objects of an array, or those that follow each other on any number of lines."""
    with file.opened() as stream:
        data = stream.read(MOST_DOCUMENT_BYTES + 1)
    if len(data) > MOST_DOCUMENT_BYTES:
        raise InputError(
            f"{file.where} is a JSON document of over {MOST_DOCUMENT_BYTES >> 20} MiB, which is "
            "the limit. Write one object on each line, as with: jq -c '.[]'"
        )
    file.check_decodes(data, 0)
    text, decode = data.decode("utf-8-sig").strip(), json.JSONDecoder().raw_decode
    is_array, gap = text.startswith("["), re.compile(r"[\s,]*+").match
    end = int(is_array)
    try:
        while (found := gap(text, end)) and (start := found.end()) < len(text) - is_array:
            end = decode(text, start)[1]
            yield text[start:end].replace("\n", " ").replace("\r", " ").encode()
        if is_array and text[max(end, len(text) - 1) :] != "]":
            raise ValueError("it ends before its array does")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.where} is not JSON: {error}. Export it again.") from None


def _objects_in(lines: bytes) -> Iterator[bytes]:
    return filter(bytes.strip, lines.splitlines())


def _decoded(line: bytes, place: Place, number: int) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(line), dict):
            return value
        reason = "it is not an object"
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", str(error)).lower()
    raise InputError(
        f"{place(number)} is not a line of JSON Lines: {reason}. Correct or remove it."
    )


def json_spans(file: TextFile, selection: Selection, piece_rows: int) -> list[JsonSpan]:
    """Empty unless the file starts with an object. The columns are the keys of the first ones."""
    with file.opened() as stream:
        if not _START.match(head := stream.read(256)):
            return []
        is_document = not _FIRST_LINE.match(head + stream.read(MAX_LINE_BYTES) + b"\n")
    objects: list[dict[str, Any]] = []
    # A key that the first objects lack is looked for further down.
    names = {part for each in selection.stored for part in (each.name or "").split(".") if part}
    keys = ("[ _-]?".join(map(re.escape, bare(name))) for name in names)
    mentions = [re.compile(rf'(?i)"{key}"\s*+:\s*+[^n]'.encode()).search for key in keys]
    for lines, place in _blocks(file, is_document):
        if not objects:
            first = list(itertools.islice(_objects_in(lines), _SAMPLE_OBJECTS))
            objects = [_decoded(line, place, number) for number, line in enumerate(first)]
        for found in filter(None, (mention(lines) for mention in mentions)):
            before = list(_objects_in(lines[: found.start() + 1]))
            line = before[-1][:-1] + lines[found.start() :].splitlines()[0]
            objects.append(_decoded(line, place, len(before) - 1))
        try:
            columns, by_role, schemas = _plan(objects, selection, file)
        except InputError as error:
            failure = error
            continue
        sizes = len(first), sum(map(len, first)) + len(first), None if is_document else piece_rows
        span = partial(JsonSpan, file.entry.uri, columns, selection)
        cuts = file.cut(_LINES, 0, *sizes)
        return [span(rows, file, is_document, by_role, schemas, a, b) for a, b, rows in cuts]
    raise failure


def _plan(
    objects: list[dict[str, Any]], selection: Selection, file: TextFile
) -> tuple[tuple[Found, ...], dict[str, str], tuple[pa.Schema, pa.Schema]]:
    # Writers leave out null keys, so the fullest object is the one that shows their order.
    header = list(dict.fromkeys(key for each in [max(objects, key=len), *objects] for key in each))
    found = locate_by_header(selection.stored, header, folder_keys(file.entry), file.where)
    keys = {each.column.role: header[each.position] for each in found if each.position is not None}
    wanted = [((keys[f.column.role], *f.path), f) for f in found if f.position is not None]
    try:
        typed, texts = (pa.schema(_type(objects, wanted, file, each)) for each in (False, True))
    except (pa.ArrowInvalid, RecursionError):
        raise InputError(f"{file.where} has lists nested over 60 deep. Flatten them.") from None
    return found, keys, (typed, texts)


def _type(
    held: list[Any], wanted: Sequence[tuple[tuple[str, ...], Found]], file: TextFile, as_text: bool
) -> pa.DataType:
    """The Arrow type of these values, with only the fields that lie on the wanted paths."""
    if lists := [each for each in held if isinstance(each, list)]:
        return pa.list_(_type(list(itertools.chain(*lists)), wanted, file, as_text))
    if not any(path for path, _ in wanted):
        kinds, uses = set(map(type, held)) - {type(None)}, {each.column.kind for _, each in wanted}
        if as_text or not kinds or (float in kinds and "id" in uses):
            return pa.string()
        if kinds <= {int, float}:
            is_whole = kinds == {int} and not uses & {"weight", "score", "number", "vector"}
            return pa.int64() if is_whole else pa.float64()
        return pa.bool_() if kinds == {bool} else pa.string()
    objects = [each for each in held if isinstance(each, dict)]
    keys, fields = list(dict.fromkeys(itertools.chain(*objects))), defaultdict(list)
    for (name, *rest), each in (one for one in wanted if one[0]):
        if not (alike := [key for key in [name, *keys] if key in keys and bare(key) == bare(name)]):
            raise InputError(
                f"{each.column.flag}: {file.where} has no {each.name!r}. In place of {name!r}, "
                f"there is {listed(keys) or 'no key'}."
            )
        fields[alike[0]].append((tuple(rest), each))
    inner = {key: [each.get(key) for each in objects] for key in fields}
    return pa.struct({key: _type(inner[key], fields[key], file, as_text) for key in fields})
