"""Hashes of keys, and bringing each user's rows together in bounded memory."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reco.storage import buffers

Hashes = NDArray[np.uint64]

_BUCKET_ROWS = 2_000_000
_MOST_BUCKETS = 200  # Each is an open file, and macOS allows 256.


def mixed(values: Hashes) -> Hashes:
    """SplitMix64's step: one-to-one, and each bit in moves about half the bits out."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


def hashes(keys: Any) -> Hashes:
    """The same on every machine and in every version: a seeded split depends on it."""
    keys = buffers.whole(keys)
    if keys.type == pa.int64():
        return mixed(buffers.to_numpy(keys).view(np.uint64))
    offsets, content = buffers.offsets_and_bytes(keys)
    places = np.arange(offsets[0], offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = mixed((places << 8 | content[offsets[0] : offsets[-1]]).view(np.uint64))
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return mixed(np.diff(totals[offsets - offsets[0]]))


@contextmanager
def by_user(tables: Iterable[Any], estimated_rows: int) -> Iterator[Callable[[], Iterator[Any]]]:
    """Yield a function that gives the rows again, as tables that each hold whole users.

    The rows wait in the system's temporary folder.
    """
    count = min(estimated_rows // _BUCKET_ROWS + 1, _MOST_BUCKETS)
    with tempfile.TemporaryDirectory(prefix="reco-") as folder:
        paths = [os.path.join(folder, str(number)) for number in range(count)]
        with ExitStack() as stack:
            writers: list[Any] = []
            for table in tables:
                writers = writers or [
                    stack.enter_context(pa.ipc.new_stream(path, table.schema)) for path in paths
                ]
                bucket = (hashes(table["user"]) % np.uint64(count)).astype(np.uint8)
                grouped = table.take(np.argsort(bucket, kind="stable"))
                lengths = np.bincount(bucket, minlength=count)
                for writer, end, length in zip(writers, lengths.cumsum(), lengths, strict=True):
                    writer.write_table(grouped[end - length : end])
        yield lambda: filter(len, map(_read, paths))


def _read(path: str) -> Any:
    with pa.OSFile(path) as file:
        return pa.ipc.open_stream(file).read_all()
