"""Scoring every cause by the dot product of its vector with the user's."""

import numpy as np

from reco.kernels.index import Memberships
from reco.kernels.lacking import among_first
from reco.kernels.weighted_lists import Ranked
from reco.types import Array

_SCORES_AT_ONCE = 1 << 20
_LEAST_ROWS = 16
"""With fewer users to a product, reading the causes' vectors takes longer than multiplying."""


def best_products(users: Array, causes: Array, has: Memberships, top: int, memory: int) -> Ranked:
    """Each user's `top` causes but those in `has`. The vectors are rows of float64.

    A matrix product's last bits depend on its shape, so it only finds the candidates: whatever
    is within its rounding error of the cut. Those are then multiplied out in one fixed order.
    """
    top = min(top, len(causes))
    longest = np.sqrt(np.einsum("ij,ij->i", causes, causes).max())
    errors = np.linalg.norm(users, axis=1) * (longest * 4 * users.shape[1] * np.finfo(float).eps)
    # At worst all scores tie, and each then costs about 100 bytes.
    at_once = min(max(_SCORES_AT_ONCE // len(causes), _LEAST_ROWS), memory // (100 * len(causes)))
    blocks = []
    for begin in range(0, len(users), max(at_once, 1)):
        end = min(begin + max(at_once, 1), len(users))
        offsets = has.offsets[begin : end + 1]
        scores = users[begin:end] @ causes.T
        holders = np.repeat(np.arange(end - begin), np.diff(offsets))
        scores[holders, has.causes[offsets[0] : offsets[-1]]] = -np.inf
        cuts = np.partition(scores, -top, axis=1)[:, -top] - errors[begin:end]
        candidates = np.flatnonzero(scores >= np.maximum(cuts, np.finfo(float).min)[:, None])
        blocks.append(_ranked(users[begin:end], causes, *np.divmod(candidates, len(causes)), top))
    return Ranked.joined(blocks)


def _ranked(users: Array, causes: Array, rows: Array, targets: Array, top: int) -> Ranked:
    scores = np.zeros(len(rows))
    for factor in range(users.shape[1]):
        scores += users[rows, factor] * causes[targets, factor]
    lengths = np.bincount(rows, minlength=len(users))
    limits = np.minimum(lengths, top)
    order = np.lexsort((targets, -scores, rows))
    order = order[among_first(np.ones(len(order), bool), lengths, limits)]
    return Ranked(limits, targets.take(order), scores.take(order), np.full(len(order), -1))
