"""Turn declared options into click flags."""

import dataclasses
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import click

from reco.config.options import REQUIRED, Declaration, Options, flag, value_type

Command = TypeVar("Command", bound=Callable[..., Any])


def flags(*groups: type[Options]) -> Callable[[Command], Command]:
    """Give a command one flag per option. The values arrive as keywords, still unchecked."""

    def decorate(command: Command) -> Command:
        for group in reversed(groups):
            for field in reversed(dataclasses.fields(group)):
                command = _flag(field)(command)
        return command

    return decorate


def _flag(field: dataclasses.Field[Any]) -> Callable[[Command], Command]:
    declaration: Declaration = field.metadata["option"]
    if declaration.repeatable:
        help = f"{declaration.help} Repeatable."
        return click.option(flag(field.name), multiple=True, help=help, metavar=declaration.metavar)
    kind = str if declaration.parse else value_type(field)
    if kind is bool:
        return click.option(flag(field.name), is_flag=True, help=declaration.help)
    if typing.get_origin(kind) is Literal:
        kind = click.Choice(typing.get_args(kind))
    presence: dict[str, Any] = (
        {"required": True} if field.default is REQUIRED else {"default": field.default}
    )
    return click.option(
        flag(field.name),
        type=kind,
        help=declaration.help,
        metavar=declaration.metavar,
        show_default=True,
        **presence,
    )
