"""Commands that add up lists."""

from typing import Any

import click

from reco.cli.computing import inputs, output
from reco.cli.flags import flags
from reco.config.execution import Execution
from reco.config.recommend import Recommend
from reco.config.suggest import Suggest


@click.command()
@inputs
@output
@flags(Recommend, Execution)
def recommend(sources: tuple[str, ...], out: str, **options: Any) -> None:
    """List the best causes that each user does not have yet.

    INPUT holds what the users have: Parquet or delimited text, as files, folders or globs.
    """
    from reco.api import summing

    summing.recommend(sources, out, **options)


@click.command()
@inputs
@output
@flags(Suggest, Execution)
def suggest(sources: tuple[str, ...], out: str, **options: Any) -> None:
    """List each node's friends of friends in a directed graph.

    INPUT holds the edges: Parquet or delimited text, as files, folders or globs.
    """
    from reco.api import summing

    summing.suggest(sources, out, **options)


COMMANDS: list[click.Command] = [recommend, suggest]
