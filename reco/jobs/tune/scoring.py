"""Recommending to the sample from stored lists, and measuring that against the validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reco.engine.broadcast import Broadcast
from reco.engine.checkpoints import Checkpoint
from reco.engine.stages import Run
from reco.evaluation.baseline import Popularity
from reco.evaluation.metrics import accuracy
from reco.jobs.recommend.scorers import summing_kernel
from reco.jobs.tune.sample import Sample
from reco.kernels.matrices import CELL, Csr
from reco.kernels.ragged import offsets_of, slices_within, sorted_distinct, sum_by_row
from reco.matrix.gather import Gather
from reco.matrix.queries import QueriesInMemory, RowPointers
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array

_STANDARD_ERRORS = 1.96
_BYTES_PER_ENTRY = 128
"""For each membership of a task's users, and each of their recommendations."""
_LEAST_TERMS_PER_TASK = 5_000_000
_SECONDS_PER_TERM = 2e-8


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
    return _STANDARD_ERRORS * math.sqrt(variance / max(len(values) - 1, 1))


def most_popular(sample: Sample, at: int) -> Scores:
    popularity = Popularity.of(sample.sizes)
    found = popularity.accuracy(sample.train, sample.test, at)
    return Scores(found.recall, found.ndcg, _coverage(popularity.offered(sample.train, at), sample))


def _coverage(offered: Array, sample: Sample) -> float:
    return len(offered) / int(np.count_nonzero(sample.sizes))


@dataclass(frozen=True)
class Adding:
    """One trial, as `recommend` would run it."""

    gather: Gather
    pointers: RowPointers
    """For the sample's distinct causes."""
    half_life: str | None


@dataclass(frozen=True)
class ScoreTask:
    label: str
    users: slice
    at: int
    sample: Broadcast[tuple[Sample, Array]]
    trial: int
    trials: Broadcast[Sequence[Adding]]
    uri: str


class Scoring:
    def __init__(self, run: Run, sample: Sample, at: int) -> None:
        self._sample, self._at = sample, at
        self.causes, self._places = np.unique(sample.train.columns, return_inverse=True)
        self._broadcast = Broadcast.write(run.uri("scored-users"), (sample, self._places))

    def scores(self, run: Run, trials: Sequence[Adding]) -> list[Scores]:
        """One stage, with a task for each trial and each range of the sample's users."""
        train, shared = self._sample.train, Broadcast.write(run.uri("score", "trials"), trials)
        cell_counts = (trial.pointers.cell_count.take(self._places) for trial in trials)
        cells = [sum_by_row(counts, train.offsets) for counts in cell_counts]
        terms = int(sum(each.sum() for each in cells)) * CELL
        worthwhile = min(4 * run.plan.workers, terms // _LEAST_TERMS_PER_TASK)
        sizes = (train.lengths + self._at) * _BYTES_PER_ENTRY
        even = 1.01 * sizes.sum() / max(math.ceil(worthwhile / len(trials)), 1)
        ranges = list(slices_within(sizes, min(even, run.plan.range_memory // 2)))
        tasks = [
            ScoreTask(
                f"sampled users {users.start + 1} to {users.stop}",
                users,
                self._at,
                self._broadcast,
                trial,
                shared,
                run.uri("score", f"{trial}-{users.start}"),
            )
            for trial in range(len(trials))
            for users in ranges
        ]
        costs = [int(cells[task.trial][task.users].sum()) for task in tasks]
        seconds = terms * _SECONDS_PER_TERM
        done = run.stage("score", score_users, len(tasks), lambda: tasks, costs, seconds)
        return [self._joined(done[n : n + len(ranges)]) for n in range(0, len(done), len(ranges))]

    def _joined(self, checkpoints: Sequence[Checkpoint]) -> Scores:
        parts = [ArrayFile(checkpoint.written[0].uri) for checkpoint in checkpoints]
        recalls, ndcgs, offered = (
            np.concatenate([part.read(name) for part in parts])
            for name in ("recall", "ndcg", "offered")
        )
        return Scores(recalls, ndcgs, _coverage(sorted_distinct(offered), self._sample))


def score_users(task: ScoreTask) -> Checkpoint:
    (sample, places), trial = task.sample.load(), task.trials.load()[task.trial]
    scoring = Csr(sample.train.offsets, places, sample.weights.get(trial.half_life))
    queries = QueriesInMemory(trial.pointers.queries(scoring.rows(task.users)))
    top = min(task.at, len(sample.sizes))
    kernel = summing_kernel(trial.gather, top, sample.train.rows(task.users))
    picks = trial.gather.top_n(kernel, queries, slice(0, len(queries.whole)))
    lists = Csr(offsets_of(picks.lengths), picks.columns)
    found = accuracy(lists, sample.test.rows(task.users), task.at)
    offered = sorted_distinct(picks.columns.astype(np.int64))
    arrays = {"recall": found.recall, "ndcg": found.ndcg, "offered": offered}
    return Checkpoint([write_arrays(task.uri, arrays)], {})
