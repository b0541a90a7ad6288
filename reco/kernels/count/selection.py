"""From candidates and their counts to ranked lists."""

from dataclasses import dataclass

import numpy as np

from reco.kernels.count.neighbours import Neighbours
from reco.kernels.matrices import TopN
from reco.kernels.measures import Pruning, Scorer
from reco.kernels.rank import contenders, ranked
from reco.types import Array


@dataclass(frozen=True)
class Selection:
    """Which pairs are listed, and in what order."""

    scorer: Scorer
    pruning: Pruning
    top: int
    min_common: int
    floor: float
    """The lowest score to list: 0 or more."""
    row_sizes: Array
    """(causes,) int64: `a` in the formulas."""
    neighbours: Neighbours

    def rank(self, causes: Array, offsets: Array, numbers: Array, common: Array) -> TopN:
        """The lists of `causes`, from candidate `numbers` and their `common`, ragged by `offsets`.

        Every candidate has `min_common` or more and meets the group rules. None is a blank, but a
        cause may be among its own, so the rough pass keeps one more than `top`.
        """
        rough, sizes = np.float32 if self.pruning.float32 else np.float64, self.row_sizes[causes]
        found = self.neighbours.size_and_index.take(numbers, axis=0, mode="wrap")
        rough_scores = self.scorer.score(
            common.astype(rough),
            np.repeat(sizes.astype(rough), np.diff(offsets)),
            found[:, 0].astype(rough),
        )
        kept = contenders(offsets, rough_scores, self.top + 1, self.floor)

        offsets = kept.searchsorted(offsets)
        lengths = np.diff(offsets)
        (neighbour_sizes, neighbours), common = found.take(kept, axis=0).T, common.take(kept)
        scores = self.scorer.score(
            common.astype(np.float64),
            np.repeat(sizes.astype(np.float64), lengths),
            neighbour_sizes.astype(np.float64),
        )
        listable = (neighbours != np.repeat(causes, lengths)) & (scores >= self.floor)
        # Nearly all are listable, and then a mask is faster than `take`.
        scores, neighbours, common = scores[listable], neighbours[listable], common[listable]
        offsets -= np.flatnonzero(~listable).searchsorted(offsets)
        chosen, lengths = ranked(offsets, scores, neighbours, self.top)
        common = common.take(chosen).astype(np.int64, copy=False)
        return TopN(lengths, neighbours.take(chosen), scores.take(chosen), common)
