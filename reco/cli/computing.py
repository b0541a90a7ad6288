"""Commands that compute results or make data."""

import click

COMMANDS: list[click.Command] = []
