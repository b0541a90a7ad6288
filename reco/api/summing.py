"""The calls that add up lists: recommendations for users, and suggestions in a graph."""

import os
from typing import Any

from reco.api.computing import finish
from reco.api.signature import takes
from reco.config.execution import Execution
from reco.config.options import pick
from reco.config.recommend import Recommend
from reco.config.suggest import Suggest
from reco.results.result import Result
from reco.storage import files


@takes(Recommend, Execution)
def recommend(source: Any, out: str | os.PathLike[str], **options: Any) -> Result | None:
    """Write the best causes that each user lacks to the folder `out`, and return the result.

    `source` is as for `similar`. The keywords are the flags of `reco recommend`, and one of
    `lists` and `factors` is needed. `lists` and `previous` may be results. A dry run returns None.
    """
    from reco.jobs.sums.recommend import recommend_job

    for name in ("lists", "previous"):
        if isinstance(options.get(name), Result):
            options[name] = options[name]._folder.uri  # Unlike `path`, it keeps any credentials.
    settings, execution = pick(Recommend, options), pick(Execution, options)
    job, execution = recommend_job(source, files.absolute(out), settings, execution)
    return finish(job, out, execution)


@takes(Suggest, Execution)
def suggest(source: Any, out: str | os.PathLike[str], **options: Any) -> Result | None:
    """Write each node's friends of friends to the folder `out`, and return the result.

    `source` holds edges, in any form that `similar` reads. The keywords are the flags of
    `reco suggest`. A dry run returns None.
    """
    from reco.jobs.sums.suggest import suggest_job

    return finish(suggest_job(source, pick(Suggest, options)), out, pick(Execution, options))
