"""The calls that compute a result."""

import os
from typing import Any

from reco.api.signature import takes
from reco.config.execution import Execution
from reco.config.options import pick
from reco.config.similar import Similar
from reco.engine.runner import Job, run_job
from reco.results.result import Result
from reco.storage import files


@takes(Similar, Execution)
def similar(source: Any, out: str | os.PathLike[str], **options: Any) -> Result | None:
    """Write each cause's most similar causes to the folder `out`, and return the result.

    `source` is a path, URI or glob, a list of them, an Arrow table, or a pandas or Polars frame.
    The keywords are the flags of `reco similar`. A dry run returns None.
    """
    from reco.jobs.similar import similar_job

    return finish(similar_job(source, pick(Similar, options)), out, pick(Execution, options))


def finish(job: Job, out: str | os.PathLike[str], execution: Execution) -> Result | None:
    folder = run_job(job, files.absolute(out), execution)
    return Result(folder) if folder else None
