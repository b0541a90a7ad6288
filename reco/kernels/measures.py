"""The measures that follow from counts alone.

`c` is the members in common, `a` the listed cause's size, `b` the neighbour's and `U` the users.
The counting kernel skips pairs that cannot win, and relies on two facts about every measure:

1. At equal `c`, a larger `b` never scores higher.
2. At equal `b`, the score per member in common never falls as `c` grows.

Pairs with mathematically equal scores should tie, and so be ordered by id. Where the formula
allows, a score is therefore one correctly rounded division of exact integers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reco.types import Array

UNLISTED = -1.0
"""The score of a pair that no list may hold. Real scores are never negative."""


@dataclass(frozen=True)
class Scorer:
    measure: str
    shrink: float
    users: int

    def score(self, common: Array, size: Array, neighbour_size: Array) -> Array:
        """Scores from float arrays that broadcast to the shape of `common`."""
        return MEASURES[self.measure].score(self, common, size, neighbour_size)


@dataclass(frozen=True)
class Measure:
    formula: str
    score: Callable[[Scorer, Array, Array, Array], Array]
    at_equal_common: Literal["tie", "smaller wins", "either"]
    """How two neighbours of different sizes compare when they share as many members."""
    rough_type: type[np.floating] = np.float32
    """The narrowest type in which the formula keeps six digits."""


def _cosine(scorer: Scorer, c: Array, a: Array, b: Array) -> Array:
    product = a * b
    root = np.sqrt(product)
    scores: Array = c / (root + scorer.shrink)
    if not scorer.shrink and scores.dtype == np.float64:
        # 3/√27 and 1/√3 differ in the last bit, and √(9/27) and √(1/3) do not. But √(49/10000)
        # falls short of 0.07, so a whole root is still divided by.
        scores = np.where(root == np.floor(root), scores, np.sqrt(c * c / product))
    return scores


def _llr(scorer: Scorer, c: Array, a: Array, b: Array) -> Array:
    """Dunning (1993): G² = 2 Σ observed · ln(observed / expected) over the 2×2 table.

    Every cell is off its expectation by the same amount. `log1p` of that keeps the digits that
    the usual sum of x·ln(x) terms loses among 150 million users.
    """
    users = float(scorer.users)
    b = np.maximum(b, c)  # The kernel's bounds pair a count with another cause's size.
    not_a, not_b = users - a, users - b
    excess = users * c - a * b

    def cell(observed: Array, expected: Array) -> Array:
        # An empty cell adds 0 · ln 0 = 0, so its logarithm only has to stay finite.
        term: Array = observed * np.log1p(np.maximum(excess / expected, -1 + 2.0**-53))
        return term

    with np.errstate(divide="ignore", invalid="ignore"):
        agreeing = cell(c, a * b) + cell(not_a - b + c, not_a * not_b)
        differing = cell(a - c, -a * not_b) + cell(b - c, -not_a * b)
        return np.where(excess > 0, np.maximum(2 * (agreeing + differing), 0), UNLISTED)


MEASURES = {
    "common": Measure("c", lambda s, c, a, b: c, "tie"),
    "confidence": Measure("c / (a + h)", lambda s, c, a, b: c / (a + s.shrink), "tie"),
    "jaccard": Measure(
        "c / (a + b − c + h)", lambda s, c, a, b: c / (a + b - c + s.shrink), "smaller wins"
    ),
    "dice": Measure(
        "2·c / (a + b + h)", lambda s, c, a, b: 2 * c / (a + b + s.shrink), "smaller wins"
    ),
    "cosine": Measure("c / (√(a·b) + h)", _cosine, "smaller wins"),
    "overlap": Measure(
        "c / (min(a, b) + h)", lambda s, c, a, b: c / (np.minimum(a, b) + s.shrink), "either"
    ),
    "lift": Measure(
        "U·c / (a·b + h)", lambda s, c, a, b: s.users * c / (a * b + s.shrink), "smaller wins"
    ),
    "llr": Measure("G²(c, a − c, b − c, U − a − b + c)", _llr, "smaller wins", np.float64),
}
