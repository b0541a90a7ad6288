"""Rules around a model. Each is a model itself, so it works with any other, batch or live."""

from dataclasses import dataclass

from reco.kernels.matrices import TopN
from reco.models.protocol import Histories, Model, Reasons
from reco.types import Array


@dataclass(frozen=True)
class Boosted:
    """Multiplies each item's score by its factor before the cut. A factor of 0 rules it out."""

    model: Model
    factors: Array

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        factors = self.factors if boosts is None else self.factors * boosts
        return self.model.best(histories, top, factors)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return self.model.reasons(histories, lists)
