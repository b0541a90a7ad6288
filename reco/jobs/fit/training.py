"""Training the ranker on held-out users, and judging it on users that its trees never saw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from reco.engine.stages import Run
from reco.evaluation.metrics import try_model
from reco.kernels.by_row import is_in
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, sum_by_row
from reco.matrix.user_matrix import UserMatrix
from reco.models.blend import blocks_of
from reco.models.popular import Popular
from reco.models.protocol import Histories
from reco.models.ranker import Ranker, learn
from reco.models.signals import HISTORY, MERGED, POPULAR, WEIGHINGS, Signals
from reco.storage import files
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import Array, Mask

AT = 10
"""The length of list that is judged."""
BLEND, BEST_SELLERS, SELLING_NOW = "blend", "best sellers", "what sells now"

_ROUNDS = (0, 10, 20, 40, 70, 100)
_FOLDS = 5
_JUDGES = 2_000
"""Folds are trained until this many users have been judged, or all have."""
_USERS_PER_TASK = 1_000
_SECONDS_PER_USER = 1e-3


@dataclass(frozen=True)
class Verdict:
    ranker: Ranker
    chosen: str
    recalls: dict[str, float]
    """Of the blend, each single signal and the baselines, all on the same `users`."""
    users: int


@dataclass(frozen=True)
class _Examples:
    """The candidates of those users for whom one is right. The others can teach nothing."""

    features: Array
    is_right: Mask
    lengths: Array
    """Each user's number of rows in `features` and `is_right`, which is 0 for the others."""
    test_sizes: Array
    baselines: Array
    """The recalls of `BEST_SELLERS` and `SELLING_NOW`."""

    @classmethod
    def read(cls, written: Sequence[files.Stored], folds: Sequence[int]) -> "_Examples":
        """Of the users in these folds. Each user's fold follows from their place in the sample."""
        shards = [ArrayFile(file.uri) for file in written]
        lengths = [shard.read("lengths") for shard in shards]
        is_wanted = np.isin(np.arange(sum(map(len, lengths))) % _FOLDS, folds)
        users = np.split(is_wanted, np.cumsum(list(map(len, lengths)))[:-1])
        entries = list(map(np.repeat, users, lengths))

        def joined(name: str, kept: list[Mask]) -> Array:
            return np.concatenate([s.read(name)[own] for s, own in zip(shards, kept, strict=True)])

        by_user = (joined(name, users) for name in ("lengths", "test_sizes", "baselines"))
        return cls(joined("features", entries), joined("is_right", entries), *by_user)

    def judged(self, scores: Array) -> tuple[float, float]:
        """The sums over the users of recall, and of a smoother figure to stop early by."""
        users = np.repeat(np.arange(len(self.lengths)), self.lengths)
        order = np.lexsort((-scores, users))
        ranks = np.arange(len(users)) - offsets_of(self.lengths).take(users)
        gains = (self.is_right & (scores > 0)).take(order) / self.test_sizes.take(users)
        return math.fsum(gains[ranks < AT]), math.fsum(gains / np.log2(ranks + 2))


@dataclass(frozen=True)
class _Trained:
    linear: list[list[float]]
    trees: files.Stored | None
    """With `linear`, the ranker. Only the task that learns from every user sets them."""
    figures: list[list[float]]
    """Set by each fold's task: `judged` on that fold, after each of `_ROUNDS`."""


def plain(features: list[tuple[str, str]]) -> Verdict:
    """For a log that is too small to judge by: the merged list over the whole history."""
    return Verdict(Ranker(feature=features.index((MERGED, WEIGHINGS[0]))), MERGED, {}, 0)


def train(
    run: Run, signals: Signals, sample: Sequence[files.Stored], excludes_seen: bool, repeats: bool
) -> Verdict:
    counts = [len(ArrayFile(shard.uri).read("lengths")) for shard in sample]
    shares = [
        (shard, begin, min(begin + _USERS_PER_TASK, count))
        for shard, count in zip(sample, counts, strict=True)
        for begin in range(0, count, _USERS_PER_TASK)
    ]
    describe, seconds = (
        partial(_describe, signals, excludes_seen, repeats),
        sum(counts) * _SECONDS_PER_USER,
    )
    written = run.map("features", describe, shares, seconds=seconds)

    folds = min(math.ceil(_JUDGES * _FOLDS / sum(counts)), _FOLDS)
    trained = run.map("train", partial(_train, written), [None, *range(folds)], seconds=3 * seconds)
    judges = _Examples.read(written, range(folds))
    users = len(judges.lengths)
    figures = np.sum([each.figures for each in trained[1:]], axis=0)
    stop = int(figures[:, 1].argmax())

    sums: dict[str, float] = {}
    rankers = {}
    for number, (name, way) in enumerate(signals.feature_names):
        if (
            name not in (POPULAR, HISTORY)
            and way != "peak"
            and (feature := judges.features[:, number]).any()
        ):
            recall = judges.judged(feature)[0]
            if recall > sums.get(name, -1):
                sums[name], rankers[name] = recall, Ranker(feature=number)
    baselines = (BEST_SELLERS, SELLING_NOW)[: len(signals.popularity)]
    sums |= zip(baselines, map(math.fsum, judges.baselines.T), strict=False)
    rankers[baselines[-1]] = Ranker()
    if trained[0].trees:
        scales, weights = map(tuple, trained[0].linear)
        blend = Ranker(None, scales, weights, files.read(trained[0].trees.uri).to_pybytes())
        sums[BLEND], rankers[BLEND] = figures[stop, 0], blend.first_trees(_ROUNDS[stop])
    chosen = max(rankers, key=sums.__getitem__)  # On a tie the plainer, which comes first.
    return Verdict(rankers[chosen], chosen, {n: float(s) / users for n, s in sums.items()}, users)


def _describe(
    signals: Signals,
    excludes_seen: bool,
    repeats: bool,
    share: tuple[files.Stored, int, int],
    uri: str,
) -> files.Stored:
    """Write the `_Examples` of some users of the sample, and their recalls for the baselines."""
    shard, begin, end = share
    everyone = Histories.of(UserMatrix.read(shard.uri, begin, end), excludes_seen)
    file = ArrayFile(shard.uri)
    test = Csr(offsets_of(file.read("test lengths")), file.read("test causes")).rows(
        slice(begin, end)
    )
    blocks = []
    for users in blocks_of(signals, everyone):
        histories = everyone.take(users)
        weighed = signals.weigh(histories)
        found = signals.candidates(weighed, repeats)
        found = found.where(~is_in(found, histories.seen))
        is_right = is_in(found, test.take(users))
        teaches = (sum_by_row(is_right, found.offsets) > 0).repeat(found.lengths)
        found = found.where(teaches)
        features = signals.features(weighed, found, signals.terms(weighed, found))
        blocks.append((features, is_right[teaches], found.lengths))
    features, is_right, lengths = map(np.concatenate, zip(*blocks, strict=True))
    baselines = [
        try_model(Popular(scores), everyone, test, AT, AT)[0].recall
        for scores in (signals.popularity["ever"], signals.sells_now)
    ]
    arrays = {"features": features, "is_right": is_right, "lengths": lengths}
    return write_arrays(
        uri, arrays | {"test_sizes": test.lengths, "baselines": np.column_stack(baselines)}
    )


def _train(written: Sequence[files.Stored], fold: int | None, uri: str) -> _Trained:
    """Learn from the users outside `fold`."""
    pupils = _Examples.read(written, [other for other in range(_FOLDS) if other != fold])
    if not len(pupils.features):
        return _Trained([], None, [[0, 0]] * len(_ROUNDS))
    # A user with many rows to foresee counts more, but not in proportion.
    gains = pupils.is_right / np.sqrt(pupils.test_sizes, dtype=np.float32).repeat(pupils.lengths)
    ranker = learn(pupils.features, gains, pupils.lengths[pupils.lengths > 0], _ROUNDS[-1])
    if fold is None:
        assert ranker.trees
        linear = [list(ranker.scales), list(ranker.weights)]
        return _Trained(linear, files.write(uri, [ranker.trees]), [])
    judges = _Examples.read(written, [fold])
    scores = (ranker.first_trees(count).scores(judges.features) for count in _ROUNDS)
    return _Trained([], None, [list(judges.judged(each)) for each in scores])
