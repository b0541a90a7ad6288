"""Hashes of keys, and bringing each user's rows together in bounded memory."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from reco.evaluation.hashing import hashes

_BUCKET_ROWS = 2_000_000
_MOST_BUCKETS = 200  # Each is an open file, and macOS allows 256.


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
