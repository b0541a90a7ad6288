"""Each row's best candidates, by score descending and then neighbour ascending."""

import numpy as np

from reco.kernels.ragged import Array, spans


def best(
    offsets: Array, scores: Array, neighbours: Array, top: int, floor: float
) -> tuple[Array, Array]:
    """The positions of each row's `top` candidates in rank order, and how many each row got.

    `scores` (float64) and `neighbours` (distinct within a row, below 2³¹) are ragged by `offsets`.
    Scores under `floor`, which is at least 0, are left out. Memory is about 30 bytes × rows ×
    the longest row, so pass rows of similar length.
    """
    lengths = np.diff(offsets)
    cuts = np.repeat(_cuts(lengths, scores, top, floor), lengths)
    kept = np.flatnonzero(scores >= cuts)
    offsets = kept.searchsorted(offsets)
    lengths = np.diff(offsets)
    if len(kept):
        kept = kept.take(_order(offsets, scores.take(kept), neighbours.take(kept)))
    if lengths.max(initial=0) > top:  # Ties at the cut.
        lengths = np.minimum(lengths, top)
        kept = kept.take(spans(offsets[:-1], lengths))
    return kept, lengths


def _as_matrix(lengths: Array, values: Array, filler: float) -> tuple[Array, Array]:
    """Ragged rows as a filled-out matrix, and the mask of their places in it."""
    width = int(lengths.max())
    narrow = np.min_scalar_type(width)
    mask = np.arange(width, dtype=narrow) < lengths.astype(narrow)[:, None]
    matrix = np.full(mask.shape, filler, values.dtype)
    matrix[mask] = values
    return matrix, mask


def _cuts(lengths: Array, scores: Array, top: int, floor: float) -> Array:
    """Per row, a score that its first `top` all reach, and few others."""
    if lengths.max(initial=0) <= top + top // 4:
        return np.full(len(lengths), floor)
    # Selecting in float32 is twice as fast. One step down then undoes its rounding.
    with np.errstate(over="ignore"):
        matrix, _ = _as_matrix(lengths, scores.astype(np.float32), -1)
    matrix.partition(-top, axis=1)
    cuts = np.nextafter(matrix[:, -top], np.float32(-1)).astype(np.float64)
    return np.maximum(cuts, floor)


def _order(offsets: Array, scores: Array, neighbours: Array) -> Array:
    """The permutation that ranks every row, by one sort of (score, neighbour, place) in 64 bits.

    Only the score's leading bits fit. The few rows where the rest matters are sorted again.
    """
    lengths = np.diff(offsets)
    starts = np.repeat(offsets[:-1], lengths)
    place_bits = int(lengths.max() - 1).bit_length()
    low_bits = place_bits + int(neighbours.max()).bit_length()

    bits = scores.view(np.int64)  # Floats that are not negative sort as their bits do.
    keys = bits.max() - bits
    keys >>= max(int(keys.max()).bit_length() + low_bits - 63, 0)
    keys <<= low_bits - place_bits
    keys |= neighbours
    keys <<= place_bits
    keys |= np.arange(len(keys)) - starts

    matrix, mask = _as_matrix(lengths, keys, np.iinfo(np.int64).max)
    matrix.sort(axis=1)
    order: Array = matrix[mask]
    order &= (1 << place_bits) - 1
    order += starts

    ranked = scores.take(order)
    rising = np.flatnonzero(ranked[1:] > ranked[:-1])
    rising = rising[starts.take(rising) == starts.take(rising + 1)]
    if len(rising):
        rows = np.unique(offsets.searchsorted(rising, side="right") - 1)
        places = spans(offsets.take(rows), lengths.take(rows))
        exact = np.lexsort((neighbours.take(places), -scores.take(places), starts.take(places)))
        order[places] = places.take(exact)
    return order
