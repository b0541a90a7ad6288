"""Options that say how to read a graph, for `reco suggest` and `LiveGraph.load` alike."""

from dataclasses import dataclass

from reco.config.options import option
from reco.config.reading import TextFormat, column_option


@dataclass(frozen=True, kw_only=True)
class EdgeFormat(TextFormat):
    from_column: str | None = column_option("Name, or position from 1. [default: 1]")
    to_column: str | None = column_option("Name, or position from 1. [default: 2]")
    weight_column: str | None = column_option("Weight of each edge. Repeated edges add up.")
    undirected: bool = option(False, "Add each edge's reverse.", decides="index")
