"""Ordering rows by a user key of any length, and storing the key once per run of equal rows.

Each batch is ordered alone, and then the batches are merged a piece at a time, so that keys move
within the processor's cache.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from reco.kernels.ragged import run_starts, sorted_distinct
from reco.limits import limits
from reco.matrix import tables
from reco.matrix.tables import Columns
from reco.storage import keys
from reco.storage.buffers import from_numpy
from reco.types import Array, Keys

_SAMPLES_PER_PIECE = 64
_PREFIX_BITS = 31
_PROBED_ROWS = 4096


def run_length_encode(
    batches: Sequence[Columns], prefixes_of: Callable[[Keys], Array], longest: int
) -> Columns:
    """All rows by their user's key prefix. "begins" flags the first row of each run, and "users"
    has one key for each run.

    A run has at most `longest` rows, and a user may have several. The batches are emptied.
    """
    pieces = []
    for piece in _ordered_pieces(batches, prefixes_of):
        piece["begins"] = keys.changes(piece["users"])
        piece["begins"][::longest] = True
        piece["users"] = keys.take(piece["users"], np.flatnonzero(piece["begins"]))
        pieces.append(piece)
    for batch in batches:
        batch.clear()
    return tables.concatenate(pieces)


def _ordered_pieces(
    batches: Sequence[Columns], prefixes_of: Callable[[Keys], Array]
) -> Iterator[Columns]:
    prefixes = [prefixes_of(batch["users"]) for batch in batches]
    extremes = min(int(h.min()) for h in prefixes), max(int(h.max()) for h in prefixes)
    place_bits = sum(map(len, prefixes)).bit_length()
    # Where prefixes tell users apart, as those of UUIDs do, the rest of the key need not be read.
    some_users, some_prefixes = (
        batches[0]["users"][:_PROBED_ROWS],
        prefixes[0][:_PROBED_ROWS].copy(),
    )
    prefixes_suffice = len(sorted_distinct(some_prefixes)) == len(keys.distinct(some_users))
    for batch in batches:
        own = prefixes.pop(0)
        hashes = keys.hashes(from_numpy(own) if prefixes_suffice else batch["users"])
        batch["ranks"] = _ranks(own, hashes, *extremes) >> place_bits
        batch.update(_by_rank(batch, place_bits))

    bounds = _bounds(batches)
    for cut in zip(*(_cut(batch, bounds) for batch in batches), strict=True):
        parts = [part for part in cut if len(part["ranks"])]
        # A giant user's rows need no merging, and would not fit a piece.
        if len({int(part["ranks"][end]) for part in parts for end in (0, -1)}) > 1:
            parts = [_by_rank(tables.concatenate(parts), place_bits)]
        for part in parts:
            del part["ranks"]
            yield part


def _bounds(batches: Sequence[Columns]) -> Array:
    """The ranks at which pieces begin. A rank that fills a piece has that piece to itself."""
    step = max(limits().merge_rows // _SAMPLES_PER_PIECE, 1)
    sample = np.sort(np.concatenate([batch["ranks"][::step] for batch in batches]))
    bounds = sample[:: limits().merge_rows // step]
    return sorted_distinct(np.append(bounds[1:], bounds[~run_starts(bounds)] + 1))


def _ranks(prefixes: Array, hashes: Array, lowest: int, highest: int) -> Array:
    """As uint64: the leading bits in which prefixes differ, and below them those of `hashes`.

    Users whose ranks collide are mingled, which only makes for more runs.
    """
    prefixes = (prefixes - lowest).view(np.uint64)
    differing = max((highest - lowest).bit_length(), 1)
    kept = min(differing, _PREFIX_BITS)
    ranks: Array = prefixes >> (differing - kept) << (64 - kept) | hashes >> kept
    return ranks


def _by_rank(rows: Columns, place_bits: int) -> Columns:
    packed = rows["ranks"] << place_bits
    packed |= np.arange(len(packed), dtype=np.uint64)
    packed.sort()
    order = (packed & ((1 << place_bits) - 1)).view(np.int64)
    return tables.take(rows, order)


def _cut(rows: Columns, bounds: Array) -> Iterator[Columns]:
    cuts = [0, *rows["ranks"].searchsorted(bounds).tolist(), len(rows["ranks"])]
    for start, stop in pairwise(cuts):
        yield {name: column[start:stop] for name, column in rows.items()}
