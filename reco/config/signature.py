"""Give a Python call the keywords that its option groups declare."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from reco.config.options import REQUIRED, Options, names, refuse_unknown
from reco.progress import silenced

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

GROUPS: dict[str, tuple[type[Options], ...]] = {}
"""The option groups of each call, by its name."""


def takes(
    *groups: type[Options],
) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """For a function that ends in `**options`: refuse unknown ones, and show the rest in help."""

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
        GROUPS[function.__name__] = groups
        return checked

    return decorate


def _keyword(field: dataclasses.Field[object]) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.default is REQUIRED else field.default
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default)
