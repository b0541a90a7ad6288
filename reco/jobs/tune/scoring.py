"""Recommending to the sample from stored lists, and measuring that against the validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reco.engine.stages import Run
from reco.evaluation.baselines import WEEK
from reco.evaluation.metrics import STANDARD_ERRORS, try_model
from reco.evaluation.sample import Sample
from reco.evaluation.validation import Validation
from reco.kernels.matrices import CELL
from reco.kernels.ragged import slices_within, sorted_distinct, sum_by_row
from reco.matrix.shard_totals import add_up_shards
from reco.matrix.shuffle import Shard, Shuffle, read_shard
from reco.models.lists import ItemLists
from reco.models.popular import Popular
from reco.models.protocol import Histories, Model
from reco.storage import files
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

_BYTES_PER_ENTRY = 128
"""For each membership of a task's users, and each of their recommendations."""
_LEAST_TERMS_PER_TASK = 5_000_000
_SECONDS_PER_TERM = 2e-8
_FIGURES = ("recall", "ndcg", "offered")


@dataclass(frozen=True)
class Scores:
    """How one setting did. The arrays have a value for each user of the sample."""

    recalls: Array
    ndcgs: Array
    coverage: float

    @property
    def recall(self) -> float:
        return _mean(self.recalls)

    @property
    def ndcg(self) -> float:
        return _mean(self.ndcgs)

    def figures(self, best: "Scores") -> dict[str, object]:
        """Both scored the same users, so their gap is known far better than either recall."""
        margin, gaps = _margin(self.recalls), best.recalls - self.recalls
        return {
            "recall": self.recall,
            "interval": [max(self.recall - margin, 0.0), min(self.recall + margin, 1.0)],
            "ndcg": self.ndcg,
            "coverage": self.coverage,
            "behind_best": _mean(gaps) > _margin(gaps),
        }


def _mean(values: Array) -> float:
    return math.fsum(values.tolist()) / len(values)


def _margin(values: Array) -> float:
    """Half the width of the 95% confidence interval of the mean."""
    variance = _mean((values - _mean(values)) ** 2)
    return STANDARD_ERRORS * math.sqrt(variance / max(len(values) - 1, 1))


def stronger_baseline(
    shuffle: Shuffle, validation: Validation, sample: Sample, at: int
) -> tuple[str, Scores]:
    """Of the two that `reco evaluate` has, with its name. The last week's needs times."""
    counts, everyone = {"most popular": sample.sizes}, slice(0, len(sample.train))
    if validation.since is not None:
        shards = shuffle.map("recent", partial(_count_users, sample.newest - WEEK, sample.newest))
        added = add_up_shards(shuffle.run, "recent-of-all", shards, ["users"], len(sample.sizes))
        counts["last 7 days"] = added["users"]
    tried = {
        name: _scores(sample, [_try(sample, at, Popular(users), None, everyone)])
        for name, users in counts.items()
    }
    return max(tried.items(), key=lambda each: each[1].recall)


def _count_users(after: int, last: int, shard: Shard, uri: str) -> files.Stored:
    rows = read_shard(shard)
    pairs = sorted_distinct(
        rows.pairs[(rows.values["time"] > after) & (rows.values["time"] <= last)]
    )
    users = np.bincount(rows.packing.items(pairs), minlength=shard.items)
    return write_arrays(uri, {"users": narrowed(users)})


def score(
    run: Run, sample: Sample, at: int, trials: Sequence[tuple[ItemLists, str | None]]
) -> list[Scores]:
    """Each trial is a model and a half-life. A task takes one trial and one range of users."""
    train = sample.train
    counts = (model.lists.pointers.cell_count.take(train.columns) for model, _ in trials)
    cells = [sum_by_row(each, train.offsets) for each in counts]
    terms = int(sum(each.sum() for each in cells)) * CELL
    worthwhile = min(4 * run.plan.workers, terms // _LEAST_TERMS_PER_TASK)
    sizes = (train.lengths + at) * _BYTES_PER_ENTRY
    even = 1.01 * sizes.sum() / max(math.ceil(worthwhile / len(trials)), 1)
    ranges = list(slices_within(sizes, min(even, run.plan.range_memory // 2)))
    shares = [(trial, users) for trial in range(len(trials)) for users in ranges]
    written = run.map(
        "score",
        partial(_score_users, sample, at, trials),
        shares,
        costs=[int(cells[trial][users].sum()) for trial, users in shares],
        seconds=terms * _SECONDS_PER_TERM,
    )
    parts = [{name: ArrayFile(file.uri).read(name) for name in _FIGURES} for file in written]
    return [_scores(sample, parts[n : n + len(ranges)]) for n in range(0, len(parts), len(ranges))]


def _score_users(
    sample: Sample,
    at: int,
    trials: Sequence[tuple[Model, str | None]],
    share: tuple[int, slice],
    uri: str,
) -> files.Stored:
    return write_arrays(uri, _try(sample, at, *trials[share[0]], share[1]))


def _try(
    sample: Sample, at: int, model: Model, half_life: str | None, users: slice
) -> dict[str, Array]:
    items = replace(sample.train, values=sample.weights.get(half_life)).rows(users)
    histories, top = Histories(items, sample.train.rows(users)), min(at, len(sample.sizes))
    found, offered = try_model(model, histories, sample.test.rows(users), top, at)
    return dict(zip(_FIGURES, (found.recall, found.ndcg, offered), strict=True))


def _scores(sample: Sample, parts: Sequence[dict[str, Array]]) -> Scores:
    recalls, ndcgs, offered = (np.concatenate([part[name] for part in parts]) for name in _FIGURES)
    return Scores(
        recalls, ndcgs, len(sorted_distinct(offered)) / int(np.count_nonzero(sample.sizes))
    )
