"""Options that decide the rows of `reco similar`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reco.config.conditions import conditions_option
from reco.config.options import flag, option
from reco.config.reading import MembershipFormat, RowFilter, column_option, features_option
from reco.config.rules import Capping, rule_option
from reco.errors import InputError
from reco.kernels.measures import MEASURES, measures_taking

if TYPE_CHECKING:
    MeasureName = str
else:
    MeasureName = Literal[*MEASURES]

# Past this, neighbours of different sizes could round to one score, which the kernel rules out.
MAX_SHRINK = 10**9
# Each list of `learned` solves a system of this size, in time that grows with its cube.
MAX_LEARNED_TOP = 1000
MAX_WINDOW = 1000


def typed_id(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


@dataclass(frozen=True, kw_only=True)
class Similar(Capping, RowFilter, MembershipFormat):
    of: Literal["causes", "users"] = option("causes", "What to compare.", decides="index")
    measure: MeasureName = option("common", "How to score a pair.")
    top: int = option(100, "Length of each list.", minimum=1)
    shrink: float = option(
        0.0,
        "Added to the measure's denominator, to damp rare pairs.",
        minimum=0,
        maximum=MAX_SHRINK,
    )
    alpha: float = option(
        1.0,
        "rp3beta: how far to discount busy users. "
        "tversky, asymmetric-cosine: the weight of the listed cause's size.",
        minimum=0,
        maximum=10,
    )
    beta: float | None = option(
        None,
        "rp3beta, tversky, learned, after, before: how far to discount popular causes. "
        "[default: 0; for after and before 0.2]",
        minimum=0,
        maximum=10,
    )
    window: int = option(
        10, "after, before: how many steps apart two rows may be.", minimum=1, maximum=MAX_WINDOW
    )
    features: tuple[str, ...] | None = features_option(
        "content: the columns whose words describe an item. The input is then a catalogue."
    )
    ridge: float | None = option(
        None,
        "learned: the penalty on large weights. [default: 1 to 8, from the data]",
        minimum=0.0001,
        maximum=10**6,
    )
    weight_column: str | None = column_option("cosine: weight of each row. Repeated rows add up.")
    min_common: int = option(
        1, "Fewest members in common for a pair to be listed.", minimum=1, narrows=True
    )
    min_score: float | None = option(None, "Lowest score to list.", narrows=True)
    min_members: int = option(
        1, "Drop causes with fewer members.", minimum=1, decides="index", narrows=True
    )
    max_memberships: int | None = option(
        None,
        "Drop users with more memberships. content: words of more items. [default there: 10000]",
        minimum=1,
        decides="index",
        narrows=True,
    )
    same: list[str] | None = rule_option("List only neighbours with the same value in this column")
    different: list[str] | None = rule_option(
        "List only neighbours with another value in this column"
    )
    from_where: list[str] | None = conditions_option(
        "The rows that make a user a member of the listed cause, such as event=view.",
        decides="index",
    )
    to_where: list[str] | None = conditions_option(
        "The rows that make a user a member of a neighbour, such as event=purchase.",
        decides="index",
    )
    begin_at: str | None = option(
        None, "First id to get a list.", metavar="ID", parse=typed_id, narrows=True
    )
    end_at: str | None = option(
        None, "Last id to get a list.", metavar="ID", parse=typed_id, narrows=True
    )

    def check(self) -> None:
        if (
            self.features
            and self.items
            and not (self.only or self.same or self.different or self.at_most)
        ):
            raise InputError("--measure content reads the catalogue as INPUT. Leave out --items.")
        super().check()
        for name, value in ({"beta": 0.0} | MEASURES[self.measure].defaults).items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)
        for name in dict.fromkeys(p for measure in MEASURES.values() for p in measure.parameters):
            measures, idle = (
                measures_taking(name),
                0.0 if name == "beta" else getattr(Similar, name),
            )
            if getattr(self, name) != idle and self.measure not in measures:
                raise InputError(
                    f"{flag(name)} has no effect on --measure {self.measure}. "
                    f"Leave it out, or choose from: {', '.join(measures)}."
                )
        if self.measure == "learned" and self.top > MAX_LEARNED_TOP:
            raise InputError(
                f"--top {self.top} is too large for --measure learned, which solves a system of "
                f"that size for each list. Give at most --top {MAX_LEARNED_TOP}."
            )
        measure, weighing = MEASURES[self.measure], measures_taking("weight_column")
        if measure.kernel in ("steps", "words") and self.of == "users":
            raise InputError(f"--measure {self.measure} compares items. Leave out --of users.")
        if measure.kernel == "steps" and not self.is_ordered:
            raise InputError(f"--measure {self.measure} needs --time-column or --order-column.")
        if measure.kernel == "words" and not self.features:
            raise InputError("--measure content needs --features, such as title,brand.")
        if self.event_weights and self.measure not in weighing:
            raise InputError(
                f"--event-weights has no effect on --measure {self.measure}. Choose rows with "
                f"--where, or choose from: {', '.join(weighing)}."
            )
        if self.event_column and not self.event_weights:
            raise InputError("--event-column needs --event-weights. To choose rows, use --where.")
        if (self.from_where or self.to_where) and (
            self.is_weighted or measure.kernel in ("learned", "words")
        ):
            raise InputError(
                f"--from-where and --to-where do not work with --measure {self.measure}"
                f"{' on weights' * self.is_weighted}. Choose rp3beta, or a measure that counts."
            )

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight_column or self.event_weights or self.features)

    @property
    def discount(self) -> float:
        """`beta`, which `check` has filled in."""
        return self.beta or 0.0
