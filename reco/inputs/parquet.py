"""Parquet files, cut by row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from reco.errors import InputError
from reco.inputs.batches import Batch, make_batch
from reco.inputs.columns import Column, Found, locate_by_header
from reco.inputs.listing import folder_keys, is_storage_fault
from reco.storage import files

MAGIC = b"PAR1"

# Unbuffered, Arrow holds each column of a row group whole. That is fastest, up to a point.
_MOST_UNBUFFERED_BYTES = 48 << 20
_BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class ParquetSpan:
    """Consecutive row groups of one file."""

    parses_text: ClassVar[bool] = False

    uri: str
    found: tuple[Found, ...]
    row_groups: range
    rows: int
    streamed: bool

    def read(self, batch_rows: int) -> Iterator[Batch]:
        where = files.shown(self.uri)
        with _explained(where), files.open_file(self.uri) as file:
            reader = _open(file, _BUFFER_BYTES if self.streamed else 0)
            header = reader.schema_arrow.names
            names = {
                f.column.role: header[f.position] for f in self.found if f.position is not None
            }
            wanted = list(dict.fromkeys(names.values()))
            rows = 0
            # One call for each group: a batch that spans two of them would have to be copied.
            for group in self.row_groups:
                for raw in reader.iter_batches(batch_rows, [group], wanted, use_threads=False):
                    rows += raw.num_rows
                    arrays = {role: raw.column(name) for role, name in names.items()}
                    yield make_batch(arrays, raw.num_rows, self.found, where, from_text=False)
            if rows != self.rows:
                raise OSError(f"its footer promised {self.rows:,} rows, but {rows:,} were there")


def parquet_spans(
    uri: str, file: Any, columns: Sequence[Column], piece_rows: int
) -> list[ParquetSpan]:
    """Spans of about `piece_rows` rows, from the footer of the open file."""
    where = files.shown(uri)
    with _explained(where):
        reader = _open(file, 0)
        header, footer = reader.schema_arrow.names, reader.metadata
        groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    sizes = [group.num_rows for group in groups]
    if not any(sizes):
        return []
    found = locate_by_header(columns, header, folder_keys(uri), where)
    streamed = max(group.total_byte_size for group in groups) > _MOST_UNBUFFERED_BYTES
    spans, first, rows = [], 0, 0
    for group, size in enumerate(sizes):
        if rows and rows + size > piece_rows * 1.25:
            spans.append(ParquetSpan(uri, found, range(first, group), rows, streamed))
            first, rows = group, 0
        rows += size
    return [*spans, ParquetSpan(uri, found, range(first, len(sizes)), rows, streamed)]


def _open(file: Any, buffer_bytes: int) -> Any:
    return pq.ParquetFile(
        file,
        buffer_size=buffer_bytes,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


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
