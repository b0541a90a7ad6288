"""Ordering rows by a user key of any length, and keeping it once for each *stretch* of its rows.

Each batch is ordered alone, and then the batches are merged a piece at a time, so that keys move
within the processor's cache.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from reco.jobs import keys, mixed
from reco.kernels.ragged import run_starts, sorted_distinct
from reco.storage.buffers import from_numpy
from reco.types import Array

Rows = dict[str, Any]
"""Keys under "users" and "causes", and NumPy arrays under the values' roles."""

_PIECE_ROWS = 1 << 16
_SAMPLES_PER_PIECE = 64
_HEAD_BITS = 31
_PROBED_ROWS = 4096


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
    return mixed.joined_columns(pieces)


def _ordered_pieces(batches: Sequence[Rows], heads_of: Callable[[Any], Array]) -> Iterator[Rows]:
    heads = [heads_of(batch["users"]) for batch in batches]
    extremes = min(int(h.min()) for h in heads), max(int(h.max()) for h in heads)
    place_bits = sum(map(len, heads)).bit_length()
    # Where heads tell users apart, as those of UUIDs do, the rest of the key need not be read.
    some_users, some_heads = batches[0]["users"][:_PROBED_ROWS], heads[0][:_PROBED_ROWS].copy()
    heads_suffice = len(sorted_distinct(some_heads)) == len(keys.distinct(some_users))
    for batch in batches:
        own = heads.pop(0)
        hashes = keys.hashes(from_numpy(own) if heads_suffice else batch["users"])
        batch["ranks"] = _ranks(own, hashes, *extremes) >> place_bits
        batch.update(_by_rank(batch, place_bits))

    bounds = _bounds(batches)
    for cut in zip(*(_cut(batch, bounds) for batch in batches), strict=True):
        parts = [part for part in cut if len(part["ranks"])]
        # A giant user's rows need no merging, and would not fit a piece.
        if len({int(part["ranks"][end]) for part in parts for end in (0, -1)}) > 1:
            parts = [_by_rank(mixed.joined_columns(parts), place_bits)]
        for part in parts:
            del part["ranks"]
            yield part


def _bounds(batches: Sequence[Rows]) -> Array:
    """The ranks at which pieces begin. A rank that fills a piece has that piece to itself."""
    step = _PIECE_ROWS // _SAMPLES_PER_PIECE
    sample = np.sort(np.concatenate([batch["ranks"][::step] for batch in batches]))
    bounds = sample[::_SAMPLES_PER_PIECE]
    return sorted_distinct(np.append(bounds[1:], bounds[~run_starts(bounds)] + 1))


def _ranks(heads: Array, hashes: Array, lowest: int, highest: int) -> Array:
    """As uint64: the leading bits in which heads differ, and below them those of `hashes`.

    Users whose ranks collide are mingled, which only makes for more stretches.
    """
    heads = (heads - lowest).view(np.uint64)
    differing = max((highest - lowest).bit_length(), 1)
    kept = min(differing, _HEAD_BITS)
    ranks: Array = heads >> (differing - kept) << (64 - kept) | hashes >> kept
    return ranks


def _by_rank(rows: Rows, place_bits: int) -> Rows:
    packed = rows["ranks"] << place_bits
    packed |= np.arange(len(packed), dtype=np.uint64)
    packed.sort()
    order = (packed & ((1 << place_bits) - 1)).view(np.int64)
    return mixed.taken(rows, order)


def _cut(rows: Rows, bounds: Array) -> Iterator[Rows]:
    cuts = [0, *rows["ranks"].searchsorted(bounds).tolist(), len(rows["ranks"])]
    for start, stop in pairwise(cuts):
        yield {name: column[start:stop] for name, column in rows.items()}
