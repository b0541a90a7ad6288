"""Job files: steps in TOML, each one Python call. All are checked before the first runs."""

import inspect
import tomllib
from collections.abc import Callable
from functools import partial
from typing import Any

from reco import api
from reco.config.options import pick, refuse_unknown
from reco.config.signature import GROUPS
from reco.engine.reuse import reusing_indexes
from reco.errors import InputError
from reco.progress import say
from reco.serving.summary import published, pulled
from reco.storage import files
from reco.types import Location

_COMMANDS = ("generate", "publish", "pull", "recommend", "similar", "split", "suggest")
_SUMMARIES = {"publish": published, "pull": pulled}


def run(path: Location) -> None:
    """Run the steps of a job file in order. Its paths are relative to the current folder."""
    uri = files.absolute(path)
    try:
        content = tomllib.loads(files.read(uri).to_pybytes().decode("utf-8-sig"))
        refuse_unknown(content, ["step"], "key")
        steps = content.get("step")
        if not isinstance(steps, list) or not steps or not all(isinstance(s, dict) for s in steps):
            raise InputError("It needs at least one [[step]] table, with two brackets.")
        calls = [_checked(number, step) for number, step in enumerate(steps, 1)]
    except (OSError, ValueError) as error:
        raise InputError(f"Job file {files.shown(uri)}: {error}") from None
    with reusing_indexes():
        for number, (step, call) in enumerate(zip(steps, calls, strict=True), 1):
            say(f"Step {number} of {len(steps)}: {step['command']}")
            done = call()
            if summary := _SUMMARIES.get(step["command"]):
                say(summary(done))


def _checked(number: int, step: dict[str, object]) -> Callable[[], Any]:
    values = dict(step)
    command = values.pop("command", None)
    try:
        if not isinstance(command, str) or command not in _COMMANDS:
            raise InputError(f"`command` must be one of {', '.join(_COMMANDS)}, not {command!r}.")
        function = getattr(api, command)
        parameters = inspect.signature(function).parameters.values()
        refuse_unknown(values, [parameter.name for parameter in parameters], "key")
        for parameter in parameters:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                _check_location(parameter.name, values.get(parameter.name))
        for group in GROUPS[command]:
            pick(group, values)
    except InputError as error:
        raise InputError(f"step {number}: {error}") from None
    return partial(function, **values)


def _check_location(name: str, value: object) -> None:
    locations = value if name == "source" and isinstance(value, list) else [value]
    if not all(isinstance(location, str) and location for location in locations):
        raise InputError(f'It needs {name} = "PATH".')
