"""A lower bound on the score that makes a list, found without ranking the row."""

import numpy as np

from reco.types import Array

_GROUPS_PER_PLACE = 4


def reached_by_top(scores: Array, top: int) -> Array:
    """For each row of 2-D `scores`, a score that `top` of them reach and few more, or else 0.

    A row is dealt into groups, and this is the `top`-th highest of the groups' maxima. That is
    faster than `partition`, which also crawls on ties.
    """
    rows, width = scores.shape
    if width < top:
        return np.zeros(rows, scores.dtype)
    groups = min(1 << (_GROUPS_PER_PLACE * top).bit_length(), width)
    whole = width // groups * groups
    maxima: Array = np.maximum.reduce(scores[:, :whole].reshape(rows, -1, groups), axis=1)
    if whole < width:
        first_groups = maxima[:, : width - whole]
        np.maximum(first_groups, scores[:, whole:], out=first_groups)
    maxima.sort(axis=1)
    return maxima[:, -top]


def as_matrix(scores: Array, offsets: Array, lengths: Array) -> Array:
    """Ragged integer rows, filled out with zeros. Copies one window of `scores` for each row."""
    if len(lengths) == 1:
        return scores[None]
    width = int(lengths.max())
    padded = np.empty(len(scores) + width, scores.dtype)
    padded[: len(scores)] = scores
    windows = np.ndarray((len(scores) + 1, width), padded.dtype, padded, strides=padded.strides * 2)
    matrix: Array = windows[offsets[:-1]]
    matrix *= np.arange(width, dtype=np.int32) < lengths.astype(np.int32)[:, None]
    return matrix
