"""Options that decide the rows of `reco similar`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reco.config.options import flag, option
from reco.config.reading import MembershipFormat, column_option
from reco.errors import InputError
from reco.kernels.measures import MEASURES, measures_taking

if TYPE_CHECKING:
    MeasureName = str
else:
    MeasureName = Literal[*MEASURES]

# Past this, neighbours of different sizes could round to one score, which the kernel rules out.
MAX_SHRINK = 10**9


def typed_id(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


@dataclass(frozen=True, kw_only=True)
class Similar(MembershipFormat):
    of: Literal["causes", "users"] = option("causes", "What to compare.")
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
    beta: float = option(
        0.0, "rp3beta, tversky: how far to discount popular causes.", minimum=0, maximum=10
    )
    weight_column: str | None = column_option("cosine: weight of each row. Repeated rows add up.")
    min_common: int = option(1, "Fewest members in common for a pair to be listed.", minimum=1)
    min_score: float | None = option(None, "Lowest score to list.")
    min_members: int = option(1, "Drop causes with fewer members.", minimum=1)
    max_memberships: int | None = option(None, "Drop users with more memberships.", minimum=1)
    exclude: str | None = option(None, "File of ids never to list as neighbours.", metavar="FILE")
    begin_at: str | None = option(None, "First id to get a list.", metavar="ID", parse=typed_id)
    end_at: str | None = option(None, "Last id to get a list.", metavar="ID", parse=typed_id)

    def check(self) -> None:
        super().check()
        for name in dict.fromkeys(p for measure in MEASURES.values() for p in measure.parameters):
            measures = measures_taking(name)
            if getattr(self, name) != getattr(Similar, name) and self.measure not in measures:
                raise InputError(
                    f"{flag(name)} has no effect on --measure {self.measure}. "
                    f"Leave it out, or choose from: {', '.join(measures)}."
                )
