"""Ordering rows by a user key of any length, and keeping it once for each *stretch* of its rows.

Keys are never moved across more memory than the processor's cache: each batch is ordered alone,
and then the batches are merged a piece at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.kernels.finding import ODD_MULTIPLIER
from reco.kernels.ragged import Array

Rows = dict[str, Any]
"""Keys under "users" and "causes", and NumPy arrays under the values' roles."""

_PIECE_ROWS = 1 << 16
_SAMPLES_PER_PIECE = 64
_HEAD_BITS = 31


def stretches(batches: Sequence[Rows], heads_of: Callable[[Any], Array], longest: int) -> Rows:
    """All rows by their user's head, with one of "users" for each flag that is set in "begins".

    A stretch has at most `longest` rows, and a user may have several. The batches are emptied.
    """
    pieces = []
    for piece in _ordered_pieces(batches, heads_of):
        piece["begins"] = keys.changes(piece["users"])
        piece["begins"][::longest] = True
        piece["users"] = keys.take(piece["users"], np.flatnonzero(piece["begins"]))
        pieces.append(piece)
    for batch in batches:
        batch.clear()
    return _joined(pieces)


def _ordered_pieces(batches: Sequence[Rows], heads_of: Callable[[Any], Array]) -> Iterator[Rows]:
    heads = [heads_of(batch["users"]) for batch in batches]
    extremes = min(int(h.min()) for h in heads), max(int(h.max()) for h in heads)
    place_bits = sum(map(len, heads)).bit_length()
    for batch in batches:
        batch["ranks"] = _ranks(batch["users"], heads.pop(0), *extremes) >> place_bits
        batch.update(_by_rank(batch, place_bits))

    step = _PIECE_ROWS // _SAMPLES_PER_PIECE
    sample = np.sort(np.concatenate([batch["ranks"][::step] for batch in batches]))
    bounds = sample[_SAMPLES_PER_PIECE::_SAMPLES_PER_PIECE]
    for parts in zip(*(_cut(batch, bounds) for batch in batches), strict=True):
        piece = _by_rank(_joined(parts), place_bits)
        if len(piece.pop("ranks")):
            yield piece


def _ranks(users: Any, heads: Array, lowest: int, highest: int) -> Array:
    """As uint64: the leading bits in which heads differ, and below them a hash of the user.

    Users whose ranks collide are mingled, which only makes for more stretches.
    """
    heads = (heads - lowest).view(np.uint64)
    differing = max((highest - lowest).bit_length(), 1)
    kept = min(differing, _HEAD_BITS)
    hashes = (heads * ODD_MULTIPLIER + keys.tails(users).view(np.uint64)) * ODD_MULTIPLIER
    ranks: Array = heads >> (differing - kept) << (64 - kept) | hashes >> kept
    return ranks


def _by_rank(rows: Rows, place_bits: int) -> Rows:
    packed = rows["ranks"] << place_bits
    packed |= np.arange(len(packed), dtype=np.uint64)
    packed.sort()
    order = (packed & ((1 << place_bits) - 1)).view(np.int64)
    return {
        name: column.take(order) if isinstance(column, np.ndarray) else keys.take(column, order)
        for name, column in rows.items()
    }


def _cut(rows: Rows, bounds: Array) -> Iterator[Rows]:
    cuts = [0, *rows["ranks"].searchsorted(bounds).tolist(), len(rows["ranks"])]
    for start, stop in pairwise(cuts):
        yield {name: column[start:stop] for name, column in rows.items()}


def _joined(parts: Sequence[Rows]) -> Rows:
    return {
        name: (np.concatenate if isinstance(column, np.ndarray) else pa.concat_arrays)(
            [part[name] for part in parts]
        )
        for name, column in parts[0].items()
    }
