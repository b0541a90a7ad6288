"""Declare an option once, for the Python call, the flag and the job file alike.

A group of options is a frozen dataclass that derives from `Options` and whose fields come from
`option`. The field's annotation says how a value is checked.
"""

import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, ParamSpec, TypeVar

from reco.errors import InputError
from reco.progress import silenced


@dataclasses.dataclass(frozen=True)
class Declaration:
    """What an option accepts, beyond its type."""

    help: str
    metavar: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    parse: Callable[[Any], Any] | None = None
    """Replaces the check by type. Raises ValueError, and accepts its own results."""
    repeatable: bool = False
    """Whether the flag may be given several times. The value is then a list, or None if empty."""
    decides: Literal["index", "rows", "nothing"] = "rows"
    """The earliest thing that the value changes. Jobs whose "index" options agree share one."""
    is_data: bool = False
    """Whether the value only names data, such as a file or a moment, which differs each night."""
    narrows: bool = False
    """Whether a value other than the default can leave an id without a list."""


def option(default: Any, help: str, **declared: Any) -> Any:
    """A field of an option group. The keywords are the fields of `Declaration`."""
    return dataclasses.field(default=default, metadata={"option": Declaration(help, **declared)})


REQUIRED: Any = dataclasses.MISSING


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks and normalises every field, then the rules between fields."""

    def __post_init__(self) -> None:
        for name, value in checked_values(type(self), vars(self)).items():
            object.__setattr__(self, name, value)
        self.check()

    def check(self) -> None:
        """Refuse combinations of values that make no sense."""


Group = TypeVar("Group", bound=Options)
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(field: dataclasses.Field[Any]) -> Any:
    """The field's annotation without its `| None`."""
    if typing.get_origin(field.type) in (types.UnionType, typing.Union):
        return typing.get_args(field.type)[0]
    return field.type


def names(*groups: type[Options]) -> list[str]:
    return [field.name for group in groups for field in dataclasses.fields(group)]


def declarations(group: type[Options]) -> dict[str, Declaration]:
    return {field.name: field.metadata["option"] for field in dataclasses.fields(group)}


def refuse_unknown(given: Iterable[str], known: Iterable[str], what: str = "option") -> None:
    known = sorted(known)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
            raise InputError(f"Unknown {what} {name!r}. {hint}")


def checked_values(group: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that belong to the group, each checked and normalised on its own."""
    checked = {}
    for field in dataclasses.fields(group):
        if field.name in values and not (values[field.name] is None and field.default is None):
            try:
                checked[field.name] = _checked(field, values[field.name])
            except ValueError as error:
                raise InputError(f"{flag(field.name)}: {error}") from None
    return checked


def pick(group: type[Group], values: Mapping[str, Any]) -> Group:
    """Build one group from those of the values that belong to it."""
    for field in dataclasses.fields(group):
        if field.default is REQUIRED and values.get(field.name) is None:
            raise InputError(f"{flag(field.name)} is required.")
    return group(**{name: values[name] for name in names(group) if name in values})


def takes(
    *groups: type[Options],
) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """Give a function that ends in `**options` the keywords of these groups.

    They appear in its signature, others are refused, and `quiet` takes effect. The groups become
    its attribute `groups`, by which a job file checks a step.
    """

    def decorate(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        signature = inspect.signature(function)
        own = list(signature.parameters.values())[:-1]

        @functools.wraps(function)
        def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
            refuse_unknown(options, [*(parameter.name for parameter in own), *names(*groups)])
            with silenced(options.get("quiet") is True):
                return function(*arguments, **options)

        keywords = [_keyword(field) for group in groups for field in dataclasses.fields(group)]
        vars(checked)["__signature__"] = signature.replace(parameters=[*own, *keywords])
        vars(checked)["groups"] = groups
        return checked

    return decorate


def _keyword(field: dataclasses.Field[object]) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.default is REQUIRED else field.default
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    declaration: Declaration = field.metadata["option"]
    if not declaration.repeatable:
        return _checked_value(declaration, value_type(field), value)
    # A list and not a tuple, so that it equals what a manifest's JSON gives back.
    (kind,) = typing.get_args(value_type(field))
    given = value if isinstance(value, list | tuple) else [value]
    return [_checked_value(declaration, kind, each) for each in given] or None


def _checked_value(declaration: Declaration, kind: Any, value: Any) -> Any:
    if declaration.parse:
        return declaration.parse(value)
    value = _as_type(kind, value)
    if declaration.minimum is not None and value < declaration.minimum:
        raise ValueError(f"{value} is too small; the least is {declaration.minimum:,}.")
    if declaration.maximum is not None and value > declaration.maximum:
        raise ValueError(f"{value} is too large; the most is {declaration.maximum:,}.")
    return value


def _as_type(kind: Any, value: Any) -> Any:
    if typing.get_origin(kind) is Literal:
        if value in typing.get_args(kind):
            return value
        raise ValueError(f"{value!r} is not one of {', '.join(typing.get_args(kind))}.")
    if isinstance(value, bool):
        if kind is bool:
            return value
    elif kind is int and isinstance(value, numbers.Integral):
        return int(value)
    elif kind is float and isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    elif kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    expected = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
    raise ValueError(f"expected {expected[kind]}, got {value!r}.")
