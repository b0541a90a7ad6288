"""The command that makes test data."""

from typing import Any

import click

from reco.cli.flags import flags
from reco.config.generating import Generate


@click.command()
@click.argument("out")
@flags(Generate)
def generate(out: str, **options: Any) -> None:
    """Write synthetic memberships to the folder OUT, as Parquet."""
    from reco.api import generating

    generating.generate(out, **options)


COMMANDS: list[click.Command] = [generate]
