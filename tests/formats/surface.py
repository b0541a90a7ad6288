"""Describes the public calls and commands of whichever reco is imported.

`python tests/formats/surface.py > surface.json`, run against a release, records that release.
"""

import inspect
import json

import click

import reco
from reco.cli.main import reco as group


def describe():
    calls = {}
    for name in (name for name in dir(reco) if not name.startswith("_")):
        thing = getattr(reco, name)
        if not inspect.isclass(thing):
            calls[name] = _parameters(thing)
            continue
        calls[f"{name}()"] = _parameters(thing) if name == "LiveGraph" else {}
        for member, value in vars(thing).items():
            if not member.startswith("_"):
                is_call = callable(getattr(thing, member)) and not isinstance(value, property)
                calls[f"{name}.{member}"] = _parameters(getattr(thing, member)) if is_call else {}
    commands = {name: _flags(command) for name, command in sorted(group.commands.items())}
    return {"calls": calls, "commands": commands}


def _parameters(function):
    """Each parameter as one line, such as `position 2, default 10`."""
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        has_default = parameter.default is not parameter.empty
        described[parameter.name] = f"{place}, " + (
            f"default {parameter.default!r}" if has_default else "required"
        )
    return described


def _flags(command):
    """Each argument by its position, each spelling of a flag, and each of a flag's choices."""
    described = {}
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, argument in enumerate(arguments):
        count = "many" if argument.nargs < 0 else "one"
        described[f"argument {position}"] = f"{count}, {_presence(argument)}"
    for option in (each for each in command.params if isinstance(each, click.Option)):
        kind = "switch" if option.is_flag else "repeated" if option.multiple else "value"
        described |= dict.fromkeys(option.opts, f"{kind}, {_presence(option)}")
        for choice in getattr(option.type, "choices", ()):
            described[f"{option.opts[-1]} {choice}"] = "choice"
    return described


def _presence(parameter):
    default = parameter.to_info_dict()["default"]
    return "required" if parameter.required else f"default {default!r}"


if __name__ == "__main__":
    print(json.dumps(describe(), indent=1))
