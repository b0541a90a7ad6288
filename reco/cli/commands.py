"""The subcommands. Each makes one Python call and prints what it returns.

The package loads a call on first use, so `reco --help` imports neither NumPy nor Arrow.
"""

import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import click

import reco
from reco.cli.flags import flags
from reco.config.commands import Evaluate, Export, Generate, Resources, Split, Writing
from reco.config.execution import Execution, Quiet
from reco.config.jobs import OPTIONS
from reco.config.rules import ListRules
from reco.config.serving import Publish, Pull, Serve
from reco.config.tune import Tune, TuneResources
from reco.errors import InputError, Replaced
from reco.progress import RunRecord, answer, current_record, record, recording, say, silenced
from reco.serving.redis.summary import published, pulled

Paths = tuple[str, ...]

_FORMATS = "It is Parquet, delimited text, JSON or a Delta table: files, folders, globs or -."
_DEMO_CAUSES = (1, 9, 17)
# So that an id such as -5 is not taken for a flag.
_TAKES_IDS = {"ignore_unknown_options": True}

_inputs = click.argument("sources", metavar="INPUT...", nargs=-1, required=True)
_result = click.argument("out")
_names = click.option("--names", metavar="FILE", help="Parquet or CSV file of ids and names.")
_source = click.option(
    "--source",
    metavar="INPUT",
    multiple=True,
    help="The result's input, if it has moved. May be repeated.",
)

commands = click.Group()


def _with_json(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--json`. The one object is printed however the command ends."""

    @click.option("--json", "as_json", is_flag=True, help="Print the outcome as one JSON object.")
    @functools.wraps(command)
    def with_record(as_json: bool, **arguments: object) -> None:
        if not as_json:
            return command(**arguments)
        kept = RunRecord(click.get_current_context().info_name or "")
        try:
            with recording(kept):
                return command(**arguments)
        finally:
            answer(json.dumps(kept.as_json()))

    return with_record


def _again_if_replaced(command: Callable[..., None]) -> Callable[..., None]:
    """Start a command again if the result that it reads is replaced under it."""

    @functools.wraps(command)
    def again(**arguments: object) -> None:
        while True:
            try:
                return command(**arguments)
            except Replaced:
                if arguments.get("file") == "-":  # Part of the old result is on stdout.
                    raise

    return again


def _print(figures: dict[str, Any], as_lines: Callable[[dict[str, Any]], Iterable[str]]) -> None:
    """Print a call's figures as text or, under `--json`, add them to the object."""
    if current_record():
        record(**figures)
    else:
        answer(*as_lines(figures))


def _job(name: str, summary: str, reads: str, call: str | None = None) -> None:
    """Add the command that runs the job `name`, through the Python call of that name or `call`."""

    @commands.command(name, help=f"{summary}\n\nINPUT holds {reads}. {_FORMATS}")
    @_inputs
    @click.option("-o", "--out", required=True, metavar="OUT", help="The result folder.")
    @flags(OPTIONS[name], Execution)
    @_with_json
    def command(sources: Paths, out: str, **options: object) -> None:
        getattr(reco, call or name)(sources, out, **options)


_job("fit", "Learn a model for `reco recommend --model` from a log.", "the log")
_job("similar", "List the most similar causes of each cause, or users of each user.", "memberships")
_job("recommend", "List the best causes that each user does not have yet.", "what the users have")
_job("suggest", "List each node's friends of friends in a directed graph.", "the edges")
_job("popular", "List the causes with the most users, in all or in each group.", "memberships")
_job("import", "Turn lists made elsewhere into a result.", "rows of id, id, score", "import_lists")


@commands.command()
@click.argument("job_file", metavar="JOB.toml")
@click.option(
    "--set", "given", metavar="NAME=VALUE", multiple=True, help="Set one of [vars]. Repeatable."
)
@click.option("--max-drop", metavar="PERCENT|off", help="Use this in place of each step's own.")
@click.option("--dry-run", is_flag=True, help="Check the steps and print them.")
@flags(Quiet)
@_with_json
def run(job_file: str, given: tuple[str, ...], **options: Any) -> None:
    """Run the steps of a job file, in order."""
    if lacking := [each for each in given if "=" not in each]:
        raise InputError(f"--set {lacking[0]}: write it like --set name=value.")
    values = dict(each.split("=", 1) for each in given)
    reco.run(job_file, set=values, **options)


@commands.command()
@click.argument("old")
@click.argument("new")
@_names
@_with_json
@_again_if_replaced
def diff(old: str, new: str, names: str | None) -> None:
    """Say what changed between two results."""
    from reco.results.diff import diff_lines

    _print(reco.diff(old, new, names), diff_lines)


@commands.command(context_settings=_TAKES_IDS)
@_result
@click.argument("id")
@_names
@_again_if_replaced
def show(out: str, id: str, names: str | None) -> None:
    """Print the list of one id. With --names, ID may be a name."""
    from reco.results.text import list_lines

    answer(*list_lines(reco.open(out, names).show(id)))


@commands.command(context_settings=_TAKES_IDS)
@_result
@click.argument("id")
@click.argument("neighbour")
@_names
@_source
@_again_if_replaced
def explain(out: str, id: str, neighbour: str, names: str | None, source: Paths) -> None:
    """Say why NEIGHBOUR is, or is not, in the list of ID. With --names, they may be names."""
    explanation = reco.open(out, names).explain(id, neighbour, source=source or None)
    answer(*str(explanation).split("\n"))


@commands.command()
@_result
@click.argument("file", required=False)
@_names
@flags(Writing)
@_again_if_replaced
def report(out: str, file: str | None, names: str | None, overwrite: bool) -> None:
    """Write one HTML page about a result, by default OUT.html, and print its path."""
    answer(reco.open(out, names).report(file, overwrite=overwrite))


@commands.command()
@_result
@click.argument("file")
@_names
@flags(Export, Quiet)
@_again_if_replaced
def export(out: str, file: str, names: str | None, quiet: bool, **options: bool) -> None:
    """Write all the lists to one .csv or .jsonl file, or with - as CSV to stdout."""
    with silenced(quiet):
        reco.open(out, names).export(file, **options)


@commands.command()
@_inputs
@click.option("-o", "--out", metavar="DIR", required=True, help="Folder for the two files.")
@flags(Split, Resources)
def split(sources: Paths, out: str, **options: object) -> None:
    """Divide memberships into train.parquet and test.parquet."""
    reco.split(sources, out, **options)


@commands.command()
@_result
@click.option("--test", metavar="FILE", required=True, help="The rows that were held out.")
@flags(Evaluate, Resources)
@_source
@_with_json
def evaluate(out: str, test: str, source: Paths, **options: object) -> None:
    """Measure the lists against held-out rows."""
    from reco.results.text import figure_lines

    _print(reco.open(out).evaluate(test, source=source or None, **options), figure_lines)


@commands.command()
@_inputs
@flags(Tune, TuneResources)
@_with_json
def tune(sources: Paths, **options: object) -> None:
    """Choose the settings of `similar` and `recommend`, on rows held out of INPUT.

    With --time-column the latest memberships are held out, and otherwise random ones.
    """
    from reco.jobs.tune.printing import tuning_lines

    _print(reco.tune(sources, **options), lambda tuned: tuning_lines(tuned, sources))


@commands.command()
@click.argument("folder")
@flags(Serve, ListRules)
def serve(folder: str, **options: object) -> None:
    """Serve a result's stored lists, and live recommendations from it, over HTTP.

    It follows FOLDER and the rules' files as they are replaced. /docs describes the routes.
    """
    reco.serve(folder, **options)


@commands.command()
@_result
@flags(Publish)
@_with_json
@_again_if_replaced
def publish(out: str, **options: object) -> None:
    """Write a result's lists to Redis, as sorted sets."""
    done = reco.publish(out, **options)
    if not options["quiet"]:
        answer(published(done))


@commands.command()
@click.option("-o", "--out", required=True, metavar="FILE.parquet", help="File to write.")
@flags(Pull)
def pull(out: str, **options: object) -> None:
    """Read one Redis set or sorted set per user into a file of memberships."""
    answer(pulled(reco.pull(out, **options)))


@commands.command()
@click.argument("out")
@flags(Generate)
def generate(out: str, **options: object) -> None:
    """Write synthetic memberships to the folder OUT, as Parquet."""
    reco.generate(out, **options)


@commands.command()
def demo() -> None:
    """Try reco on a small synthetic data set."""
    from reco.results.text import list_lines
    from reco.synthetic.demo import demo_data

    memberships, names = demo_data()
    answer(f"The data is synthetic: {len(memberships):,} memberships of invented causes.")
    with tempfile.TemporaryDirectory(prefix="reco-demo-") as folder:
        out = os.path.join(folder, "similar")
        say("Running on a local Dask cluster of two workers.")
        reco.similar(memberships, out, measure="cosine", top=5, workers=2)
        result = reco.open(out, names=names)
        for cause in _DEMO_CAUSES:
            answer("", *list_lines(result.show(cause)))
    answer("", "For your own data: reco similar memberships.parquet -o out --measure cosine")
