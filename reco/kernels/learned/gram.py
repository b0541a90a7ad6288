"""The Gram matrix G: what is kept of it, and how the rest is estimated.

G[i, j], the *overlap* of two items, is the sum of d^−0.5 over their common users, d being a
user's memberships. Each row keeps its strongest overlaps, and a pair's *strength* in row i is
G[i, j] / size[j]^0.375. The summing kernel finds those; this module starts from its lists.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from reco.kernels.matrices import CELL, Csr, TopN
from reco.kernels.ragged import offsets_of, spans
from reco.types import Array

USER_EXPONENT = 0.5
SIZE_EXPONENT = 0.375
LEAST_CANDIDATES = 100
_LEAST_KEPT = 128
_KEPT_IN_ALL = 1 << 20
"""Small catalogues keep more of each row, and up to 1,024 items keep the whole of G."""


def candidate_count(top: int) -> int:
    return max(top, LEAST_CANDIDATES)


def kept_per_row(items: int, top: int) -> int:
    """How many overlaps a row of G keeps. Without rules, the candidates are the first of them."""
    return max(_LEAST_KEPT, candidate_count(top), _KEPT_IN_ALL // max(items, 1))


def size_discounts(sizes: Array) -> Array:
    """What an overlap with each item is divided by, to give its strength."""
    discounts: Array = sizes.astype(np.float64) ** SIZE_EXPONENT
    return discounts


def first_overlaps(strongest: TopN, count: int, discounts: Array) -> TopN:
    """The first `count` of each list, scored by float32 overlaps in place of strengths."""
    lengths = np.minimum(strongest.lengths, count)
    first = strongest.with_entries(lengths, spans(offsets_of(strongest.lengths)[:-1], lengths))
    overlaps = (first.scores * discounts.take(first.columns)).astype(np.float32)
    return TopN(lengths, first.columns, overlaps, first.payload)


@dataclass(frozen=True)
class KeptRows:
    """Some rows of G, off the diagonal."""

    overlaps: Csr
    ceilings: Array
    """The strength of each row's first overlap that is not kept, or 0 if all are."""
    twins: Array
    """The lowest item in each row with exactly the row's users, or the row's own if lower."""

    @classmethod
    def cut(cls, strongest: TopN, items: Array, kept: int, sizes: Array, discounts: Array) -> Self:
        """From the `kept` + 1 strongest overlaps of each of `items`, with `common` as payload."""
        ceilings, is_cut = np.zeros(len(items)), strongest.lengths > kept
        ceilings[is_cut] = strongest.scores.take(offsets_of(strongest.lengths)[:-1][is_cut] + kept)
        first = first_overlaps(strongest, kept, discounts)
        rows, twins = first.row_of_each(), items.astype(np.int32)
        inside = np.flatnonzero(first.payload == sizes.take(first.columns))
        same = inside[first.payload.take(inside) == sizes.take(items.take(rows.take(inside)))]
        np.minimum.at(twins, rows.take(same), first.columns.take(same))
        return cls(Csr(offsets_of(first.lengths), first.columns, first.scores), ceilings, twins)


@dataclass(frozen=True)
class Margins:
    """What is known of G besides its kept overlaps. Each array has one value for each item."""

    sizes: Array
    diagonal: Array
    """float32, as the overlaps are."""
    mean_diagonal: float
    shares: Array
    """Row sums over the root of the sum of all G. A product of two is what chance would give."""
    ceilings: Array
    discounts: Array
    twins: Array

    @classmethod
    def of(
        cls, sizes: Array, diagonal: Array, row_sums: Array, ceilings: Array, twins: Array
    ) -> Self:
        mean = math.fsum(diagonal) / max(int(np.count_nonzero(sizes)), 1)
        shares = row_sums / math.sqrt(math.fsum(row_sums) or 1)
        return cls(
            sizes,
            diagonal.astype(np.float32),
            mean,
            shares.astype(np.float32),
            ceilings.astype(np.float32),
            size_discounts(sizes).astype(np.float32),
            twins,
        )


class Submatrices:
    """Assembles G[K, K] from the kept rows of K, for one set of candidates K after another."""

    def __init__(self, margins: Margins) -> None:
        self._margins = margins
        # Each candidate's place in K, from 1. Other columns and blanks go to a spare column 0.
        self._places = np.zeros(len(margins.sizes) + CELL, np.uint16)

    def among(self, candidates: Array, rows: Iterable[tuple[Array, Array, Array]]) -> Array:
        """G[K, K] as float64. `rows` gives (lengths, columns, overlaps) of K's rows, in order."""
        count = len(candidates)
        # Estimates are negated, so that one maximum with the transpose picks an overlap that either
        # row keeps, and failing that the lower of the two rows' estimates.
        table = self._negated_estimates(candidates)
        self._places[candidates] = np.arange(1, count + 1)
        narrow = np.uint16 if count < 256 else np.uint32
        starts: Array = np.arange(0, table.size, count + 1, dtype=narrow)
        for lengths, columns, overlaps in rows:
            targets, starts = starts[: len(lengths)].repeat(lengths), starts[len(lengths) :]
            targets += self._places.take(columns, mode="clip")
            table.ravel()[targets.astype(np.intp)] = overlaps
        self._places[candidates] = 0
        gram: Array = np.abs(np.maximum(table[:, 1:], table[:, 1:].T)).astype(np.float64)
        gram.ravel()[:: count + 1] = self._margins.diagonal.take(candidates)
        return gram

    def _negated_estimates(self, candidates: Array) -> Array:
        """For overlaps that a row does not keep: what chance gives, or less if it would keep that.

        Taking 0 would hide that popular items overlap, which costs dense data much of its recall.
        The table is float32, and has the spare column before those of K.
        """
        margins, ceilings = self._margins, self._margins.ceilings.take(candidates)
        if np.count_nonzero(ceilings) < 2:
            return np.zeros((len(candidates), len(candidates) + 1), np.float32)
        columns = np.concatenate([candidates[:1], candidates])
        shares = margins.shares.take(columns)
        # `dot` makes an outer product in half the time that broadcasting takes.
        chance: Array = np.dot(-shares[1:, None], shares[None])
        bounds = np.dot(-ceilings[:, None], margins.discounts.take(columns)[None])
        np.maximum(chance, bounds, out=chance)
        return chance
