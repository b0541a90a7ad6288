"""Small rows: sort each row's terms by column, and each run of one column is one sum."""

from typing import NamedTuple, Self

import numpy as np

from reco.kernels.matrices import CELL
from reco.types import Array, Mask

_SPARSE = 16
"""A step that changes under one term in this many is faster by index."""


class KeyLayout(NamedTuple):
    """A sort key is a column above a *tag*, which says where in its row the term came from.

    Columns [7, 3, 7] sort to (3, tag 1), (7, tag 0), (7, tag 2), so a run keeps its terms in the
    order of adding. A whole-number term needs no order, and is its own tag. Keys take 32 bits where
    they fit, and then sort twice as fast.
    """

    tag_bits: int
    dtype: type[np.uint32] | type[np.uint64]

    @classmethod
    def of(cls, column_count: int, tag_count: int) -> Self:
        bits = (tag_count - 1).bit_length()
        return cls(bits, np.uint32 if (column_count + CELL) << bits <= 1 << 32 else np.uint64)

    def sort_into(self, keys: Array, columns: Array, tags: Array) -> None:
        """Fill the 2-D `keys` from flat `columns`, and sort each row. `tags` must broadcast."""
        np.left_shift(columns.reshape(keys.shape), self.tag_bits, out=keys, dtype=self.dtype)
        keys |= tags
        keys.sort(axis=1)

    def columns(self, keys: Array) -> Array:
        return keys >> self.tag_bits

    def tags(self, keys: Array) -> Array:
        return keys & ((1 << self.tag_bits) - 1)

    def origins(self, keys: Array, row_starts: Array) -> Array:
        """For each of the 2-D `keys`, its tag plus the start of its row: flat, as intp."""
        tags = self.tags(keys)
        tags += row_starts.astype(self.dtype, copy=False)[:, None]
        return tags.reshape(-1).astype(np.intp)


def run_edges(columns: Array) -> Mask:
    """Of sorted 2-D `columns`. Position i starts a run if [i] is set, and ends one if [i + 1]."""
    flat, edges = columns.reshape(-1), np.empty(columns.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=edges[1:-1])
    edges[:: columns.shape[1]] = True
    return edges


def exact_sums(terms: Array, edges: Mask) -> Array:
    """Each run's float64 `terms`, added one after another. `add.reduceat` would add in pairs."""
    runs = edges[:-1].astype(np.intp)
    runs[0] = 0
    sums = np.zeros(runs.cumsum(out=runs)[-1] + 1)
    np.add.at(sums, runs, terms)  # Faster than `bincount`.
    return sums


def rough_sums(terms: Array, joined: Mask) -> list[Mask]:
    """Add up float32 `terms` in place, so that each run's last holds its sum.

    `joined[i]` says that terms i and i + 1 are in one run. Each step adds what lies twice as far
    back, so runs of up to 8 take three steps, all of vector instructions. Returns the `joined` of
    each step: for distances 1, 2, 4 and so on.
    """
    steps, distance = [], 1
    while count := np.count_nonzero(joined):
        if count * _SPARSE < len(terms):
            places = np.flatnonzero(joined)
            terms[distance:][places] += terms.take(places)
        else:
            terms[distance:] += terms[:-distance] * joined
        steps.append(joined)
        joined = joined[distance:] & joined[:-distance]
        distance *= 2
    return steps


def run_lengths(lasts: Array, steps: list[Mask]) -> Array:
    """Of the runs that end at positions `lasts`, by walking back through `rough_sums`' steps."""
    firsts = lasts.copy()
    for step, joined in reversed(list(enumerate(steps))):
        before = firsts - (1 << step)
        firsts -= (joined.take(before, mode="clip") & (before >= 0)) * (1 << step)
    lengths: Array = lasts + 1 - firsts
    return lengths
