"""Making a source readable as often as a job needs, for as long as its call lasts."""

import hashlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from reco.config.execution import Execution
from reco.engine.workspace import temporary_folder
from reco.errors import InputError
from reco.inputs import frames
from reco.inputs.source import Spooled
from reco.limits import limits
from reco.storage import files
from reco.storage.destination import open_to_write
from reco.types import Source

STDIN = "-"
_CHUNK_BYTES = 8 << 20


@contextmanager
def rereadable(source: Source, execution: Execution | None = None) -> Iterator[Source]:
    """Stdin, a stream or a Dask DataFrame as temporary files. Any other source as it is."""
    execution, is_dask = execution or Execution(), frames.library_of(source) == "dask"
    is_stdin = not is_dask and _is_stdin(source)
    if not (is_dask or is_stdin or _is_stream(source)):
        yield source
        return
    parent = execution.scratch
    if parent and not is_dask and not files.is_local(parent):
        parent = None
    with temporary_folder(parent) as folder:
        try:
            if is_dask:
                yield _spool_dask(source, folder, execution)
            elif is_stdin:
                yield _spool_stdin(folder)
            else:
                yield _spool_stream(source, folder)
        except InputError as error:
            error.args = (str(error).replace(files.shown(folder) + os.sep, ""),)
            raise


def _spool_dask(frame: Any, folder: str, execution: Execution) -> Spooled:
    from reco.cluster.dataframes import write_partitions  # It loads `distributed`.

    written = write_partitions(frame, partial(_write_partition, folder), execution)
    return _spooled_files(written, on_driver=False)


def _write_partition(folder: str, number: int, partition: frames.Frame) -> files.Stored:
    if not files.exists(folder):
        raise InputError(
            f"The DataFrame's workers cannot see {files.shown(folder.rpartition('/')[0])}. "
            "Give scratch= a folder or URI that every worker shares."
        )
    uri = files.join(folder, f"partition-{number}.parquet")
    return _write_table(uri, frames.as_table(partition))


def _is_stdin(source: object) -> bool:
    given = source if isinstance(source, list | tuple) else [source]
    asked = any(isinstance(each, str) and each == STDIN for each in given)
    if not asked:
        return False
    if len(given) > 1:
        raise InputError("- reads stdin, and must be the only input.")
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("- reads stdin, but nothing is piped in.")
    return True


def _spool_stdin(folder: str) -> Spooled:
    digest, path = hashlib.sha256(), os.path.join(folder, "stdin")
    with open_to_write(path) as file:
        while chunk := sys.stdin.buffer.read(_CHUNK_BYTES):
            digest.update(chunk)
            file.write(chunk)
    return Spooled([path], digest.hexdigest(), on_driver=True)


def _is_stream(source: object) -> bool:
    """Whether it has Arrow's stream interface, and is not a table that is in memory already."""
    in_memory = isinstance(source, pa.Table | pa.RecordBatch) or frames.library_of(source)
    return frames.is_frame(source) and not in_memory


def _spool_stream(source: object, folder: str) -> Spooled | pa.Table:
    """A stream that ends within `stream_bytes` becomes a table. No more than that is ever held."""
    try:
        tables = _tables(pa.RecordBatchReader.from_stream(source))
        first, is_last = next(tables)
        if is_last:
            return first
        written, rest = [], chain([first], (table for table, _ in tables))
        del first
        for number, table in enumerate(rest):
            written.append(_write_table(files.join(folder, f"part-{number}.parquet"), table))
    except pa.ArrowException as error:
        raise InputError(
            f"The stream failed before its end, so nothing was done: {error}"
        ) from None
    return _spooled_files(written, on_driver=True)


def _tables(reader: pa.RecordBatchReader) -> Iterator[tuple[pa.Table, bool]]:
    """The stream in tables of about `stream_bytes`, each with whether it is the last."""
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        if (size := size + batch.nbytes) >= limits().stream_bytes:
            yield pa.Table.from_batches(batches, reader.schema), False
            batches, size = [], 0
    yield pa.Table.from_batches(batches, reader.schema), True


def _write_table(uri: str, table: pa.Table) -> files.Stored:
    """As Parquet. A column of a type that Parquet lacks, such as an interval, is left empty."""
    for position, field in enumerate(table.schema):
        try:
            pq.write_table(table.select([position]).slice(0, 1), io.BytesIO())
        except pa.ArrowNotImplementedError:
            table = table.set_column(position, field.name, pa.nulls(len(table)))
    pq.write_table(table, buffer := io.BytesIO())
    return files.write(uri, [buffer.getbuffer()])


def _spooled_files(written: list[files.Stored], *, on_driver: bool) -> Spooled:
    contents = repr([(each.size, each.crc32) for each in written]).encode()
    with files.open_file(written[0].uri) as first:
        labels = tuple(pq.read_schema(first).names)
    uris = [each.uri for each in written]
    return Spooled(uris, hashlib.sha256(contents).hexdigest(), on_driver, labels)
