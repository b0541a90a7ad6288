"""Making a source readable as often as a job needs, for as long as its call lasts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from reco.config.execution import Execution
from reco.engine.workspace import temporary_folder
from reco.errors import InputError
from reco.inputs import frames, spooling
from reco.storage import files
from reco.types import Source


@contextmanager
def rereadable(source: Source, execution: Execution | None = None) -> Iterator[Source]:
    """Stdin, a stream or a Dask DataFrame as temporary files. Any other source as it is."""
    execution, is_dask = execution or Execution(), frames.library_of(source) == "dask"
    is_stdin = not is_dask and spooling.is_stdin(source)
    if not (is_dask or is_stdin or spooling.is_stream(source)):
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
                yield spooling.spool_stdin(folder)
            else:
                yield spooling.spool_stream(source, folder)
        except InputError as error:
            error.args = (str(error).replace(files.shown(folder) + os.sep, ""),)
            raise


def _spool_dask(frame: Any, folder: str, execution: Execution) -> spooling.Spooled:
    from reco.cluster.dataframes import write_partitions  # It loads `distributed`.

    written = write_partitions(frame, partial(_write_partition, folder), execution)
    return spooling.spooled_files(written, on_driver=False)


def _write_partition(folder: str, number: int, partition: frames.Frame) -> files.Stored:
    if not files.exists(folder):
        raise InputError(
            f"The DataFrame's workers cannot see {files.shown(folder.rpartition('/')[0])}. "
            "Give scratch= a folder or URI that every worker shares."
        )
    uri = files.join(folder, f"partition-{number}.parquet")
    return spooling.write_table(uri, frames.as_table(partition))
