"""A result's recipe: its job and settings, without the values that only name data.

Two results of one recipe differ only in their data, so `--max-drop` compares their sizes.
"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from reco.config.jobs import OPTIONS, defaults
from reco.config.options import declarations

if TYPE_CHECKING:
    from reco.storage.manifest import Manifest

Recipe = dict[str, Any]

_NOT_RECORDED = "not recorded"


def recipe(
    job: str, settings: Mapping[str, Any], known: Mapping[str, Any], otherwise: str = "data"
) -> Recipe:
    """The job's name and the settings that the user chose, as JSON gives them back.

    Defaults are left out, so that a release which changes one does not switch the guard off. A
    setting that names data becomes `known[name]` (an age in seconds, or the recipe of the result
    that it names), or else `otherwise`.
    """
    usual, chosen = defaults(job), {"job": job}
    for name, declared in declarations(OPTIONS[job]).items():
        value = _as_json(settings.get(name, usual[name]))
        if value != _as_json(usual[name]) and declared.decides != "nothing":
            chosen[name] = known.get(name, otherwise) if declared.is_data else value
    return chosen


def recipe_of(manifest: "Manifest") -> Recipe:
    """The recorded recipe. For a result that has none, what its settings tell."""
    if manifest.recipe or manifest.job not in OPTIONS:
        return manifest.recipe
    return recipe(manifest.job, _given_settings(manifest), {}, _NOT_RECORDED)


def is_same_recipe(old: object, new: object) -> bool:
    """Whether only the data differs. What is unknown counts as the same, so the guard stays on."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(is_same_recipe(old[key], new[key]) for key in old)
    return old is None or _NOT_RECORDED in (old, new) or old == new


def changed_setting(manifest: "Manifest", settings: Mapping[str, Any]) -> str | None:
    """The first setting that differs from the result's, as in "top = 5, not 10"."""
    usual = defaults(manifest.job)
    given = usual | _given_settings(manifest)
    for name in usual:
        if (old := _as_json(given[name])) != (new := _as_json(settings.get(name))):
            return f"{name} = {old!r}, not {new!r}"
    return None


def _given_settings(manifest: "Manifest") -> dict[str, Any]:
    """Its settings, with None again for those that the job worked out from the data."""
    return manifest.settings | dict.fromkeys(manifest.derived)


def _as_json(value: object) -> Any:
    return json.loads(json.dumps(value))
