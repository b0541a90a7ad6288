"""A result's lists in a temporary file, from which any one can be read in microseconds.

Parquet gives a list only by decoding up to half a million rows, and the nightly job deletes the
parts. So the rows are copied once, uncompressed and in small blocks. Memory holds just the first
and last id of each block. The file has no name, so it goes when the process does.
"""

import os
import tempfile
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from operator import methodcaller
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from reco.errors import InputError
from reco.storage import files, ids, keys
from reco.storage.result_folder import ResultFolder
from reco.types import Key

REASONS = ("because", "reason")
_BLOCK_ROWS = 2048
_BATCH_ROWS = 128 * _BLOCK_ROWS
_AS_PYTHON = methodcaller("as_py")


class ListFile:
    """Rows have the keys `owner` and `item`, `score`, and any of the result's `REASONS`."""

    def __init__(self, folder: ResultFolder, with_catalogue: bool) -> None:
        self.folder = folder
        self.item_type = folder.schema.field(1).type
        self.heading = folder.schema.names[0 if folder.manifest.similar_of else 1]
        """The input's own name for the items."""
        self.catalogue = pa.nulls(0, ids.key_type(self.item_type))
        """If asked for: the ascending keys of what is listed, and of owners that are alike."""
        self._firsts: list[Key] = []
        self._lasts: list[Key] = []
        self._offsets = [0]
        self._file = tempfile.TemporaryFile(prefix="reco-")  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        in_catalogue = ("item", "owner") if folder.manifest.similar_of else ("item",)
        with files.named_in_errors(tempfile.gettempdir()):
            for batch in self._batches():
                self._append(batch)
                if with_catalogue:
                    self.catalogue = keys.union([self.catalogue, *(batch[n] for n in in_catalogue)])
            self._file.flush()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        heads, rest = self.folder.schema.names[:2], self.folder.schema.names[2:]
        kept = [name for name in ("score", *REASONS) if name in rest]
        for part in self.folder.manifest.parts:
            with self.folder.file_of(part).open() as opened:
                reader = pq.ParquetFile(opened, pre_buffer=False)
                for batch in reader.iter_batches(
                    _BATCH_ROWS, columns=[*heads, *kept], use_threads=False
                ):
                    owners = ids.to_keys(batch.column(0), self.folder.id_type)
                    items = ids.to_keys(batch.column(1), self.item_type)
                    columns = [owners, items, *batch.columns[2:]]
                    yield pa.record_batch(columns, names=["owner", "item", *kept])

    def _append(self, batch: pa.RecordBatch) -> None:
        self._schema, owners = batch.schema, batch["owner"]
        for begin in range(0, len(batch), _BLOCK_ROWS):
            block = batch.slice(begin, _BLOCK_ROWS)
            self._firsts.append(owners[begin].as_py())
            self._lasts.append(owners[begin + len(block) - 1].as_py())
            self._offsets.append(self._offsets[-1] + self._file.write(block.serialize()))

    def find(self, id: str) -> pa.RecordBatch | None:
        """The rows of one list. An id that cannot be of this result's type has none."""
        try:
            key = ids.parse_key(id, self.folder.id_type)
        except InputError:
            return None
        found = []
        for number in range(bisect_left(self._lasts, key), bisect_right(self._firsts, key)):
            begin, end = self._offsets[number : number + 2]
            content = os.pread(self._file.fileno(), end - begin, begin)
            block = pa.ipc.read_record_batch(pa.py_buffer(content), self._schema)
            owners = block["owner"]
            first = bisect_left(owners, key, key=_AS_PYTHON)
            found.append(block[first : bisect_right(owners, key, first, key=_AS_PYTHON)])
        return pa.concat_batches(found) if any(map(len, found)) else None


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()
