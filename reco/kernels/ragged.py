"""Rows of different lengths, kept end to end in one flat array."""

from collections.abc import Iterator

import numpy as np

from reco.types import Array


def offsets_of(lengths: Array) -> Array:
    """Where each row starts, and the total at the end: [2, 0, 3] gives [0, 2, 2, 5], as int64."""
    offsets = np.empty(len(lengths) + 1, np.int64)
    offsets[0], offsets[1:] = 0, lengths
    return np.cumsum(offsets, out=offsets)


def spans(starts: Array, lengths: Array) -> Array:
    """All of `arange(start, start + length)` end to end, as int64.

    It adds up steps of one, with a jump at each row's start. `np.repeat` would mispredict a branch
    for every short row, and take three times as long.
    """
    if np.count_nonzero(lengths) < len(lengths):
        filled = np.flatnonzero(lengths)
        starts, lengths = starts.take(filled), lengths.take(filled)
    offsets = offsets_of(lengths)
    steps = np.ones(offsets[-1], np.int64)
    jumps = starts.astype(np.int64)
    jumps[1:] -= jumps[:-1] + lengths[:-1] - 1
    steps[offsets[:-1]] = jumps
    return np.cumsum(steps, out=steps)


def row_numbers(lengths: Array) -> Array:
    """The row of every value, for rows that are not empty: [2, 1] gives [0, 0, 1], as int64."""
    offsets = offsets_of(lengths)
    steps = np.zeros(offsets[-1], np.int64)
    steps[offsets[1:-1]] = 1
    return np.cumsum(steps, out=steps)


def sum_by_row(values: Array, offsets: Array) -> Array:
    """Each row's integer total. Unlike `add.reduceat`, an empty row gives 0."""
    return np.diff(offsets_of(values).take(offsets))


def run_starts(values: Array) -> Array:
    """True at the first of each run of equal values."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def sorted_distinct(values: Array) -> Array:
    """Sorts in place. `np.unique` hashes first, and takes many times as long."""
    values.sort()
    is_new = run_starts(values)
    return values if is_new.all() else values[is_new]


def stable_order(values: Array) -> Array:
    """A stable `argsort` of integers in [0, 2³¹), several times faster as one packed sort."""
    packed = values.astype(np.int64) << 32
    packed |= np.arange(len(values))
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def slices_within(costs: Array, capacity: float) -> Iterator[slice]:
    """Cut rows into consecutive slices that each cost at most `capacity`, or are one row."""
    offsets = offsets_of(costs)
    begin = 0
    while begin < len(costs):
        end = int(offsets.searchsorted(offsets[begin] + int(capacity), side="right")) - 1
        end = max(end, begin + 1)
        yield slice(begin, end)
        begin = end
