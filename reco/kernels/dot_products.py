"""`recommend --factors`: scoring every item by the dot product of its vector with the user's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from reco.kernels.by_row import best_of, joined
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import places_in
from reco.types import Array

_SCORES_AT_ONCE = 1 << 20
_LEAST_ROWS = 16
"""With fewer users to a product, reading the items' vectors takes longer than multiplying."""
_BYTES_PER_SCORE = 100
"""At worst, when all scores tie."""


def best_products(
    users: Array, blocks: Iterable[tuple[Array, Array]], seen: Csr, top: int, memory: int
) -> TopN:
    """Each user's `top` items that are not `seen`. Vectors are the rows of float64 matrices.

    Each of the `blocks` is some items' indexes, ascending, and their vectors. Only one is held at
    a time, beside scores that take at most about `memory`.
    """
    best = TopN.empty(len(users))
    for indexes, vectors in blocks:
        places = places_in(indexes, seen.columns)
        seen_here = Csr(seen.offsets, places).where(places >= 0)
        found = TopN.concatenate(list(_best_in_block(users, vectors, seen_here, top, memory)))
        best = best_of(joined(best, replace(found, columns=indexes.take(found.columns))), top)
    return best


def _best_in_block(users: Array, items: Array, seen: Csr, top: int, memory: int) -> Iterator[TopN]:
    """A matrix product's last bits depend on its shape, so it only finds the candidates: whatever
    is within its rounding error of the cut. Those are then multiplied out in one fixed order.
    """
    top = min(top, len(items))
    longest = np.sqrt(np.einsum("ij,ij->i", items, items).max())
    errors = np.linalg.norm(users, axis=1) * (longest * 4 * users.shape[1] * np.finfo(float).eps)
    at_once = max(_SCORES_AT_ONCE // len(items), _LEAST_ROWS)
    at_once = max(min(at_once, memory // (_BYTES_PER_SCORE * len(items))), 1)
    for begin in range(0, len(users), at_once):
        some = slice(begin, min(begin + at_once, len(users)))
        scores, own = users[some] @ items.T, seen.rows(some)
        scores[own.row_of_each(), own.columns] = -np.inf
        cuts = np.partition(scores, -top, axis=1)[:, -top] - errors[some]
        candidates = np.flatnonzero(scores >= np.maximum(cuts, np.finfo(float).min)[:, None])
        rows, columns = np.divmod(candidates, len(items))
        exact = np.zeros(len(rows))
        for factor in range(users.shape[1]):
            exact += users[some][rows, factor] * items[columns, factor]
        lengths = np.bincount(rows, minlength=len(own))
        yield best_of(TopN(lengths, columns, exact, np.full(len(rows), -1)), top)
