"""Every measure, as one record each. docs/kernel.md has the proofs behind their pruning.

`c` is the users in common, `a` the listed item's size, `b` the neighbour's, `U` the users and
`h` is `--shrink`. Pairs with mathematically equal scores should tie, and so be ordered by id.
Where the formula allows, a score is therefore one correctly rounded division of exact integers.

The options take their choices from this module, so it must load without NumPy: `reco --help` would
wait for it, and the command sets NumPy's environment first. Formulas import it when they run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from reco.types import Array

UNLISTED = -1.0
"""The score of a pair that no list may hold. Real scores are never negative."""

_SAFE_GAP = 2.0**-46
"""Two values that differ by this share keep their order through a formula's roundings."""


@dataclass(frozen=True)
class Pruning:
    """The shortcuts that the counting kernel may take. With the defaults it scores every pair."""

    at_equal_common: Literal["tie", "smaller wins", "either"] = "either"
    """Fact 1: how the float64 scores of two neighbours of different sizes compare at equal `c`.
    Anything but "either" also promises that a larger `c` never scores less."""
    bands: bool = False
    """Fact 2: at equal `b`, the score per user in common never falls as `c` grows. Also, at
    equal `c` the score only falls, or only rises, with `b`."""
    float32: bool = False
    """Whether the formula in float32 is always within 16 float32 steps of the true score."""


@dataclass(frozen=True)
class Scorer:
    """A measure with the values of its parameters."""

    measure: str
    users: int
    shrink: float = 0.0
    alpha: float = 1.0
    beta: float = 0.0

    @property
    def pruning(self) -> Pruning:
        return MEASURES[self.measure].pruning(self)

    def score(self, common: Array, size: Array, neighbour_size: Array) -> Array:
        """Scores from float arrays of one dtype that broadcast to the shape of `common`."""
        score = MEASURES[self.measure].score
        if score is None:
            raise TypeError(f"{self.measure} does not follow from counts alone")
        return score(self, common, size, neighbour_size)


@dataclass(frozen=True)
class Measure:
    formula: str
    """As `explain` prints it. Each one-letter name is then replaced by its value."""
    parameters: tuple[str, ...] = ()
    """The options that affect it. Any other measure's options are refused."""
    score: Callable[[Scorer, Array, Array, Array], Array] | None = None
    """The formula on arrays (c, a, b), for the counting kernel."""
    pruning: Callable[[Scorer], Pruning] = lambda scorer: Pruning()
    kernel: Literal["count", "sum", "learned", "steps", "words"] = "count"
    weighted_formula: str | None = None
    """The formula under `--weight-column`, which always goes to the summing kernel."""
    at_most_one: bool = False
    """Whether no score exceeds 1, whatever the parameters."""
    defaults: dict[str, float] = field(default_factory=dict)
    """Its own values for options that were left open."""


def _size_is_ignored(scorer: Scorer) -> Pruning:
    return Pruning("tie", bands=True, float32=True)


def _smaller_wins(scorer: Scorer) -> Pruning:
    return Pruning("smaller wins", bands=True, float32=True)


def _cosine(scorer: Scorer, c: Array, a: Array, b: Array) -> Array:
    import numpy as np

    product = a * b
    root = np.sqrt(product)
    if scorer.shrink:
        root += scorer.shrink
    scores: Array = c / root
    if not scorer.shrink and scores.dtype == np.float64:
        # 3/√27 and 1/√3 differ in the last bit, and √(9/27) and √(1/3) do not. But √(49/10000)
        # falls short of 0.07, so a whole root is still divided by.
        scores = np.where(root == np.floor(root), scores, np.sqrt(c * c / product))
    return scores


def _asymmetric_cosine(scorer: Scorer, c: Array, a: Array, b: Array) -> Array:
    """Aiolli (2013). α = 1 is `confidence`, and α = 0.5 is `cosine`.

    Where α = p / q is a simple fraction, the score's q-th power is a fraction of integers, so equal
    scores tie. Each form rounds alike above and below the line at c = a = b, and so gives 1.
    """
    alpha, shrink = scorer.alpha, scorer.shrink
    p, q = float(alpha).as_integer_ratio()
    simple = q == 1 or (q <= 4 and alpha < 2 and not shrink)
    scores: Array
    if alpha == 0.5:
        scores = _cosine(scorer, c, a, b)
    elif not simple:
        scores = c / (a * (b / a) ** (1 - alpha) + shrink)
    elif p <= q:
        scores = (c**p * c ** (q - p) / (a**p * b ** (q - p) + shrink)) ** (1 / q)
    else:
        reward = b ** (p - q)
        scores = (c**q * reward / (a**q * a ** (p - q) + shrink * reward)) ** (1 / q)
    return scores


def _asymmetric_cosine_pruning(scorer: Scorer) -> Pruning:
    """Past α = 1 the larger neighbour wins, and just short of it near sizes round to one score.

    float32 would round the exponent, an error that ln(b / a) multiplies, and overflow at large α.
    """
    if scorer.alpha == 1:
        return _size_is_ignored(scorer)
    largest, power = max(scorer.users, 1), 1 - scorer.alpha
    least_gap = power / largest / (1 + scorer.shrink / largest**power)
    order: Literal["smaller wins", "either"] = "smaller wins" if least_gap > _SAFE_GAP else "either"
    return Pruning(order, bands=True, float32=scorer.alpha in (0, 0.5))


def _tversky(scorer: Scorer, c: Array, a: Array, b: Array) -> Array:
    """Tversky (1977). α = β = 1 is `jaccard`, and α = β = 0.5 is `dice`.

    0.3 is no binary fraction. Counted in units of 0.00001 it is an integer, so equal scores tie.
    """
    one = 100_000
    alpha, beta, shrink = (
        round(value * one) if round(value * one) / one == value else value * one
        for value in (scorer.alpha, scorer.beta, scorer.shrink)
    )
    shared = one * c
    scores: Array = shared / (shared + alpha * (a - c) + beta * (b - c) + shrink)
    return scores


def _tversky_pruning(scorer: Scorer) -> Pruning:
    """The denominator is (1 − α − β)·c + α·a + β·b + h, so fact 2 needs α + β ≥ 1.

    Large weights multiply the error of a − c and b − c, which float32 rounds past 2²⁴.
    """
    weights = scorer.alpha + scorer.beta
    largest_denominator = (1 + weights) * scorer.users + scorer.shrink
    order: Literal["tie", "smaller wins", "either"] = "either"
    if (scorer.beta or scorer.alpha) > _SAFE_GAP * largest_denominator:
        order = "smaller wins" if scorer.beta else "tie"
    return Pruning(order, bands=weights >= 1, float32=weights <= 2)


def _overlap(scorer: Scorer, c: Array, a: Array, b: Array) -> Array:
    import numpy as np

    scores: Array = c / (np.minimum(a, b) + scorer.shrink)
    return scores


def _llr(scorer: Scorer, c: Array, a: Array, b: Array) -> Array:
    """Dunning (1993): G² = 2 Σ observed · ln(observed / expected) over the 2×2 table.

    Every cell is off its expectation by the same amount. `log1p` of that keeps the digits that
    the usual sum of x·ln(x) terms loses among 150 million users.
    """
    import numpy as np

    users = float(scorer.users)
    b = np.maximum(b, c)  # The kernel's bounds pair a count with another item's size.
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


MEASURES: dict[str, Measure] = {
    "common": Measure("c", (), lambda s, c, a, b: c, _size_is_ignored),
    "confidence": Measure(
        "c / (a + h)",
        ("shrink",),
        lambda s, c, a, b: c / (a + s.shrink),
        _size_is_ignored,
        at_most_one=True,
    ),
    "jaccard": Measure(
        "c / (a + b − c + h)",
        ("shrink",),
        lambda s, c, a, b: c / (a + b - c + s.shrink),
        _smaller_wins,
        at_most_one=True,
    ),
    "dice": Measure(
        "2·c / (a + b + h)",
        ("shrink",),
        lambda s, c, a, b: 2 * c / (a + b + s.shrink),
        _smaller_wins,
        at_most_one=True,
    ),
    "cosine": Measure(
        "c / (√(a·b) + h)",
        ("shrink", "weight_column"),
        _cosine,
        _smaller_wins,
        weighted_formula="P / (√(A·B) + h)",
        at_most_one=True,
    ),
    "overlap": Measure(
        "c / (min(a, b) + h)",
        ("shrink",),
        _overlap,
        lambda s: Pruning("either", bands=True, float32=True),  # All sizes from a up tie.
        at_most_one=True,
    ),
    "lift": Measure(
        "U·c / (a·b + h)",
        ("shrink",),
        lambda s, c, a, b: s.users * c / (a * b + s.shrink),
        _smaller_wins,
    ),
    "llr": Measure(
        "G²(c, a − c, b − c, U − a − b + c)",
        (),
        _llr,
        lambda s: Pruning("smaller wins", bands=True),  # Its terms cancel, so not in float32.
    ),
    "rp3beta": Measure("S / (a^α · b^β)", ("alpha", "beta"), kernel="sum"),
    "asymmetric-cosine": Measure(
        "c / (a^α · b^(1 − α) + h)",
        ("shrink", "alpha"),
        _asymmetric_cosine,
        _asymmetric_cosine_pruning,
    ),
    "tversky": Measure(
        "c / (c + α·(a − c) + β·(b − c) + h)",
        ("shrink", "alpha", "beta"),
        _tversky,
        _tversky_pruning,
        at_most_one=True,
    ),
    "learned": Measure("w · λ / R · (a / b)^β", ("beta", "ridge"), kernel="learned"),
    "after": Measure("S / b^β", ("beta", "window"), kernel="steps", defaults={"beta": 0.2}),
    "before": Measure("S / b^β", ("beta", "window"), kernel="steps", defaults={"beta": 0.2}),
    "content": Measure(
        "P / (√(A·B) + h)",
        ("shrink", "features"),
        kernel="words",
        defaults={"max_memberships": 10_000},
    ),
}


def measures_taking(parameter: str) -> list[str]:
    return [name for name, measure in MEASURES.items() if parameter in measure.parameters]
