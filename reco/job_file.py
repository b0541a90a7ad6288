"""Job files: steps in TOML, each one Python call. All are checked before the first runs."""

import difflib
import inspect
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from reco import api
from reco.config.inspecting import Evaluate, Export, Resources, Writing
from reco.config.options import pick, refuse_unknown
from reco.config.signature import GROUPS, takes
from reco.engine.reuse import reusing_indexes
from reco.errors import InputError, RecoError
from reco.jobs.tune.text import tuning_lines
from reco.progress import answer, say, silenced, warn
from reco.results.text import figure_lines
from reco.run_record import current_record, record, recording_step
from reco.serving.summary import published, pulled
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


_CALLS: dict[str, Callable[..., Any]] = {
    "evaluate": evaluate,
    "export": export,
    "generate": api.generate,
    "import": api.import_lists,
    "publish": api.publish,
    "pull": api.pull,
    "recommend": api.recommend,
    "report": report,
    "similar": api.similar,
    "split": api.split,
    "suggest": api.suggest,
    "tune": api.tune,
}


@dataclass(frozen=True)
class Step:
    command: str
    arguments: dict[str, Any]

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
        """Without the passwords that a URI may hold."""
        return [f"  {key} = {redacted(repr(value))}" for key, value in self.arguments.items()]


def run(
    path: Location,
    *,
    set: Mapping[str, object] | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> None:
    """Run the steps of a job file in order. Its paths are relative to the current folder.

    `set` gives values to names that the file declares in `[vars]`. A dry run checks the steps and
    prints them.
    """
    steps = _load(files.absolute(path), set or {})
    with silenced(quiet), reusing_indexes():
        for number, step in enumerate(steps, 1):
            heading = f"Step {number} of {len(steps)}: {step.command}"
            with recording_step(step.command):
                if dry_run:
                    record(outcome="dry run")
                    answer(heading, *step.describe())
                else:
                    say(heading)
                    try:
                        step.run()
                    except (RecoError, OSError):
                        if number > 1:  # Its own error may say that nothing was changed.
                            warn(f"{heading} stops the job. What earlier steps wrote stays.")
                        raise
    record(outcome="dry run" if dry_run else "done", counts={"steps": len(steps)})


def _load(uri: str, given: Mapping[str, object]) -> list[Step]:
    try:
        content = tomllib.loads(files.read(uri).to_pybytes().decode("utf-8-sig"))
        refuse_unknown(content, ["step", "vars"], "key")
        steps, variables = content.get("step"), _variables(content.get("vars", {}), given)
        if not isinstance(steps, list) or not steps or not all(isinstance(s, dict) for s in steps):
            raise InputError("It needs at least one [[step]] table, with two brackets.")
        return [_checked(n, _filled_in(step, variables)) for n, step in enumerate(steps, 1)]
    except (OSError, ValueError) as error:
        raise InputError(f"Job file {files.shown(uri)}: {error}") from None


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
    """Text from `--set`, as a number or a flag where the default is one."""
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
    """Replace `{name}` for declared names, once. Alone in a string, it keeps the value's type."""
    if isinstance(value, dict):
        return {key: _filled_in(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled_in(each, variables) for each in value]
    if not isinstance(value, str):
        return value
    if (whole := re.fullmatch(r"\{(\w+)\}", value)) and whole[1] in variables:
        return variables[whole[1]]

    def text_of(found: re.Match[str]) -> str:
        if found[1] not in variables and (close := difflib.get_close_matches(found[1], variables)):
            warn(f"{found[0]} is not in [vars], so it stays as it is. Did you mean {close[0]!r}?")
        given = variables.get(found[1], found[0])
        return str(given).lower() if isinstance(given, bool) else str(given)

    return re.sub(r"\{(\w+)\}", text_of, value)


def _checked(number: int, step: dict[str, object]) -> Step:
    values = dict(step)
    command = values.pop("command", None)
    try:
        if not isinstance(command, str) or command not in _CALLS:
            raise InputError(f"`command` must be one of {', '.join(_CALLS)}, not {command!r}.")
        parameters = inspect.signature(_CALLS[command]).parameters.values()
        refuse_unknown(values, [parameter.name for parameter in parameters], "key")
        for each in (each for each in parameters if each.kind is not each.KEYWORD_ONLY):
            # A result that is not kept would be of no use to a later step.
            if each.default is each.empty or each.name == "out" or each.name in values:
                _check_location(each.name, values.get(each.name))
        for group in GROUPS[_CALLS[command].__name__]:
            pick(group, values)
    except InputError as error:
        raise InputError(f"step {number}: {error}") from None
    return Step(command, values)


def _check_location(name: str, value: object) -> None:
    is_several = name in ("source", "test") and isinstance(value, list)
    locations = value if is_several and isinstance(value, list) else [value]
    if not all(isinstance(location, str) and location for location in locations):
        raise InputError(f'It needs {name} = "PATH".')
