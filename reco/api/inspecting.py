"""Calls that open a result or prepare to measure one."""

import os
from typing import Any

from reco.api.signature import takes
from reco.config.inspecting import Split
from reco.config.options import pick
from reco.results.result import Result
from reco.storage import files
from reco.storage.result_folder import ResultFolder


def open(out: str | os.PathLike[str], names: Any = None) -> Result:
    """Open the result folder `out`.

    `names` is a Parquet or CSV file, or a frame, of ids and names for what the lists hold.
    """
    return Result(ResultFolder.open(files.absolute(out)), names)


@takes(Split)
def split(source: Any, out: str | os.PathLike[str], **options: Any) -> tuple[str, str]:
    """Divide memberships between train.parquet and test.parquet in `out`. Returns the two paths."""
    from reco.evaluation.split import split

    return split(source, files.absolute(out), pick(Split, options))
