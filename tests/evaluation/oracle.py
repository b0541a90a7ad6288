"""The figures of `reco evaluate` by their definitions, one user at a time."""

from math import log2, sqrt
from statistics import mean, stdev

import pyarrow as pa

from reco.limits import Limits

SMALL_SHARDS = Limits(piece_rows=7, batch_rows=4, least_rows=10, workers=3)


def frame(rows, columns=("user_id", "cause_id")):
    return pa.table(list(map(list, zip(*rows, strict=True))), names=columns)


def _hits(lists, test, at):
    """For each test user: the ranks of their hits, and how many test rows they have."""
    wanted = {user: {item for each, item in test if each == user} for user, _ in test}
    return [
        ([r for r, item in enumerate(lists.get(user, [])[:at], 1) if item in own], len(own))
        for user, own in wanted.items()
    ]


def plain_figures(lists, test, at, items=4):
    def gain(ranks):
        return sum(1 / log2(rank + 1) for rank in ranks)

    hits = _hits(lists, test, at)
    return {
        "recall": mean(len(ranks) / size for ranks, size in hits),
        "ndcg": mean(gain(ranks) / gain(range(1, min(at, size) + 1)) for ranks, size in hits),
        "precision": mean(len(ranks) / at for ranks, _ in hits),
        "hit_rate": mean(bool(ranks) for ranks, _ in hits),
        "mrr": mean(1 / ranks[0] if ranks else 0 for ranks, _ in hits),
        "coverage": len({item for user, _ in test for item in lists.get(user, [])[:at]}) / items,
    }


def plain_gain(lists, baselines, test, at):
    def recalls(lists):
        return [len(ranks) / size for ranks, size in _hits(lists, test, at)]

    over = max(baselines, key=lambda name: round(mean(recalls(baselines[name])), 12))
    gaps = [a - b for a, b in zip(recalls(lists), recalls(baselines[over]), strict=True)]
    margin = 1.96 * stdev(gaps) / sqrt(len(gaps)) if len(gaps) > 1 else 2
    low, high = max(mean(gaps) - margin, -1), min(mean(gaps) + margin, 1)
    return {"over": over, "recall": mean(gaps), "low": low, "high": high}
