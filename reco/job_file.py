"""Job files: steps in TOML, each one Python call. All are checked before the first runs."""

import difflib
import inspect
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from reco import api
from reco.config.commands import Evaluate, Export, Resources, Writing
from reco.config.execution import DropLimit
from reco.config.options import checked_values, pick, refuse_unknown, takes
from reco.engine.reuse import reusing_indexes
from reco.errors import InputError, RecoError
from reco.jobs.tune.printing import tuning_lines
from reco.progress import answer, current_record, record, recording_step, say, silenced
from reco.results.text import figure_lines
from reco.serving.redis.summary import published, pulled
from reco.storage import files
from reco.storage.uris import redacted
from reco.types import Location


@takes(Export)
def export(out: str, file: str, names: str | None = None, **options: Any) -> None:
    if file == "-" and current_record():
        raise InputError("Stdout cannot hold both an export and --json. Export to a file.")
    api.open(out, names).export(file, **options)


@takes(Writing)
def report(out: str, file: str | None = None, names: str | None = None, **options: Any) -> None:
    say(f"Wrote {api.open(out, names).report(file, **options)}.")


@takes(Evaluate, Resources)
def evaluate(out: str, test: str, source: str | None = None, **options: Any) -> dict[str, Any]:
    return api.open(out).evaluate(test, source=source, **options)


# Every call that `takes` options is a step, so a new one in `api` needs no line here.
_CALLS: dict[str, Callable[..., Any]] = {
    name.removesuffix("_lists"): call
    for name, call in sorted((vars(api) | vars()).items())
    if inspect.isfunction(call) and hasattr(call, "groups")
}
# A flag in a message, unless it is inside a quoted value or a command in backticks.
_FLAG = re.compile(r"`[^`]*`|(?<!\w)'[^']*'|(?<![^\s(])--([a-z]+(?:-[a-z]+)*)( off\b| \d[\d.]*%)?")


@dataclass(frozen=True)
class Step:
    command: str
    arguments: dict[str, Any]

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(_CALLS[self.command]).parameters

    def check(self) -> None:
        """Refuse unknown keys, missing paths and wrong values, without reading any data."""
        refuse_unknown(self.arguments, self.parameters, "key")
        for name, parameter in self.parameters.items():
            # `out` is optional in Python, but a result that is not kept is of no use here.
            is_needed = parameter.default is parameter.empty or name in ("out", *self.arguments)
            if is_needed and parameter.kind is not parameter.KEYWORD_ONLY:
                _check_location(name, self.arguments.get(name))
        for group in vars(_CALLS[self.command])["groups"]:
            # A model fills in other options, and an earlier step may have yet to make it.
            (checked_values if "model" in self.arguments else pick)(group, self.arguments)

    def run(self) -> None:
        done = _CALLS[self.command](**self.arguments)
        if self.command in ("publish", "pull"):
            say((published if self.command == "publish" else pulled)(done))
        elif self.command == "evaluate":
            record(figures=done)
            answer(*figure_lines(done))
        elif self.command == "tune":
            record(figures=done)
            sources = self.arguments["source"]
            answer(*tuning_lines(done, sources if isinstance(sources, list) else [sources]))

    def describe(self) -> list[str]:
        """A line for each key, without the passwords that a URI may hold."""
        return [f"  {key} = {redacted(repr(value))}" for key, value in self.arguments.items()]

    def in_keys(self, message: str) -> str:
        """The message, with each of this step's flags spelt as a job file's key."""

        def as_key(found: re.Match[str]) -> str:
            name = (found[1] or "").replace("-", "_")
            if name not in self.parameters:
                return found[0]
            if found[2]:
                return f'{name} = "{found[2].strip()}"'
            return f"{name} = true" if self.parameters[name].default is False else f"`{name}`"

        return _FLAG.sub(as_key, message)


def run(
    path: Location,
    *,
    set: Mapping[str, object] | None = None,
    max_drop: str | float | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> None:
    """Run the steps of a job file in order. Its paths are relative to the current folder.

    `set` gives values to names that the file declares in `[vars]`. `max_drop` replaces that of
    every step. A dry run checks the steps and prints them.
    """
    limit = {} if max_drop is None else vars(pick(DropLimit, {"max_drop": max_drop}))
    steps = _load(files.absolute(path), set or {}, limit)
    with silenced(quiet), reusing_indexes():
        for number, step in enumerate(steps, 1):
            heading = f"Step {number} of {len(steps)}: {step.command}"
            with recording_step(step.command):
                if dry_run:
                    record(outcome="dry run")
                    answer(heading, *step.describe())
                    continue
                say(heading)
                try:
                    step.run()
                except RecoError as error:
                    error.args = (_stopped(number, step, str(error)),)
                    raise
    record(outcome="dry run" if dry_run else "done", counts={"steps": len(steps)})


def _stopped(number: int, step: Step, message: str) -> str:
    """A step's error message, as the job's."""
    sentences = [f"Step {number} ({step.command}): {step.in_keys(message)}"]
    if "once with --max-drop off" in message:
        sentences.append("`reco run --max-drop off` does that without a change to the file.")
    if number > 1:  # The step's own message may say that nothing was changed.
        sentences.append("What earlier steps wrote stays.")
    return " ".join(sentences)


def _load(uri: str, given: Mapping[str, object], overrides: Mapping[str, object]) -> list[Step]:
    """The checked steps. `given` sets variables. `overrides` sets keys in steps that have them."""
    try:
        content = tomllib.loads(files.read(uri).to_pybytes().decode("utf-8-sig"))
        refuse_unknown(content, ["step", "vars"], "key")
        steps, variables = content.get("step"), _variables(content.get("vars", {}), given)
        if not isinstance(steps, list) or not steps or not all(isinstance(s, dict) for s in steps):
            raise InputError("It needs at least one [[step]] table, with two brackets.")
        return [_step(n, _filled_in(step, variables), overrides) for n, step in enumerate(steps, 1)]
    except RecursionError:
        fault = "It is nested too deeply. A key takes one value, or one list of values."
    except UnicodeDecodeError:
        fault = "It is not UTF-8, as TOML must be. Save it as UTF-8."
    except (OSError, ValueError) as error:
        fault = str(error)
    raise InputError(f"Job file {files.shown(uri)}: {fault}")


def _step(number: int, values: dict[str, Any], overrides: Mapping[str, object]) -> Step:
    command = values.pop("command", None)
    if not isinstance(command, str) or command not in _CALLS:
        raise InputError(
            f"step {number}: `command` must be one of {', '.join(_CALLS)}, not {command!r}."
        )
    step = Step(command, values)
    step.arguments.update({key: overrides[key] for key in overrides if key in step.parameters})
    try:
        step.check()
    except InputError as error:
        raise InputError(f"step {number}: {step.in_keys(str(error))}") from None
    return step


def _variables(declared: object, given: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(declared, dict):
        raise InputError("[vars] must be a table, with one bracket.")
    for name, default in declared.items():
        if not re.fullmatch(r"\w+", name) or isinstance(default, list | dict):
            raise InputError(
                f"[vars] {name}: a variable has a name of letters, digits and _, and one value."
            )
    if given and not declared:
        raise InputError(f"--set {next(iter(given))}: the file declares no [vars].")
    refuse_unknown(given, declared, "variable")
    return declared | {name: _like(declared[name], name, value) for name, value in given.items()}


def _like(default: object, name: str, value: object) -> object:
    """Convert text from `--set` to a number or a boolean, if the variable's default is one."""
    if not isinstance(value, str) or not isinstance(default, int | float):
        return value
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[value.strip().lower()]
        return int(value) if re.fullmatch(r"\s*[-+]?\d+\s*", value) else float(value)
    except (KeyError, ValueError):
        wanted = "true or false" if isinstance(default, bool) else "a number"
        raise InputError(f"--set {name}: expected {wanted}, got {value!r}.") from None


def _filled_in(value: Any, variables: Mapping[str, object]) -> Any:
    """Replace each `{name}` that is declared, and refuse one that looks like a mistyped name.

    A string that is only `{name}` takes the type of the variable's value.
    """
    if isinstance(value, dict):
        return {key: _filled_in(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled_in(each, variables) for each in value]
    if not isinstance(value, str):
        return value
    if (whole := re.fullmatch(r"\{(\w+)\}", value)) and whole[1] in variables:
        return variables[whole[1]]

    def text_of(found: re.Match[str]) -> str:
        name = found[1]
        if name in variables:
            given = variables[name]
            return str(given).lower() if isinstance(given, bool) else str(given)
        by_folded = {declared.casefold(): declared for declared in variables}
        if close := difflib.get_close_matches(name.strip().casefold(), by_folded):
            raise InputError(
                f"{found[0]} is not in [vars]. Did you mean {{{by_folded[close[0]]}}}? If the "
                f'braces are meant, add braces = "{found[0]}" to [vars] and write {{braces}}.'
            )
        return found[0]

    return re.sub(r"\{( *\w+ *)\}", text_of, value)


def _check_location(name: str, value: object) -> None:
    is_several = name in ("source", "test") and isinstance(value, list)
    locations = value if is_several and isinstance(value, list) else [value]
    if not all(isinstance(location, str) and location for location in locations):
        raise InputError(f'It needs {name} = "PATH".')
