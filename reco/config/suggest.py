"""Options that decide the rows of `reco suggest`."""

from dataclasses import dataclass

from reco.config.edges import EdgeFormat
from reco.config.options import option
from reco.config.reading import RowFilter


@dataclass(frozen=True, kw_only=True)
class Suggest(RowFilter, EdgeFormat):
    top: int = option(50, "Length of each list.", minimum=1)
    cutoff: float = option(1.0, "List only scores above this.", minimum=0, narrows=True)
