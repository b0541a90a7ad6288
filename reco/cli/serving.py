"""Commands that talk to Redis."""

from typing import Any

import click

import reco
from reco.cli.flags import flags
from reco.config.serving import Publish, Pull
from reco.serving.summary import published, pulled


@click.command()
@click.argument("out")
@flags(Publish)
def publish(out: str, **options: Any) -> None:
    """Write a result's lists to Redis, as sorted sets."""
    click.echo(published(reco.publish(out, **options)))


@click.command()
@click.option("-o", "--out", required=True, metavar="FILE.parquet", help="File to write.")
@flags(Pull)
def pull(out: str, **options: Any) -> None:
    """Read one Redis set or sorted set per user into a file of memberships."""
    click.echo(pulled(reco.pull(out, **options)))


COMMANDS: list[click.Command] = [publish, pull]
