"""Which of a job's recorded options can leave an id without a list."""

from collections.abc import Mapping

from reco.config.options import flag

_CHOICES = {
    "min_common": 1,
    "min_score": None,
    "min_members": 1,
    "max_memberships": None,
    "exclude": None,
    "begin_at": None,
    "end_at": None,
    "active_since": None,
    "events": None,
    "cutoff": None,
}
"""The options that can leave an id without a list, each with the value at which it does not."""


def as_typed(setting: object) -> str:
    return ",".join(map(str, setting)) if isinstance(setting, list | tuple) else str(setting)


def filters_in_force(settings: Mapping[str, object]) -> str:
    """As flags with their values, or empty."""
    chosen = [name for name, idle in _CHOICES.items() if settings.get(name, idle) != idle]
    return ", ".join(f"{flag(name)} {as_typed(settings[name])}" for name in chosen)
