"""Parquet files, cut by row groups."""

import json
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reco.errors import InputError
from reco.inputs import batches
from reco.inputs.batches import Evidence
from reco.inputs.columns import Found, locate_by_header
from reco.inputs.listing import folder_keys, is_storage_fault
from reco.inputs.selection import Selection
from reco.inputs.spans import Raw, Span, UnreadSpan, excluding_filter
from reco.storage import buffers, files, ids

MAGIC = b"PAR1"

# Unbuffered, Arrow holds each column of a row group whole. That is fastest, up to a point.
_MOST_UNBUFFERED_BYTES = 48 << 20
_BUFFER_BYTES = 4 << 20
# Arrow's dictionary grows to hold a chunk's plain values too, so only small chunks are read as one.
_MOST_DICTIONARY_CHUNK_BYTES = 4 << 20
_DICTIONARY_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_PREFIX_CODED_VALUE_BYTES = 4096
_TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


@dataclass(frozen=True)
class ParquetSpan(Span):
    """Some row groups of one file."""

    row_groups: tuple[int, ...]
    streamed: bool
    typed: frozenset[int]
    """The positions of the wanted columns that hold numbers or times."""

    def may_be_text(self, found: Found) -> bool:
        return found.position not in self.typed

    def raw(self, batch_rows: int) -> Iterator[Raw]:
        where = files.shown(self.uri)
        with _explained(where), files.open_file(self.uri) as file:
            reader = _Reader(file, _BUFFER_BYTES if self.streamed else 0)
            in_file = {f.column.role: f.position for f in self.found if f.position is not None}
            names = {role: reader.header[at] for role, at in in_file.items()}
            wanted = sorted(set(names.values()))
            tested = {names.get(f.column.role) for f in self.found if f.column.kind == "operand"}
            rows = 0
            # One call for each group: a batch that spans two of them would have to be copied.
            for group in self.row_groups:
                first, place = rows, partial(reader.place, where, group)
                for length, raw in reader.read(group, wanted, tested, batch_rows):
                    arrays = {role: raw[name] for role, name in names.items()}
                    yield Raw(arrays, length, place, rows - first)
                    rows += length
            if rows != self.rows:
                raise OSError(f"its footer promised {self.rows:,} rows, but {rows:,} were there")


class _Reader:
    """An open file, read so that Arrow never decodes much more than `BATCH_BYTES` at once."""

    def __init__(self, file: pa.NativeFile, buffer_bytes: int) -> None:
        self._open = partial(
            pq.ParquetFile,
            file,
            buffer_size=buffer_bytes,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        self._plain = self._open()
        self.footer, self.schema = self._plain.metadata, self._plain.schema_arrow
        self.header: list[str] = self.schema.names
        self._paths = [self.footer.schema.column(at).path for at in range(self.footer.num_columns)]

    def place(self, where: str, group: int, row: int) -> str:
        before = sum(self.footer.row_group(each).num_rows for each in range(group))
        return f"{where}, row {before + row + 1:,},"

    def read(
        self, group: int, names: list[str], tested: Container[str | None], batch_rows: int
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """The number of rows and the arrays by name, for each batch of one row group.

        A dictionary is kept encoded if a condition tests it, or if it would decode to too much.
        """
        encoded, row_bytes = [], 0.0
        for name in names:
            value_bytes = self._value_bytes(group, name)
            is_wide = value_bytes * batch_rows > batches.BATCH_BYTES
            if (name in tested or is_wide) and self._is_small_dictionary(group, name):
                encoded.append(name)
            else:
                row_bytes += value_bytes
        rows = max(min(batch_rows, int(batches.BATCH_BYTES / max(row_bytes, 1))), 1)
        reader = (
            self._open(metadata=self.footer, read_dictionary=encoded) if encoded else self._plain
        )
        for raw in reader.iter_batches(rows, [group], names, use_threads=False):
            arrays = {name: raw.column(name) for name in names}
            for name in encoded:  # Arrow's dictionaries forget that the file's strings are large.
                codes, entries = arrays[name].indices, arrays[name].dictionary
                entries = entries.cast(self.schema.field(name).type)
                arrays[name] = pa.DictionaryArray.from_arrays(codes, entries, safe=False)
            yield raw.num_rows, arrays

    def bounds(self, group: int, found: Found) -> pa.Array | None:
        name = self.header[found.position or 0]
        chunk = self._flat_chunk(group, name)
        return None if chunk is None else _chunk_bounds(chunk, self.schema.field(name).type)

    def _flat_chunk(self, group: int, name: str) -> pq.ColumnChunkMetaData | None:
        """None if the column is nested, or shares its name."""
        if self._paths.count(name) != 1 or self.header.count(name) != 1:
            return None
        return self.footer.row_group(group).column(self._paths.index(name))

    def _is_small_dictionary(self, group: int, name: str) -> bool:
        chunk = self._flat_chunk(group, name)
        return (
            chunk is not None
            and self.schema.field(name).type in _DICTIONARY_TYPES
            and _reads_as_dictionary(chunk)
            # DuckDB writes "" for each unused value of an ENUM. Arrow merges them, and so shifts
            # the later entries under their codes.
            and not self.footer.created_by.startswith("DuckDB")
            and chunk.total_uncompressed_size <= _MOST_DICTIONARY_CHUNK_BYTES
        )

    def _value_bytes(self, group: int, name: str) -> float:
        """What one row of a column decodes to: the mean, or the most if values can be shared."""
        metadata, total = self.footer.row_group(group), 0.0
        for at, path in enumerate(self._paths):
            if path == name or path.startswith(f"{name}."):
                chunk = metadata.column(at)
                width = max(self.footer.schema.column(at).length, 8)
                stored = max(chunk.total_uncompressed_size, chunk.num_values * width)
                total += stored / max(metadata.num_rows, 1)
        chunk = self._flat_chunk(group, name)
        if chunk is None or chunk.physical_type != "BYTE_ARRAY":
            return total
        if _reads_as_dictionary(chunk):
            return max(total, self._longest_at_start(group, name, [name]))
        if chunk.has_dictionary_page or "DELTA_BYTE_ARRAY" in chunk.encodings:
            # Nothing in the footer bounds these values, so assume the longest id allowed.
            return max(total, self._longest_at_start(group, name, []), _PREFIX_CODED_VALUE_BYTES)
        return total

    def _longest_at_start(self, group: int, name: str, as_dictionary: list[str]) -> int:
        """Bytes of the first value or, as a dictionary, of the longest on the dictionary page."""
        reader = self._open(
            metadata=self.footer, read_dictionary=as_dictionary, buffer_size=_BUFFER_BYTES // 4
        )
        for first in reader.iter_batches(1, [group], [name], use_threads=False):
            values = getattr(first.column(0), "dictionary", first.column(0))
            return int(batches.value_bytes(values).max(initial=0))
        return 0


def _reads_as_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether the chunk has a dictionary, and no pages that Arrow cannot add to one."""
    encodings = " ".join(chunk.encodings)
    return "DICTIONARY" in encodings and "DELTA" not in encodings


def parquet_spans(
    entry: files.Entry, file: pa.NativeFile, selection: Selection, piece_rows: int, *, prune: bool
) -> Sequence[Span]:
    """Spans of about `piece_rows` rows, from the footer of the open file.

    With `prune`, the row groups that no filter can pass make one span that is never read.
    """
    uri, where = entry.uri, files.shown(entry.uri)
    with _explained(where):
        reader = _Reader(file, 0)
        groups = [reader.footer.row_group(at) for at in range(reader.footer.num_row_groups)]
    if not any(group.num_rows for group in groups):
        return []
    found = locate_by_header(selection.stored, reader.header, folder_keys(entry), where)
    streamed = max(group.total_byte_size for group in groups) > _MOST_UNBUFFERED_BYTES

    unread, rows = Evidence(), 0
    runs: list[list[int]] = []
    for at, group in enumerate(groups):
        bounds = partial(reader.bounds, at)
        if prune and (label := excluding_filter(selection, found, bounds, unread)):
            unread.drop(label, group.num_rows)
            continue
        if not runs or (rows and rows + group.num_rows > piece_rows * 1.25):
            runs.append([])
            rows = 0
        runs[-1].append(at)
        rows += group.num_rows
    positions = {each.position for each in found if each.position is not None}
    typed = frozenset(at for at in positions if pa.types.is_primitive(reader.schema[at].type))
    span = partial(ParquetSpan, uri, found, selection, streamed=streamed, typed=typed)
    spans = [span(sum(groups[at].num_rows for at in run), tuple(run)) for run in runs]
    return [*spans, UnreadSpan(uri, found, selection, 0, unread)] if unread.dropped else spans


def _chunk_bounds(chunk: pq.ColumnChunkMetaData, kind: pa.DataType) -> pa.Array | None:
    """The least and greatest value, or the only one, of a chunk whose Arrow type is `kind`."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max:
        return None
    raw = list(dict.fromkeys([statistics.min_raw, statistics.max_raw]))
    if not statistics.has_null_count or statistics.null_count or pa.types.is_floating(kind):
        raw = [raw[0], raw[-1]]  # A blank, or a NaN, is another value, and meets `!=`.
    if ids.is_text(kind):
        try:
            return buffers.from_texts([value.decode() for value in raw])
        except UnicodeDecodeError:  # A writer may cut a long value inside a character.
            return None
    if pa.types.is_timestamp(kind) and chunk.physical_type == "INT64":
        unit = _TIME_UNITS.get(json.loads(statistics.logical_type.to_json()).get("timeUnit"))
        return unit and buffers.from_numpy(np.array(raw, np.int64)).view(pa.timestamp(unit))
    if kind == pa.date32():
        return buffers.from_numpy(np.array(raw, np.int32)).view(kind)
    if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_()):
        # The cast wraps the signed form in which unsigned integers are stored.
        return buffers.from_numpy(np.array(raw).astype(buffers.numpy_dtype(kind)))
    return None


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeError) as error:
        if is_storage_fault(error):
            raise
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"Cannot read {where} as Parquet: {reason}. If it is damaged, write or copy it again."
        ) from None
