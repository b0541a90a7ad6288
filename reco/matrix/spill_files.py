"""Spill files: the input's rows in scratch, ordered by user, so that a shard is a slice of each.

Rows are ordered by their user's key prefix: a 64-bit number that never falls as the id rises. A
file's block index has the lowest and highest prefix in each block of rows, which tells where any
range of users lies. "User" and "cause" here mean the sharded and the catalogued id.

Where both ids of a row fit 64 bits, the file is *packed*. Otherwise its user keys are run-length
encoded, since long keys cost more to write and to hash than all the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise

import numpy as np

from reco.kernels.narrow import narrowest, sort_with
from reco.kernels.ragged import run_starts, sorted_distinct
from reco.limits import limits
from reco.matrix import tables
from reco.matrix.tables import Columns
from reco.storage import files, keys
from reco.storage.array_files import ArrayFile, write_arrays
from reco.storage.buffers import from_numpy, to_numpy
from reco.types import Array, Keys, Mask

_SAMPLES_PER_PIECE = 64
_PREFIX_BITS = 31
_PROBED_ROWS = 4096


@dataclass(frozen=True)
class Packing:
    """A row as one int64: the user above `item_bits` of item, each less its base."""

    user_base: int
    item_base: int
    item_bits: int

    @classmethod
    def fitting(cls, users: tuple[int, int], items: tuple[int, int]) -> "Packing | None":
        """For ids within these (lowest, highest), or None if they need too many bits."""
        user_bits, item_bits = ((high - low).bit_length() for low, high in (users, items))
        return cls(users[0], items[0], item_bits) if user_bits + item_bits < 64 else None

    def pack(self, users: Array, items: Array, into: Array) -> Array:
        np.subtract(users, np.int64(self.user_base), out=into)
        into <<= self.item_bits
        into |= items - self.item_base if self.item_base else items
        return into

    def users(self, packed: Array) -> Array:
        return (packed >> self.item_bits) + self.user_base

    def items(self, packed: Array) -> Array:
        return (packed & ((1 << self.item_bits) - 1)) + self.item_base


@dataclass(frozen=True)
class BlockIndex:
    """What the driver knows of a spill file: each block's first row and range of key prefixes."""

    uri: str
    packing: Packing | None
    repeats: int
    """Rows that were merged as the file was written."""
    starts: Array
    lows: Array
    highs: Array
    firsts: Array
    """Each block's first packed row, or the number of its first run."""

    @classmethod
    def read(cls, uri: str) -> "BlockIndex":
        values = ArrayFile(uri).read("block_index")  # One array, so one request to a store.
        repeats, is_packed, rows, *packing = values[:6].tolist()
        starts, lows, highs, firsts = values[6:].reshape(4, -1)
        starts = np.append(starts, rows)
        return cls(
            uri, Packing(*packing) if is_packed else None, repeats, starts, lows, highs, firsts
        )

    def as_array(self) -> Array:
        packing = astuple(self.packing or Packing(0, 0, 0))
        facts = np.array([self.repeats, self.packing is not None, self.starts[-1], *packing])
        return np.concatenate([facts, self.starts[:-1], self.lows, self.highs, self.firsts])

    def bounds(self, lowest: Array, highest: Array) -> tuple[Array, Array]:
        """For each range of key prefixes, the start and stop of rows that include all in it."""
        first = np.maximum.accumulate(self.highs).searchsorted(lowest)
        past = np.minimum.accumulate(self.lows[::-1])[::-1].searchsorted(highest, "right")
        return self.starts.take(first), self.starts.take(np.maximum(past, first))

    def slices(self, starts: Array, stops: Array) -> list["Slice"]:
        firsts = self.firsts.take(self.starts.searchsorted(starts), mode="clip") * (starts < stops)
        rows = zip(starts.tolist(), stops.tolist(), firsts.tolist(), strict=True)
        return [Slice(self.uri, self.packing, *each) for each in rows]


@dataclass(frozen=True)
class Slice:
    """Whole blocks of one spill file."""

    uri: str
    packing: Packing | None
    start: int
    stop: int
    first: int
    """Its first packed row, or the number of its first run."""

    def read(self, values: Sequence[str]) -> tuple[Columns, Mask]:
        """The rows, with one user for each run, and whether each row begins a run."""
        if self.packing:
            users, items, others = self.read_packed(values)
            begins = run_starts(users)
            ids = {"users": from_numpy(users[begins]), "causes": from_numpy(items)}
            return ids | others, begins
        file, rows = ArrayFile(self.uri), (self.start, self.stop)
        begins = file.read("begins", *rows)
        users = file.read_keys("users", self.first, self.first + int(np.count_nonzero(begins)))
        ids = {"users": users, "causes": file.read_keys("causes", *rows)}
        return ids | {role: file.read(role, *rows) for role in values}, begins

    def read_packed(self, values: Sequence[str]) -> tuple[Array, Array, dict[str, Array]]:
        """Each row's user (ascending), item and values. Rows are stored as gaps."""
        assert self.packing
        file, rows = ArrayFile(self.uri), (self.start, self.stop)
        packed = file.read("gaps", *rows).astype(np.int64)
        packed[:1] = self.first
        np.cumsum(packed, out=packed)
        others = {role: file.read(role, *rows) for role in values}
        return self.packing.users(packed), self.packing.items(packed), others


def write_spill_file(uri: str, batches: Sequence[Columns], splitters: Keys | None) -> files.Stored:
    """The batches have keys under "users" and "causes", and are emptied.

    With `splitters`, a user's shard number takes the place of its key prefix.
    """
    for batch in batches:
        if "weight" in batch:
            batch["weight"] = narrowest(batch["weight"])
    if splitters is None and (packing := _packing(batches)):
        columns, index = _packed(uri, batches, packing)
    else:
        columns, index = _run_length_encoded(uri, batches, splitters)
    return write_arrays(uri, columns | {"block_index": index.as_array()})


def _block_rows(batches: Sequence[Columns]) -> int:
    return sum(len(batch["users"]) for batch in batches) // limits().spill_blocks + 1


def _run_length_encoded(
    uri: str, batches: Sequence[Columns], splitters: Keys | None
) -> tuple[Columns, BlockIndex]:
    def prefixes_of(users: Keys) -> Array:
        return keys.prefixes(users) if splitters is None else keys.interval_of(users, splitters)

    block_rows = _block_rows(batches)
    columns = run_length_encode(batches, prefixes_of, block_rows)
    rows, prefixes = np.flatnonzero(columns["begins"]), prefixes_of(columns["users"])
    firsts = np.flatnonzero(run_starts(rows // block_rows if splitters is None else prefixes))
    starts = np.append(rows.take(firsts), len(columns["begins"]))
    lows, highs = (extreme.reduceat(prefixes, firsts) for extreme in (np.minimum, np.maximum))
    return columns, BlockIndex(uri, None, 0, starts, lows, highs, firsts)


def _packing(batches: Sequence[Columns]) -> Packing | None:
    def extremes(name: str) -> tuple[int, int]:
        arrays = [to_numpy(batch[name]) for batch in batches]
        return min(int(a.min()) for a in arrays), max(int(a.max()) for a in arrays)

    if keys.is_integer(batches[0]["users"]) and keys.is_integer(batches[0]["causes"]):
        return Packing.fitting(extremes("users"), extremes("causes"))
    return None


def _packed(uri: str, batches: Sequence[Columns], packing: Packing) -> tuple[Columns, BlockIndex]:
    packed, filled = np.empty(sum(len(batch["users"]) for batch in batches), np.int64), 0
    for batch in batches:
        users, items = to_numpy(batch.pop("users")), to_numpy(batch.pop("causes"))
        packing.pack(users, items, packed[filled : filled + len(users)])
        filled += len(users)
    values = tables.concatenate(batches)
    for batch in batches:
        batch.clear()
    if values:
        packed, values = sort_with(packed, values, packing.item_bits)
    else:  # Repeats merge already here, since one guest id can hold half the rows of an event log.
        packed = sorted_distinct(packed)

    rows = len(packed)
    starts = np.append(np.arange(0, rows, rows // limits().spill_blocks + 1), rows)
    firsts, lasts = packed[starts[:-1]], packed[starts[1:] - 1]
    lows, highs = packing.users(firsts), packing.users(lasts)
    index = BlockIndex(uri, packing, filled - rows, starts, lows, highs, firsts)
    return {"gaps": _gaps(packed), **values}, index


def _gaps(packed: Array) -> Array:
    """Each value less the one before, and 0 first: as int32, unless the ids are sparse."""
    gaps, narrow = np.zeros(len(packed), np.int32), np.iinfo(np.int32)
    step = limits().merge_rows
    for begin in range(1, len(packed), step):
        some = np.diff(packed[begin - 1 : begin + step])
        if some.min() < narrow.min or some.max() > narrow.max:
            return np.diff(packed, prepend=packed[0])
        gaps[begin : begin + step] = some
    return gaps


def run_length_encode(
    batches: Sequence[Columns], prefixes_of: Callable[[Keys], Array], longest: int
) -> Columns:
    """All rows by their user's key prefix. "begins" flags the first row of each run, and "users"
    has one key for each run.

    A run has at most `longest` rows, and a user may have several. The batches are emptied.
    Each is ordered alone and they are merged a piece at a time, so that keys move within the cache.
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
