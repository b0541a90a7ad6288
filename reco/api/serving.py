"""Calls that talk to Redis."""

import os
from typing import Any

from reco.api.signature import takes
from reco.config.options import pick
from reco.config.serving import Publish, Pull


@takes(Publish)
def publish(out: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Write each list of the result in `out` to Redis, as the sorted set NAME:ID.

    Lists that an earlier result had under this name, and this one lacks, are removed. Returns the
    keys' "prefix", and the counts "lists" and "removed".
    """
    from reco.serving.publish import publish
    from reco.storage import files
    from reco.storage.result_folder import ResultFolder

    settings = pick(Publish, options)
    return publish(ResultFolder.open(files.absolute(out)), settings)


@takes(Pull)
def pull(out: str | os.PathLike[str], **options: Any) -> dict[str, int]:
    """Read one set or sorted set per user from Redis into the Parquet file `out`.

    Returns the counts "users" and "memberships".
    """
    from reco.serving.pull import pull
    from reco.storage import files

    return pull(files.absolute(out), pick(Pull, options))
