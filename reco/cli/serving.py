"""Commands that talk to Redis."""

import click

COMMANDS: list[click.Command] = []
