"""Commands that compute results."""

import os
import tempfile
from typing import Any

import click

from reco.cli.flags import flags
from reco.config.execution import Execution
from reco.config.similar import Similar
from reco.progress import say

inputs = click.argument("sources", metavar="INPUT...", nargs=-1, required=True)
output = click.option("-o", "--out", required=True, metavar="OUT", help="The result folder.")

_DEMO_CAUSES = (1, 9, 17)


@click.command()
@inputs
@output
@flags(Similar, Execution)
def similar(sources: tuple[str, ...], out: str, **options: Any) -> None:
    """List each cause's most similar causes, or each user's most similar users.

    INPUT is Parquet or delimited text: files, folders or globs.
    """
    from reco.api import computing

    computing.similar(sources, out, **options)


@click.command()
@click.argument("job_file", metavar="JOB.toml")
def run(job_file: str) -> None:
    """Run the steps of a job file, in order."""
    from reco.api import job_files

    job_files.run(job_file)


@click.command()
def demo() -> None:
    """Try reco on a small synthetic data set."""
    from reco import api
    from reco.results.text import format_list
    from reco.synthetic.demo import demo_data

    memberships, names = demo_data()
    print(
        f"The data is synthetic: {len(memberships):,} memberships of invented causes.", flush=True
    )
    with tempfile.TemporaryDirectory(prefix="reco-demo-") as folder:
        out = os.path.join(folder, "similar")
        say("Running on a local Dask cluster of two workers.")
        api.similar(memberships, out, measure="cosine", top=5, workers=2)
        result = api.open(out, names=names)
        for cause in _DEMO_CAUSES:
            print(f"\n{format_list(result.show(cause))}")
    print("\nFor your own data: reco similar memberships.parquet -o out --measure cosine")


COMMANDS: list[click.Command] = [similar, run, demo]
