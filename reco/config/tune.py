"""Options of `reco tune`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from reco.config.commands import Resources
from reco.config.conditions import Condition, parse_event_weights
from reco.config.execution import Execution
from reco.config.options import Options, names, option
from reco.config.reading import MembershipFormat, RowFilter, time_or_age
from reco.errors import InputError

SEEDS = 10**9
"""The seeds of `tune` are below this, and it splits with their sum."""

Keywords = dict[str, object]


@dataclass(frozen=True, kw_only=True)
class Tune(RowFilter, MembershipFormat):
    at: int = option(20, "How many recommendations count for each user.", minimum=1, maximum=1000)
    seed: int = option(
        0, "Decides the validation rows and the sample of users.", minimum=0, maximum=SEEDS - 1
    )
    min_members: int = option(1, "Drop causes with fewer members from the lists.", minimum=1)
    max_memberships: int | None = option(
        None, "Make the lists without users who have more memberships.", minimum=1
    )

    def check(self) -> None:
        super().check()
        if self.event_column and not self.event_weights:
            raise InputError("--event-column needs --event-weights. To choose rows, use --where.")

    def passed_on(self, given: Mapping[str, object]) -> tuple[Keywords, Keywords]:
        """The keywords with which `similar`, and `recommend`, read the rows that were tuned on.

        An age stays as it was `given`, so that the commands still suit next week's rows.
        """
        recommend = self._chosen(MembershipFormat, RowFilter)
        recommend |= {n: time_or_age(given[n]) for n in ("since", "until") if n in recommend}
        similar = dict(recommend)
        if self.event_column and self.event_weights:  # Most measures refuse weights.
            events = tuple(parse_event_weights(self.event_weights))
            similar["where"] = [*(self.where or ()), str(Condition(self.event_column, "=", events))]
            del similar["event_column"], similar["event_weights"]
        chosen = self._chosen(Tune)
        similar |= {n: chosen[n] for n in ("min_members", "max_memberships") if n in chosen}
        return similar, recommend

    def _chosen(self, *groups: type[Options]) -> Keywords:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        values = {name: getattr(self, name) for name in names(*groups)}
        return {name: value for name, value in values.items() if value != defaults[name]}


@dataclass(frozen=True, kw_only=True)
class TuneResources(Resources):
    scratch: str | None = option(
        None,
        "Folder for intermediate files, which a --cluster must reach. [default: the temporary one]",
        metavar="DIR",
    )

    def as_execution(self) -> Execution:
        return Execution(**vars(self))
