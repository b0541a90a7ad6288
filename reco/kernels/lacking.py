"""Taking the first few of what a user lacks: a neighbour's quota, and the popular causes."""

from dataclasses import replace

import numpy as np

from reco.kernels.index import CELL, Memberships
from reco.kernels.ragged import offsets_of, spans, stable_order
from reco.kernels.weighted_lists import Cells, Held, Ranked
from reco.types import Array


def pairs(lengths: Array, causes: Array) -> Array:
    """Each (row, cause) of ragged `causes` as one int64, which sorts as the pair does."""
    packed = np.repeat(np.arange(len(lengths)) << 32, lengths)
    packed |= causes.astype(np.int64, copy=False)
    return packed


def places_in(ascending: Array, values: Array) -> Array:
    """Where each value is in `ascending`, or −1."""
    if not len(ascending):
        return np.full(len(values), -1)
    places = ascending.searchsorted(values)
    return np.where(ascending.take(places, mode="clip") == values, places, -1)


def among_first(chosen: Array, lengths: Array, limits: Array) -> Array:
    """The ragged flags `chosen`, with only the first `limits` of each row left on."""
    counts = offsets_of(chosen)
    ends = counts.take(offsets_of(lengths)[:-1]) + limits
    kept: Array = chosen & (counts[1:] <= np.repeat(ends, lengths))
    return kept


def quotas(quota: int, similarities: Array) -> Array:
    # 100 × 0.07 is a little over 7 in floats, and must not give 8.
    limits: Array = np.ceil(quota * similarities * (1 - 1e-12))
    return limits.astype(np.int64)


def rationed(cells: Cells, held: Held, has: Memberships) -> Cells:
    """`cells` with all values 0 but each list's first `held.limits` that its row lacks.

    The lists of `held` lie end to end in `cells`, each its own copy. `has` ascends in each row.
    """
    if held.limits is None:
        return cells
    targets, lengths = cells.targets[:-1].ravel(), held.cell_count * np.int64(CELL)
    offered = pairs(held.cells_per_row() * CELL, targets)
    lacking = places_in(pairs(has.lengths, has.causes), offered) < 0
    passed = among_first(lacking & (targets < cells.targets[-1, 0]), lengths, held.limits)
    values = np.append(passed, np.zeros(CELL)).reshape(-1, CELL)
    return replace(cells, values=values if cells.values is None else values * cells.values)


def topped_up(ranked: Ranked, has: Memberships, spares: Array, scores: Array, top: int) -> Ranked:
    """Lists made up to `top` from the causes `spares`, whose `scores` they take, with note −1."""
    missing = top - ranked.lengths
    lengths = np.where(missing > 0, np.minimum(top + has.lengths, len(spares)), 0)
    places = spans(np.zeros_like(lengths), lengths)
    offered = pairs(lengths, spares.take(places))
    taken = np.concatenate([pairs(has.lengths, has.causes), pairs(ranked.lengths, ranked.targets)])
    taken.sort()
    added = np.flatnonzero(among_first(places_in(taken, offered) < 0, lengths, missing))
    rows, places = offered.take(added) >> 32, places.take(added)
    extra = Ranked(lengths, spares.take(places), scores.take(places), np.full(len(added), -1))
    order = stable_order(np.concatenate([ranked.row_of_each(), rows]))
    lengths = ranked.lengths + np.bincount(rows, minlength=len(lengths))
    return Ranked.joined([ranked, extra]).take(lengths, order)
