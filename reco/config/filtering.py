"""Which of a job's recorded options can leave an id without a list."""

from collections.abc import Mapping

from reco.config.options import flag

_ROW_FILTERS = ("where", "since", "until", "event_weights")
_IDLE_VALUES = {
    **dict.fromkeys([*_ROW_FILTERS, "from_where", "to_where"]),
    "min_common": 1,
    "min_score": None,
    "min_members": 1,
    "max_memberships": None,
    **dict.fromkeys(["exclude", "only", "same", "different"]),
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
    chosen = [name for name, idle in _IDLE_VALUES.items() if settings.get(name, idle) != idle]
    return ", ".join(
        f"{flag(name)} {value}" for name in chosen for value in _values(name, settings)
    )


def row_filters_in_force(settings: Mapping[str, object]) -> str:
    """The same, for only those that choose rows in the reader."""
    return filters_in_force({name: settings.get(name) for name in _ROW_FILTERS})


def _values(name: str, settings: Mapping[str, object]) -> list[str]:
    """A list stands for a repeated flag, except under `--events`, which takes commas."""
    value = settings[name]
    return value if isinstance(value, list) and name != "events" else [as_typed(value)]
