"""Commands that look at a result."""

import json
from typing import Any

import click

import reco
from reco.cli.flags import flags
from reco.config.inspecting import Evaluate, Export, Split, Writing

# So that an id such as -5 is not taken for a flag.
_TAKES_IDS = {"ignore_unknown_options": True}

_out = click.argument("out")
_names = click.option("--names", metavar="FILE", help="Parquet or CSV file of ids and names.")
_source = click.option(
    "--source",
    metavar="INPUT",
    multiple=True,
    help="The result's input, if it has moved. May be repeated.",
)


@click.command(context_settings=_TAKES_IDS)
@_out
@click.argument("id")
@_names
def show(out: str, id: str, names: str | None) -> None:
    """Print the list of one id."""
    from reco.results.text import format_list

    click.echo(format_list(reco.open(out, names).show(id)))


@click.command(context_settings=_TAKES_IDS)
@_out
@click.argument("id")
@click.argument("neighbour")
@_names
@_source
def explain(out: str, id: str, neighbour: str, names: str | None, source: tuple[str, ...]) -> None:
    """Say why NEIGHBOUR is, or is not, in the list of ID."""
    click.echo(reco.open(out, names).explain(id, neighbour, source=source or None))


@click.command()
@_out
@click.argument("file", required=False)
@_names
@flags(Writing)
def report(out: str, file: str | None, names: str | None, overwrite: bool) -> None:
    """Write one HTML page about a result, by default OUT.html, and print its path."""
    click.echo(reco.open(out, names).report(file, overwrite=overwrite))


@click.command()
@_out
@click.argument("file")
@_names
@flags(Export)
def export(out: str, file: str, names: str | None, pairs: bool, overwrite: bool) -> None:
    """Write all the lists to one .csv or .jsonl file."""
    reco.open(out, names).export(file, pairs=pairs, overwrite=overwrite)


@click.command()
@_out
@click.option("--test", metavar="FILE", required=True, help="The rows that were held out.")
@flags(Evaluate)
@_source
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def evaluate(out: str, test: str, source: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure the lists against held-out rows."""
    from reco.results.text import format_figures

    figures = reco.open(out).evaluate(test, source=source or None, **options)
    click.echo(json.dumps(figures, indent=1) if as_json else format_figures(figures))


@click.command()
@click.argument("source", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--out", metavar="DIR", required=True, help="Folder for the two files.")
@flags(Split)
def split(source: tuple[str, ...], out: str, **options: Any) -> None:
    """Divide memberships into train.parquet and test.parquet."""
    reco.split(source, out, **options)


COMMANDS: list[click.Command] = [show, explain, report, export, evaluate, split]
