"""The `reco` command: its subcommands, and what a failure looks like."""

import signal
import sys
from types import FrameType

import click

from reco.cli import computing, generating, inspecting, serving
from reco.errors import InputError, RecoError
from reco.progress import say
from reco.version import VERSION


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="reco")
def reco() -> None:
    """Exact "people who joined this also joined" lists from membership data of any size."""


for module in (computing, inspecting, serving, generating):
    for command in module.COMMANDS:
        reco.add_command(command)


def _interrupt(signal_number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        reco(prog_name="reco")
    except (RecoError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
