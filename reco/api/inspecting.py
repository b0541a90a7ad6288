"""Calls that open a result or prepare to measure one."""

import os
from typing import Any

from reco.results.result import Result
from reco.storage import files
from reco.storage.result_folder import ResultFolder


def open(out: str | os.PathLike[str], names: Any = None) -> Result:
    """Open the result folder `out`.

    `names` is a Parquet or CSV file, or a frame, of ids and names for what the lists hold.
    """
    return Result(ResultFolder.open(files.absolute(out)), names)
