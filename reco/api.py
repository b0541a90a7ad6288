"""The Python calls. Each turns keywords into settings and hands them to the layer below.

Each call imports its own job. Otherwise `reco.open` would wait for Dask, and need the Redis extra.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from reco.config.commands import Generate, Resources, Split
from reco.config.execution import Execution
from reco.config.jobs import Fit, Import, Popular, Suggest
from reco.config.options import Group, pick, takes
from reco.config.recommend import Recommend
from reco.config.serving import Publish, Pull
from reco.config.similar import Similar
from reco.config.tune import Tune, TuneResources
from reco.engine.sources import rereadable
from reco.progress import answer, is_silenced, record
from reco.results.diff import diff as compare_results
from reco.results.names import NamedLists
from reco.results.result import Result
from reco.storage import files
from reco.storage.result_folder import ResultFolder
from reco.types import Location, Source
from reco.units import parse_duration

if TYPE_CHECKING:
    from reco.engine.runner import Job


@takes(Fit, Execution)
def fit(source: Source, out: Location | None = None, **options: object) -> Result | None:
    """Learn a model from a log, write it to the folder `out`, and return it as a result.

    `source` is as for `similar`. The keywords are the flags of `reco fit`. A dry run returns None.
    """
    from reco.jobs.fit import fit_job
    from reco.models.fitted import ModelFolder, verdict_lines

    model = _run(fit_job, Fit, source, _Destination(out), options)
    if model:
        about = ModelFolder.checked(model._folder).about
        record(validation=about["validation"])
        if not is_silenced():
            answer(*verdict_lines(about))
    return model


@takes(Similar, Execution)
def similar(source: Source, out: Location | None = None, **options: object) -> Result | None:
    """Write each item's most similar items to the folder `out`, and return the result.

    `source` is a path, URI or glob, a list of them, a frame, an Arrow stream or a sparse matrix.
    The keywords are the flags of `reco similar`. A dry run returns None. Without `out`, the result
    is in a temporary folder, which goes when the result does.
    """
    from reco.jobs.similar import similar_job

    return _run(similar_job, Similar, source, _Destination(out), options)


@takes(Recommend, Execution)
def recommend(source: Source, out: Location | None = None, **options: object) -> Result | None:
    """Write the best items that each user lacks to the folder `out`, and return the result.

    `source` is as for `similar`. The keywords are the flags of `reco recommend`, and one of
    `model`, `lists` and `factors` is needed. A result may stand for its folder. A dry run returns
    None.
    """
    from reco.jobs.recommend import recommend_job
    from reco.models.fitted import ModelFolder, with_defaults_of

    destination = _Destination(out)
    if isinstance(model := options.get("model"), Result | str | os.PathLike):
        location = model._folder.uri if isinstance(model, Result) else os.fspath(model)
        options = with_defaults_of(ModelFolder.of(location).folder, options)
    build = partial(recommend_job, out=destination.uri)
    return _run(build, Recommend, source, destination, options)


@takes(Suggest, Execution)
def suggest(source: Source, out: Location | None = None, **options: object) -> Result | None:
    """Write each node's friends of friends to the folder `out`, and return the result.

    `source` holds edges, in any form that `similar` reads. The keywords are the flags of
    `reco suggest`. A dry run returns None.
    """
    from reco.jobs.suggest import suggest_job

    return _run(suggest_job, Suggest, source, _Destination(out), options)


@takes(Popular, Execution)
def popular(source: Source, out: Location | None = None, **options: object) -> Result | None:
    """Write the items with the most users to the folder `out`, and return the result.

    `source` is as for `similar`. The keywords are the flags of `reco popular`. The one list belongs
    to the group "all", unless `by` names a column of `items`. A dry run returns None.
    """
    from reco.jobs.popular import popular_job

    return _run(popular_job, Popular, source, _Destination(out), options)


@takes(Import, Execution)
def import_lists(source: Source, out: Location | None = None, **options: object) -> Result | None:
    """Turn rows of (id, id, score), made or edited elsewhere, into a result in the folder `out`."""
    from reco.jobs.importing import import_job

    return _run(import_job, Import, source, _Destination(out), options)


class _Destination:
    """The folder of a result. A temporary one goes when this object does."""

    def __init__(self, out: Location | None) -> None:
        self.is_temporary = out is None
        if out is None:
            parent = tempfile.mkdtemp(prefix="reco-")
            weakref.finalize(self, shutil.rmtree, parent, ignore_errors=True)
            out = files.join(parent, "result")
        self.uri = files.absolute(out)


def _run(
    build: Callable[[Source, Group], "Job"],
    group: type[Group],
    source: Source,
    out: _Destination,
    options: Mapping[str, object],
) -> Result | None:
    """Run the job that `build` makes of the source and of the options in `group`."""
    from reco.engine.runner import run_job

    # A result stands for its folder's URI, which unlike its `path` keeps any credentials.
    uris = {name: it._folder.uri for name, it in options.items() if isinstance(it, Result)}
    settings, execution = pick(group, {**options, **uris}), pick(Execution, options)
    ages = {name: age for name, given in options.items() if (age := _seconds(given)) is not None}
    with rereadable(source, execution) as source:
        folder = run_job(build(source, settings), out.uri, execution, ages)
    if folder is None:
        return None
    result = Result(folder)
    result._temporary = out if out.is_temporary else None
    return result


def _seconds(value: object) -> float | None:
    """The length of a value that is a duration, such as "30d", or else None."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    return parse_duration(value) if isinstance(value, str) else None


def open(out: Location, names: Source | None = None) -> Result:
    """Open the result folder `out`.

    `names` is a Parquet or CSV file, or a frame, of ids and names for what the lists hold.
    """
    return Result(ResultFolder.open(files.absolute(out)), names)


def diff(
    old: Location | Result, new: Location | Result, names: Source | None = None
) -> dict[str, Any]:
    """What changed from the result `old` to `new`, as `reco diff --json` gives it."""
    return compare_results(NamedLists(_folder_of(old), names), NamedLists(_folder_of(new), names))


def _folder_of(result: Location | Result) -> ResultFolder:
    return (result if isinstance(result, Result) else open(result))._folder


@takes(Split, Resources)
def split(source: Source, out: Location, **options: object) -> tuple[str, str]:
    """Divide memberships between train.parquet and test.parquet in `out`. Returns the two paths."""
    from reco.evaluation.split import split

    folder = files.absolute(out)
    settings, resources = pick(Split, options), pick(Resources, options)
    with rereadable(source, resources.execution(folder)) as source:
        return split(source, folder, settings, resources)


@takes(Tune, TuneResources)
def tune(source: Source, **options: object) -> dict[str, Any]:
    """Try measures and settings on rows held out of `source`, and return how each did.

    `source` is as for `similar`. "best" holds the winner's keywords for `similar`, "recommend"
    those for `recommend`, and "table" every setting with its figures, best first.
    """
    from reco.jobs.tune import tune

    settings, execution = pick(Tune, options), pick(TuneResources, options).as_execution()
    with rereadable(source, execution) as source:
        return tune(source, settings, execution, options)


@takes(Generate)
def generate(out: Location, **options: object) -> None:
    """Write synthetic memberships, shaped like the Causes data set, to a folder of Parquet.

    With `shop=True`, write an invented shop's event log and catalogue in their place.
    """
    from reco.synthetic.shop import write_shop
    from reco.synthetic.workload import write_workload

    settings = pick(Generate, options)
    (write_shop if settings.shop else write_workload)(files.absolute(out), settings)


@takes(Publish)
def publish(out: Location | Result, **options: object) -> dict[str, Any]:
    """Write each list of the result in `out` to Redis, as the sorted set NAME:ID.

    Lists that an earlier result had under this name, and this one lacks, are removed. Returns the
    keys' "prefix", and the counts "lists" and "removed".
    """
    from reco.serving.redis.publish import publish

    settings = pick(Publish, options)
    return publish(_folder_of(out), settings)


@takes(Pull)
def pull(out: Location, **options: object) -> dict[str, int]:
    """Read one set or sorted set per user from Redis into the Parquet file `out`.

    Returns the counts "users" and "memberships".
    """
    from reco.serving.redis.pull import pull

    return pull(files.absolute(out), pick(Pull, options))
