"""From each test user's accuracy, which waits in the shards' files, to the figures of them all."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from reco.evaluation.metrics import STANDARD_ERRORS, Accuracy
from reco.evaluation.stages import Measured
from reco.storage.array_files import ArrayFile
from reco.types import Array, Mask

Figures = dict[str, Any]
"""As `reco evaluate --json` prints them."""

_COUNTS = ("test_users", "test_users_with_list", "test_rows")
_BASELINES = ("baseline", "recent_baseline")


@dataclass(frozen=True)
class TestedUsers:
    """The test users of some `groups`, as `stages.measure` wrote them. Memory: one shard's."""

    measured: Sequence[Measured]
    groups: Sequence[str]
    items: int
    """The length of the catalogue."""

    def count(self, name: str = "test_users") -> int:
        return sum(each.counts[group][name] for each in self.measured for group in self.groups)

    def figures(self, baselines: Iterable[str], listable: int) -> Figures | None:
        """None if there are no such users. Coverage is a share of `listable` items."""
        if not self.count():
            return None
        means = {name: self._means(name, listable) for name in baselines}
        stronger = max(means, key=lambda name: means[name]["recall"], default=None)
        return {
            **{name: self.count(name) for name in _COUNTS},
            **self._means("result", listable),
            **{name: means.get(name) for name in _BASELINES},
            "gain": stronger and self._gain(stronger),
        }

    def holds(self, method: str) -> Mask:
        """For each item, whether the method's lists have it for any of these users."""
        found = np.zeros(self.items, bool)
        for offered in self._arrays(method, "offered"):
            found[offered] = True
        return found

    def _means(self, method: str, listable: int) -> dict[str, float]:
        means = {name: self._mean(self._arrays(method, name)) for name in Accuracy._fields}
        coverage = int(np.count_nonzero(self.holds(method))) / max(listable, 1)
        return means | {"coverage": min(coverage, 1.0)}

    def _gain(self, baseline: str) -> Figures:
        """The mean over the users of their recall less the baseline's, with its 95% interval."""

        def gaps() -> Iterator[Array]:
            return map(
                np.subtract, *(self._arrays(name, "recall") for name in ("result", baseline))
            )

        mean, users = self._mean(gaps()), self.count()
        variance = self._mean((each - mean) ** 2 for each in gaps())
        margin = STANDARD_ERRORS * math.sqrt(variance / (users - 1)) if users > 1 else 2.0
        low, high = max(mean - margin, -1.0), min(mean + margin, 1.0)
        return {"over": baseline, "recall": mean, "low": low, "high": high}

    def _arrays(self, method: str, figure: str) -> Iterator[Array]:
        for file in (ArrayFile(each.file.uri) for each in self.measured):
            yield from (file.read(f"{group} {method} {figure}") for group in self.groups)

    def _mean(self, arrays: Iterable[Array]) -> float:
        """An exact sum does not depend on where the shards were cut."""
        return math.fsum(chain.from_iterable(map(np.ndarray.tolist, arrays))) / self.count()
