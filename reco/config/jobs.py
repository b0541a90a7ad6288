"""Each job's options, by the name that a manifest gives the job, and which of them filter."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from reco.config.fit import Fit
from reco.config.importing import Import
from reco.config.options import Options, flag
from reco.config.popular import Popular
from reco.config.reading import RowFilter
from reco.config.recommend import Recommend
from reco.config.similar import Similar
from reco.config.suggest import Suggest

OPTIONS: dict[str, type[Similar | Recommend | Suggest | Popular | Import | Fit]] = {
    "similar": Similar,
    "recommend": Recommend,
    "fit": Fit,
    "suggest": Suggest,
    "popular": Popular,
    "import": Import,
}


def defaults(job: str) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(OPTIONS[job])}


def filters_in_force(settings: Mapping[str, object]) -> str:
    """The recorded settings that can leave an id without a list, as flags with values, or ""."""
    return _narrowing(settings, *OPTIONS.values())


def row_filters_in_force(settings: Mapping[str, object]) -> str:
    """As `filters_in_force`, for only the settings that choose rows of the input."""
    return _narrowing(settings, RowFilter)


def as_typed(setting: object) -> str:
    return ",".join(map(str, setting)) if isinstance(setting, list | tuple) else str(setting)


def _narrowing(settings: Mapping[str, object], *groups: type[Options]) -> str:
    fields = {field.name: field for group in groups for field in dataclasses.fields(group)}
    flags = []
    for name, field in fields.items():
        declared, value = field.metadata["option"], settings.get(name)
        # A threshold that always has a value, such as --min-common, is idle at its minimum.
        is_idle = value is None or (field.default is not None and value == declared.minimum)
        if declared.narrows and not is_idle and value is not False:
            values = value if declared.repeatable and isinstance(value, list) else [value]
            flags += [f"{flag(name)} {as_typed(each)}" for each in values]
    return ", ".join(flags)
