"""Walking down rankings until each list is full, passing over what a rule on the list rejects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from reco.kernels.by_row import first_of
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import offsets_of, run_starts, stable_order
from reco.types import Array, Mask

_GROWTH = 4


@dataclass(frozen=True)
class Cap:
    """A list holds each value at most `most` times. `values` has the codes of each item's."""

    values: Csr
    most: int

    def longest(self, listable: Mask) -> int:
        """No list of these items is longer."""
        values = self.values.take(np.flatnonzero(listable))
        return len(np.unique(values.columns)) * self.most + int((values.lengths == 0).sum())


def within_caps(lists: TopN, caps: Sequence[Cap], eligible: Mask) -> Mask:
    """Which `eligible` entries a walk down each list takes.

    An entry is taken if few enough of the taken ones before it share a value with it. Each round
    judges all entries by the round before. That settles at least one more entry of every list, and
    in practice all of them within a few rounds.
    """
    rows, groups = lists.row_of_each(), []
    for cap in caps:
        values = cap.values.take(lists.columns.astype(np.int64))
        entries = values.row_of_each()
        alike = values.columns.astype(np.int64) * len(lists.lengths) + rows.take(entries)
        order = stable_order(alike)
        is_first = run_starts(alike.take(order))
        groups.append((entries.take(order), np.flatnonzero(is_first).take(is_first.cumsum() - 1)))
    taken = eligible
    while True:
        again = eligible.copy()
        for cap, (entries, firsts) in zip(caps, groups, strict=True):
            before = offsets_of(taken.take(entries))
            again[entries[before[:-1] - before.take(firsts) >= cap.most]] = False
        if np.array_equal(again, taken):
            return taken
        taken = again


def first_asked(top: int) -> int:
    return 3 * top + 10


def walk(
    ranked: Callable[[Array, int], TopN],
    taken: Callable[[Array, TopN], Mask],
    rows: int,
    top: int,
    longest: int,
) -> TopN:
    """The first `top` entries that are `taken` of each row's ranking, which is `longest` at most.

    Both functions get some rows, ascending. `ranked` cuts their rankings at the given length, and
    rows that come out short are asked again for more: fewer at a time, so that memory stays level.
    """
    pending, asked = np.arange(rows), min(first_asked(top), longest)
    room, done, lists = rows * asked, [pending[:0]], [TopN.empty(0)]
    while len(pending):
        short = []
        for some in np.array_split(pending, min(-(-len(pending) * asked // room), len(pending))):
            found = ranked(some, asked)
            is_cut = (found.lengths >= asked) & (asked < longest)
            found = first_of(found.where(taken(some, found)), top)
            is_short = is_cut & (found.lengths < top)
            short.append(some[is_short])
            done.append(some[~is_short])
            lists.append(found.take(np.flatnonzero(~is_short)))
        pending, asked = np.concatenate(short), min(asked * _GROWTH, longest)
    return TopN.concatenate(lists).take(np.argsort(np.concatenate(done)))
