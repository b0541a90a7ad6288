"""Small rows of the summing kernel: sort each row's terms by target, and add up each run."""

from functools import cached_property

import numpy as np

from reco.kernels.index import CELL
from reco.kernels.ragged import Array, offsets_of, spans


class SortedSums:
    """From a matrix of targets and their flat `terms`. Every row must hold a blank.

    `targets` is the matrix with each row sorted. `sums` has each target's sum at the start of its
    run, and 0 along the rest. Targets [7, 3, 7] with terms [1, 2, 4] give [3, 7, 7] and [2, 5, 0].
    """

    def __init__(self, targets: Array, terms: Array, first_blank: int) -> None:
        rows, width = targets.shape
        place_bits = (width - 1).bit_length()
        key_type = np.uint32 if (first_blank + CELL) << place_bits <= 1 << 32 else np.uint64
        keys: Array = targets.astype(key_type)
        keys <<= place_bits
        keys |= np.arange(width, dtype=key_type)
        keys.sort(axis=1)
        self._terms = terms
        self._places = (keys & ((1 << place_bits) - 1)).astype(np.intp)
        self._places += np.arange(0, rows * width, width)[:, None]
        keys >>= place_bits
        self.targets: Array = keys
        self.sums = terms.take(self._places, mode="wrap")

        flat = keys.ravel()
        continues = np.zeros(len(flat), bool)
        np.equal(flat[1:], flat[:-1], out=continues[1:])
        continues &= flat < first_blank
        edges = np.flatnonzero(continues[1:] != continues[:-1])
        self._heads, self._later_terms = edges[::2], edges[1::2] - edges[::2]
        later, sums = np.flatnonzero(continues), self.sums.ravel()
        # Not `add.reduceat`, which adds long runs pairwise.
        np.add.at(sums, np.repeat(self._heads, self._later_terms), sums.take(later))
        sums[later] = 0

    @cached_property
    def terms(self) -> Array:
        """The length of each run, at its start."""
        counts = np.ones(self.sums.shape, np.int32)
        counts.ravel()[self._heads] = self._later_terms + 1
        return counts

    def largest_terms(self, starts: Array) -> Array:
        """For the runs at these flat `starts`, the first place in `terms` with their largest."""
        lengths = self.terms.take(starts)
        offsets = offsets_of(lengths)[:-1]
        places = self._places.take(spans(starts, lengths))
        terms = self._terms.take(places)
        is_largest = terms == np.repeat(np.maximum.reduceat(terms, offsets), lengths)
        return np.minimum.reduceat(np.where(is_largest, places, len(self._terms)), offsets)
