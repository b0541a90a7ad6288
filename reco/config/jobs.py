"""Each job's options, by the name that a manifest gives the job."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from reco.config.importing import Import
from reco.config.recommend import Recommend
from reco.config.similar import Similar
from reco.config.suggest import Suggest

OPTIONS: dict[str, type[Similar | Recommend | Suggest | Import]] = {
    "similar": Similar,
    "recommend": Recommend,
    "suggest": Suggest,
    "import": Import,
}


def defaults(job: str) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(OPTIONS[job])}


def chosen(job: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not at their defaults. An option added later leaves these the same."""
    usual = defaults(job)
    return {name: value for name, value in settings.items() if value != usual.get(name)}
