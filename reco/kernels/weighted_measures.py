"""The measures that need a sum over the members in common, not just their count."""

from dataclasses import dataclass

import numpy as np

from reco.types import Array


@dataclass(frozen=True)
class SummedMeasure:
    """A sum divided by what its two causes give. `own` and `theirs` have one value per cause.

    rp3beta (Paudel et al., 2016) is S / (a^α · b^β), where S sums 1 / d^α: `own` is a^α, and
    `theirs` b^β. Cosine is P / (√(A·B) + h), where P sums the products of the weights, and `own`
    and `theirs` are the sums of their squares.
    """

    is_cosine: bool
    own: Array
    theirs: Array
    """0 for a cause that may not be listed."""
    shrink: float = 0.0
    min_common: int = 1

    def score(self, rows: Array, targets: Array, sums: Array, terms: Array) -> Array:
        divisor = self.theirs.take(targets, mode="clip") * self.own.take(rows)
        listed = (sums > 0) & (divisor > 0) & (terms >= self.min_common)
        with np.errstate(divide="ignore", invalid="ignore"):
            if not self.is_cosine:
                scores = sums / divisor
            elif self.shrink:
                scores = sums / (np.sqrt(divisor) + self.shrink)
            else:  # In the form that lets equal scores tie, as in `measures`.
                scores = np.sqrt(sums * sums / divisor)
        return np.where(listed, scores, 0.0)
