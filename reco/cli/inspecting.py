"""Commands that look at a result."""

import click

COMMANDS: list[click.Command] = []
