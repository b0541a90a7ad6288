"""The Python calls. Each turns keywords into settings and hands them to the layer below.

Each call imports its own job. Otherwise `reco.open` would wait for Dask, and need the Redis extra.
"""

from typing import TYPE_CHECKING, Any

from reco.config.execution import Execution
from reco.config.generating import Generate
from reco.config.inspecting import Resources, Split
from reco.config.options import pick
from reco.config.recommend import Recommend
from reco.config.serving import Publish, Pull
from reco.config.signature import takes
from reco.config.similar import Similar
from reco.config.suggest import Suggest
from reco.config.tune import Tune, TuneResources
from reco.results.result import Result
from reco.storage import files
from reco.storage.result_folder import ResultFolder
from reco.types import Location, Source

if TYPE_CHECKING:
    from reco.engine.runner import Job


@takes(Similar, Execution)
def similar(source: Source, out: Location, **options: object) -> Result | None:
    """Write each cause's most similar causes to the folder `out`, and return the result.

    `source` is a path, URI or glob, a list of them, an Arrow table, or a pandas or Polars frame.
    The keywords are the flags of `reco similar`. A dry run returns None.
    """
    from reco.jobs.similar import similar_job

    return _run(similar_job(source, pick(Similar, options)), out, pick(Execution, options))


@takes(Recommend, Execution)
def recommend(source: Source, out: Location, **options: object) -> Result | None:
    """Write the best causes that each user lacks to the folder `out`, and return the result.

    `source` is as for `similar`. The keywords are the flags of `reco recommend`, and one of
    `lists` and `factors` is needed. `lists` and `previous` may be results. A dry run returns None.
    """
    from reco.jobs.recommend import recommend_job

    for name in ("lists", "previous"):
        if isinstance(given := options.get(name), Result):
            options[name] = given._folder.uri  # Unlike `path`, it keeps any credentials.
    settings, execution = pick(Recommend, options), pick(Execution, options)
    job, execution = recommend_job(source, files.absolute(out), settings, execution)
    return _run(job, out, execution)


@takes(Suggest, Execution)
def suggest(source: Source, out: Location, **options: object) -> Result | None:
    """Write each node's friends of friends to the folder `out`, and return the result.

    `source` holds edges, in any form that `similar` reads. The keywords are the flags of
    `reco suggest`. A dry run returns None.
    """
    from reco.jobs.suggest import suggest_job

    return _run(suggest_job(source, pick(Suggest, options)), out, pick(Execution, options))


def _run(job: "Job", out: Location, execution: Execution) -> Result | None:
    from reco.engine.runner import run_job

    folder = run_job(job, files.absolute(out), execution)
    return Result(folder) if folder else None


def open(out: Location, names: Source | None = None) -> Result:
    """Open the result folder `out`.

    `names` is a Parquet or CSV file, or a frame, of ids and names for what the lists hold.
    """
    return Result(ResultFolder.open(files.absolute(out)), names)


@takes(Split, Resources)
def split(source: Source, out: Location, **options: object) -> tuple[str, str]:
    """Divide memberships between train.parquet and test.parquet in `out`. Returns the two paths."""
    from reco.evaluation.split import split

    return split(source, files.absolute(out), pick(Split, options), pick(Resources, options))


@takes(Tune, TuneResources)
def tune(source: Source, **options: object) -> dict[str, Any]:
    """Try measures and settings on rows held out of `source`, and return how each did.

    `source` is as for `similar`. "best" holds the winner's keywords for `similar`, "recommend"
    those for `recommend`, and "table" every setting with its figures, best first.
    """
    from reco.jobs.tune import tune

    return tune(source, pick(Tune, options), pick(TuneResources, options).as_execution(), options)


@takes(Generate)
def generate(out: Location, **options: object) -> None:
    """Write synthetic memberships, shaped like the Causes data set, to a folder of Parquet.

    With `shop=True`, write an invented shop's event log and catalogue in their place.
    """
    from reco.synthetic.folder import write_workload
    from reco.synthetic.shop import write_shop

    settings = pick(Generate, options)
    (write_shop if settings.shop else write_workload)(files.absolute(out), settings)


@takes(Publish)
def publish(out: Location, **options: object) -> dict[str, Any]:
    """Write each list of the result in `out` to Redis, as the sorted set NAME:ID.

    Lists that an earlier result had under this name, and this one lacks, are removed. Returns the
    keys' "prefix", and the counts "lists" and "removed".
    """
    from reco.serving.publish import publish

    settings = pick(Publish, options)
    return publish(ResultFolder.open(files.absolute(out)), settings)


@takes(Pull)
def pull(out: Location, **options: object) -> dict[str, int]:
    """Read one set or sorted set per user from Redis into the Parquet file `out`.

    Returns the counts "users" and "memberships".
    """
    from reco.serving.pull import pull

    return pull(files.absolute(out), pick(Pull, options))
