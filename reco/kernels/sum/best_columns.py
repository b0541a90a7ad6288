"""Each row's best columns in a matrix of scores: by score descending, then column ascending."""

import numpy as np

from reco.types import Array


def best_columns(scores: Array, top: int, cutoff: float) -> tuple[Array, Array]:
    """The flat places of each row's `top` scores above `cutoff` ≥ 0, and how many each row got.

    Floats above 0 sort as their bits do, so a score with its column in place of its last bits is
    one integer to select by. The rare rows where those bits mattered are ranked again.
    """
    rows, width = scores.shape
    top, low_bits = min(top, width), (1 << (width - 1).bit_length()) - 1
    keys = scores.view(np.int64) | low_bits
    keys -= np.arange(width)
    if width > 4 * top:
        keys.partition(-top - 1, axis=1)
        keys = keys[:, -top - 1 :]
    keys.sort(axis=1)

    row_starts = np.arange(0, rows * width, width)[:, None]
    places = (row_starts + low_bits) - (keys[:, : -top - 1 : -1] & low_bits)
    chosen = scores.take(places)
    wrong = np.flatnonzero(chosen[:, 1:] > np.maximum(chosen[:, :-1], cutoff)) // max(top - 1, 1)
    if top < width:
        close = np.flatnonzero(keys[:, -top] ^ keys[:, -top - 1] <= low_bits)
        wrong = np.append(wrong, _missing_better(scores, chosen, close, cutoff))
    if len(wrong):
        wrong = np.flatnonzero(np.bincount(wrong))
        places[wrong] = np.argsort(-scores[wrong], kind="stable")[:, :top] + row_starts[wrong]
        chosen = scores.take(places)

    if chosen[:, -1].min() > cutoff:
        return places.ravel(), np.full(rows, top)
    listed = chosen > cutoff
    return places[listed], listed.sum(axis=1)


def _missing_better(scores: Array, chosen: Array, rows: Array, cutoff: float) -> Array:
    """Those of `rows` in which a score that was not chosen beats the last that was."""
    if not len(rows):
        return rows
    last = np.maximum(chosen[rows, -1:], cutoff)
    better = np.flatnonzero(scores.take(rows, axis=0) > last) // scores.shape[1]
    missing: Array = np.bincount(better, minlength=len(rows)) > (chosen[rows] > last).sum(axis=1)
    return rows[missing]
