"""The options of `fit`, `popular`, `suggest` and `import`, and every job's by its name."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from reco.config.options import Options, flag, option
from reco.config.reading import (
    EdgeFormat,
    MembershipFormat,
    RowFilter,
    TextFormat,
    column_option,
    features_option,
    name_or_position,
)
from reco.config.recommend import Recommend, half_life_text, now_option
from reco.config.rules import CatalogueFile, ListingRules, Seen
from reco.config.similar import Similar
from reco.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Fit(CatalogueFile, Seen, RowFilter, MembershipFormat):
    weight_column: str | None = column_option("Weight of each row. Repeated rows add up.")
    features: tuple[str, ...] | None = features_option(
        "The columns of --items whose words describe an item."
    )

    def check(self) -> None:
        super().check()
        if self.features and not self.items:
            raise InputError("--features needs --items, the file that has its columns.")
        if self.event_column and not self.event_weights:
            raise InputError(
                "--event-column needs --event-weights, such as view=1,purchase=5. To choose rows, "
                "use --where."
            )


@dataclass(frozen=True, kw_only=True)
class Popular(ListingRules, RowFilter, MembershipFormat):
    top: int = option(100, "Length of each list.", minimum=1)
    by: str | None = option(
        None,
        "A list for each value in this column of --items. [default: one list, called all]",
        metavar="COLUMN",
        parse=name_or_position,
        narrows=True,
    )
    half_life: str | None = option(
        None,
        "A user counts half when their latest row for the cause has this age, such as 7d.",
        metavar="AGE",
        parse=half_life_text,
    )
    now: str | None = now_option()

    def check(self) -> None:
        super().check()
        if self.half_life and not self.time_column:
            raise InputError("--half-life needs --time-column.")
        for name in ("event_weights", "event_column"):
            if getattr(self, name):
                raise InputError(
                    f"{flag(name)} has no effect, since each user counts once. Choose the kinds "
                    f"of row that count with --where, as in --where {self.event_column}=purchase."
                )


@dataclass(frozen=True, kw_only=True)
class Suggest(RowFilter, EdgeFormat):
    top: int = option(50, "Length of each list.", minimum=1)
    cutoff: float = option(1.0, "List only scores above this.", minimum=0, narrows=True)


@dataclass(frozen=True, kw_only=True)
class Import(TextFormat):
    of: Literal["causes", "users", "recommendations"] | None = option(
        None,
        "What the lists are: similar causes, similar users, or causes for each user. "
        "[default: as the header of an export says, or else causes]",
    )
    from_column: str | None = column_option("The id that owns a list. [default: 1]")
    to_column: str | None = column_option("The id in the list. [default: 2]")
    score_column: str | None = column_option(
        "The score, by which alone to rank. [default: rank and score, or else 3]"
    )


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
