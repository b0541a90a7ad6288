"""Each row's best candidates, by score descending and then neighbour ascending.

Candidates are ragged by `offsets`: float64 scores, and neighbours that are distinct within a row
and below 2³¹. Memory is about 20 bytes × rows × the longest row, so pass rows of like length.
"""

import math
import sys

import numpy as np

from reco.kernels.ragged import spans
from reco.types import Array, Mask

_ROUNDING_STEPS = 32
_GROUPS_PER_PLACE = 3.2
_LONG_LOOP = 128
_SPARE_STEPS = 3
_HIGH_HALF = int(sys.byteorder == "little")


def contenders(offsets: Array, rough_scores: Array, top: int, floor: float) -> Array:
    """Ascending positions of each row's `top` scores of `floor` ≥ 0 or more, and of few others.

    The scores may be off by several steps of a float32.
    """
    lengths = np.diff(offsets)
    with np.errstate(over="ignore"):
        # Floats that are not negative sort as their bits do, and the others fall below them.
        bits = rough_scores.astype(np.float32, copy=False).view(np.int32)
        cuts = np.full(len(lengths), np.float32(floor).view(np.int32))
    if lengths.max(initial=0) > top + top // 4:
        matrix, _ = _as_matrix(lengths, bits, -1)
        matrix.sort(axis=1)  # Faster than `partition`, which crawls on ties.
        cuts = np.maximum(cuts, matrix[:, -top])
    return np.flatnonzero(bits >= np.repeat(np.maximum(cuts - _ROUNDING_STEPS, 0), lengths))


def near_the_top(lows: Array, highs: Array, top: int, floor: float) -> Mask:
    """Whether each of (rows, width) `highs` may reach its row's `top` of `lows`, and `floor` ≥ 0.

    The cut is lower than those by more than float32's rounding, and few other scores reach it. A
    row is dealt into groups, and `top` scores reach the `top`-th highest of the groups' maxima.
    That is faster than `partition`, which also crawls on ties.
    """
    (rows, width), rough = lows.shape, _high_halves(lows)
    cuts: Array | int = max(int(np.float64(floor).view(np.int64)) >> 32, _SPARE_STEPS)
    if width > top:
        depth = min(math.ceil(width / (_GROUPS_PER_PLACE * top)), width // top)
        # The last few columns may be left out: that can only lower the cut.
        layers = rough[:, : width // depth * depth].reshape(rows, depth, -1).swapaxes(0, 1)
        # NumPy spends more on starting a short loop than on running it, so short ones are joined.
        maxima = np.maximum.reduce(layers.copy() if width // depth < _LONG_LOOP else layers)
        maxima.sort(axis=1)
        cuts = np.maximum(maxima[:, -top, None], cuts)
    near: Mask = (rough if highs is lows else _high_halves(highs)) > cuts - _SPARE_STEPS
    return near


def _high_halves(scores: Array) -> Array:
    """Of float64, as int32. They rise with a score that is not negative, by 2⁻²¹ of it or more."""
    return scores.view(np.int32)[..., _HIGH_HALF::2].copy()


def ranked(offsets: Array, scores: Array, neighbours: Array, top: int) -> tuple[Array, Array]:
    """Positions of each row's `top` in rank order, and how many each got. No score is negative.

    One sort of (score, neighbour, place) in 64 bits ranks every row. Only the score's leading bits
    fit, so the few rows where the rest matters are sorted again.
    """
    lengths = np.diff(offsets)
    if not len(scores):
        return np.empty(0, np.int64), lengths
    if len(lengths) == 1:  # As for a live answer, where the number of calls is what counts.
        return np.lexsort((neighbours, -scores))[:top], np.minimum(lengths, top)
    width = int(lengths.max())
    place_bits = (width - 1).bit_length()
    keys, is_exact = _sort_keys(scores, neighbours, place_bits)
    order, filled = _as_matrix(lengths, keys, np.iinfo(np.int64).max)
    order |= np.arange(width)
    order.sort(axis=1)
    order &= (1 << place_bits) - 1
    order += offsets[:-1, None]

    if not is_exact:
        in_order = scores.take(order, mode="clip")
        rows = np.flatnonzero(((in_order[:, 1:] > in_order[:, :-1]) & filled[:, 1:]).any(axis=1))
        places = spans(offsets.take(rows), lengths.take(rows))
        row_of_place = np.repeat(rows, lengths.take(rows))
        exact = np.lexsort((neighbours.take(places), -scores.take(places), row_of_place))
        order[row_of_place, places - offsets.take(row_of_place)] = places.take(exact)
    return order[:, :top][filled[:, :top]], np.minimum(lengths, top)


def _sort_keys(scores: Array, neighbours: Array, place_bits: int) -> tuple[Array, bool]:
    """Also whether they hold all that tells the scores apart, as they do for rounded sums."""
    neighbour_bits = int(neighbours.max()).bit_length()
    bits = scores.view(np.int64)
    keys: Array = bits.max() - bits
    used = int(np.bitwise_or.reduce(keys))
    dropped = max(used.bit_length() + neighbour_bits + place_bits - 63, 0)
    keys >>= dropped
    keys <<= neighbour_bits
    keys |= neighbours
    keys <<= place_bits
    return keys, used % (1 << dropped) == 0


def _as_matrix(lengths: Array, values: Array, filler: float) -> tuple[Array, Array]:
    """Ragged rows as a filled-out matrix, and the mask of their places in it."""
    width = int(lengths.max())
    narrow = np.min_scalar_type(width)
    mask = np.arange(width, dtype=narrow) < lengths.astype(narrow)[:, None]
    matrix = np.full(mask.shape, filler, values.dtype)
    matrix[mask] = values
    return matrix, mask
