"""The call that makes test data."""

import os
from typing import Any

from reco.api.signature import takes
from reco.config.generating import Generate
from reco.config.options import pick
from reco.storage import files


@takes(Generate)
def generate(out: str | os.PathLike[str], **options: Any) -> None:
    """Write synthetic memberships, shaped like the Causes data set, to a folder of Parquet."""
    from reco.synthetic.folder import write_workload

    write_workload(files.absolute(out), pick(Generate, options))
