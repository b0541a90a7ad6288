"""Rows of different lengths, kept end to end in one flat array."""

from collections.abc import Iterator

import numpy as np

from reco.types import Array, Mask

_LONG_ROW = 8
_FEW_ROWS = 64


def offsets_of(lengths: Array) -> Array:
    """Where each row starts, and the total at the end: [2, 0, 3] gives [0, 2, 2, 5], as int64."""
    offsets = np.empty(len(lengths) + 1, np.int64)
    offsets[0], offsets[1:] = 0, lengths
    return offsets.cumsum(out=offsets)


def spans(starts: Array, lengths: Array) -> Array:
    """All of `arange(start, start + length)` end to end, as int64."""
    offsets = offsets_of(lengths)
    return _stepped(starts.astype(np.int64, copy=False) - offsets[:-1], offsets, 1)


def repeated(values: Array, lengths: Array) -> Array:
    """`np.repeat` of int64 values, and faster for short rows."""
    return _stepped(values, offsets_of(lengths), 0)


def _stepped(values: Array, offsets: Array, step: int) -> Array:
    """At each position: its row's value, plus `step` times the position.

    It adds up steps, with a jump at each row's start. `np.repeat` would mispredict a branch for
    every short row, and take three times as long, but it needs fewer calls for a few rows.
    """
    if len(values) <= _FEW_ROWS:
        flat: Array = values.repeat(offsets[1:] - offsets[:-1]) + np.arange(offsets[-1]) * step
        return flat
    steps = np.full(offsets[-1] + 1, step, np.int64)
    steps[0] = values[0]
    np.add.at(steps, offsets[1:-1], values[1:] - values[:-1])
    return steps.cumsum(out=steps)[:-1]


def sum_by_row(values: Array, offsets: Array) -> Array:
    """Each row's integer total. Unlike `add.reduceat`, an empty row gives 0."""
    if offsets[-1] - offsets[0] < _LONG_ROW * len(offsets):
        return np.diff(offsets_of(values).take(offsets))
    totals, filled = np.zeros(len(offsets) - 1, np.int64), np.flatnonzero(np.diff(offsets))
    totals[filled] = np.add.reduceat(values[: offsets[-1]], offsets.take(filled), dtype=np.int64)
    return totals


def normalized(lengths: Array, scores: Array) -> Array:
    """Ragged scores, scaled so that each row's absolute values sum to 1, unless all are 0."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    sums = np.bincount(rows, np.abs(scores))
    scaled: Array = scores / np.where(sums > 0, sums, 1.0).take(rows)
    return scaled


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
    """A stable `argsort` of integers that are not negative, and several times as fast.

    Each value is sorted with its position in its low bits. Values too wide for that take two sorts.
    """
    place_bits = len(values).bit_length()
    room = 63 - place_bits
    if int(values.max(initial=0)) >> room:
        by_low_bits = stable_order(values & ((1 << room) - 1))
        return by_low_bits.take(stable_order(values.take(by_low_bits) >> room))
    packed: Array = np.left_shift(values, place_bits, dtype=np.int64, casting="unsafe")
    packed |= np.arange(len(values))
    packed.sort()
    packed &= (1 << place_bits) - 1
    return packed


def pairs(lengths: Array, columns: Array) -> Array:
    """Each (row, column) of ragged `columns` as one int64, which sorts as the pair does."""
    packed = np.repeat(np.arange(len(lengths)) << 32, lengths)
    packed |= columns.astype(np.int64, copy=False)
    return packed


def places_in(ascending: Array, values: Array) -> Array:
    """The position of each value in `ascending`, or −1 where it is missing."""
    if not len(ascending):
        return np.full(len(values), -1)
    places = ascending.searchsorted(values)
    return np.where(ascending.take(places, mode="clip") == values, places, -1)


def among_first(chosen: Mask, lengths: Array, limits: Array) -> Mask:
    """The ragged flags `chosen`, with only the first `limits[i]` set flags of row i left on."""
    counts = offsets_of(chosen)
    ends = counts.take(offsets_of(lengths)[:-1]) + limits
    kept: Mask = chosen & (counts[1:] <= np.repeat(ends, lengths))
    return kept


def slices_within(costs: Array, capacity: float) -> Iterator[slice]:
    """Cut rows into consecutive slices that each cost at most `capacity`, or are one row."""
    offsets = offsets_of(costs)
    begin = 0
    while begin < len(costs):
        end = int(offsets.searchsorted(offsets[begin] + int(capacity), side="right")) - 1
        end = max(end, begin + 1)
        yield slice(begin, end)
        begin = end


def slices_of_like_size(sizes: Array, begin: int, end: int, capacity: int) -> Iterator[slice]:
    """Cut the ascending, positive `sizes[begin:end]` into slices that pad well to one size.

    Sizes in a slice differ by about an eighth at most, and add up to about `capacity` at most.
    """
    while begin < end:
        smallest = int(sizes[begin])
        like = int(sizes.searchsorted(smallest * 9 // 8 + 1, "right"))
        stop = min(end, like, begin + max(capacity // smallest, 1))
        yield slice(begin, stop)
        begin = stop
