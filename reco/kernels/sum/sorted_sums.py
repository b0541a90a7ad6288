"""Small rows of the summing kernel: sort each row's terms by target, and add up each run."""

import numpy as np

from reco.kernels.matrices import CELL
from reco.kernels.ragged import offsets_of, row_numbers, run_starts
from reco.types import Array


class SortedSums:
    """From a matrix of targets, blanks among them, and their flat `terms`.

    Row i of `sums` has the sum for each of its distinct targets in their order, and then zeros:
    targets [7, 3, 7] with terms [1, 2, 4] give [2, 5]. A *place* is a flat position in `sums`.
    A key is a target above its column, so equal targets keep their order through the sort.
    """

    def __init__(self, targets: Array, terms: Array, target_count: int) -> None:
        rows, width = targets.shape
        self._width, self._bits = width, (width - 1).bit_length()
        self._mask = (1 << self._bits) - 1
        key_type = np.uint32 if (target_count + CELL) << self._bits <= 1 << 32 else np.uint64
        keys: Array = np.left_shift(targets, self._bits, dtype=key_type)
        keys |= np.arange(width, dtype=key_type)
        keys.sort(axis=1)
        self._keys = keys.ravel()

        # The steps below share their buffers: the time goes into moving them through the cache.
        narrow = keys & self._mask
        narrow += np.arange(0, rows * width, width, dtype=key_type)[:, None]
        narrow, wide = narrow.ravel(), narrow.ravel().astype(np.intp)
        self._terms = terms.take(wide, mode="clip")
        np.bitwise_xor(self._keys[1:], self._keys[:-1], out=narrow[1:])
        starts = np.empty(len(narrow) + 1, bool)
        np.greater(narrow, self._mask, out=starts[:-1])
        starts[::width] = True

        self._run_starts = starts.nonzero()[0]
        first_runs = self._run_starts.searchsorted(np.arange(0, len(starts), width))
        runs = first_runs[1:] - first_runs[:-1]
        self._columns = int(runs.max())
        self._place_to_run = first_runs[:-1] - np.arange(0, rows * self._columns, self._columns)
        wide[:] = starts[:-1]
        wide[0], wide[width::width] = 0, self._columns + 1 - runs[:-1]
        # Not `add.reduceat`, which adds long runs pairwise.
        sums = np.bincount(wide.cumsum(out=wide), self._terms, rows * self._columns)
        self.sums = sums.reshape(rows, -1)

    def runs_at(self, places: Array) -> tuple[Array, Array]:
        """Where the terms of these sums start, and how many there are."""
        runs = places + self._place_to_run.take(places // self._columns)
        starts = self._run_starts.take(runs, mode="clip")
        return starts, self._run_starts[1:].take(runs, mode="clip") - starts

    def targets_of(self, starts: Array) -> Array:
        targets: Array = self._keys.take(starts, mode="clip") >> self._bits
        return targets.astype(np.int32)

    def largest_terms(self, starts: Array, lengths: Array) -> Array:
        """For each run, the position in the original `terms` of its first largest."""
        runs = row_numbers(lengths)
        positions = (starts - offsets_of(lengths)[:-1]).take(runs)
        positions += np.arange(len(runs))
        terms, largest = self._terms.take(positions), np.zeros(len(starts))
        # Floats that are not negative compare as their bits do, and those need no check for NaN.
        np.maximum.at(largest.view(np.int64), runs, terms.view(np.int64))
        found = (terms == largest.take(runs)).nonzero()[0]
        if len(found) > len(starts):
            found = found[run_starts(runs.take(found))]
        columns = self._keys.take(positions.take(found)) & self._mask
        origins: Array = starts // self._width * self._width + columns.astype(np.intp)
        return origins
