"""Commands that talk to Redis."""

from typing import Any

import click

import reco
from reco.cli.flags import flags
from reco.settings.serving import Publish, Pull


@click.command()
@click.argument("out")
@flags(Publish)
def publish(out: str, **options: Any) -> None:
    """Write a result's lists to Redis, as sorted sets."""
    done = reco.publish(out, **options)
    click.echo("Published {lists:,} lists as {prefix}ID, and removed {removed:,}.".format(**done))


@click.command()
@click.option("-o", "--out", required=True, metavar="FILE.parquet", help="File to write.")
@flags(Pull)
def pull(out: str, **options: Any) -> None:
    """Read one Redis set or sorted set per user into a file of memberships."""
    done = reco.pull(out, **options)
    click.echo("Pulled {memberships:,} memberships of {users:,} users.".format(**done))


COMMANDS: list[click.Command] = [publish, pull]
