"""Commands that look at a result."""

import click

import reco

# So that an id such as -5 is not taken for a flag.
_TAKES_IDS = {"ignore_unknown_options": True}

_out = click.argument("out")
_names = click.option("--names", metavar="FILE", help="Parquet or CSV file of ids and names.")


@click.command(context_settings=_TAKES_IDS)
@_out
@click.argument("id")
@_names
def show(out: str, id: str, names: str | None) -> None:
    """Print the list of one id."""
    from reco.results.text import format_list

    click.echo(format_list(reco.open(out, names).show(id)))


COMMANDS: list[click.Command] = [show]
