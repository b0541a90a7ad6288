"""Options of `reco import`."""

from dataclasses import dataclass
from typing import Literal

from reco.config.options import option
from reco.config.reading import TextFormat, column_option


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
