"""Bringing each user's rows together, in shards that are ranges of user ids.

A shard is one slice of every spill file. The scan's files usually serve. They do not where a
column's id types differ, or where text ids start alike; then a second pass over the input writes
new ones in order of shard.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from reco.engine.node_cache import Broadcast
from reco.engine.partition_plan import memory_remedy
from reco.engine.stages import Run
from reco.errors import InputError
from reco.kernels.ragged import offsets_of
from reco.matrix import tables
from reco.matrix.scan import (
    PieceGroup,
    Roles,
    Scan,
    reading_seconds,
    rows_of,
    spill_bytes,
    write_spill_files,
)
from reco.matrix.spill_files import BlockIndex, Packing, Slice
from reco.storage import files, keys
from reco.storage.buffers import from_numpy, to_numpy
from reco.storage.files import concurrently
from reco.types import Array, IdType, Keys, Mask

# The peak of the index stage, which needs the most.
_BYTES_PER_ROW, _BYTES_PER_VALUE = 64, 32
_SECONDS_PER_ROW = 8e-8
# A second pass costs about as much as reading the spill files this many times.
_MOST_READS_PER_ROW = 1.5
# Splitters come from a sample, so a shard may be somewhat larger than planned.
_MOST_OVER_PLAN = 1.5

R = TypeVar("R")


@dataclass(frozen=True)
class Shard:
    number: int
    catalogue: Broadcast[Keys]
    items: int
    splitters: Keys
    """The one below the shard, unless it is the first, and the one above, unless it is the last."""
    slices: tuple[Slice, ...]
    """Their ends may hold other shards' users."""
    packing: Packing | None
    """Given where every file is packed, so that user ids can serve as their own codes."""
    values: tuple[str, ...]
    repeats: int
    """Duplicate rows that the scan dropped. Set on the first shard only, to count them once."""
    choose_rows: "RowChoice | None" = None

    @property
    def own_interval(self) -> int:
        """How many of `splitters` are at or below this shard's users."""
        return min(self.number, 1)


@dataclass(frozen=True)
class ShardRows:
    """A shard's rows in no order, and with repeats."""

    pairs: Array
    """int64: a user code above an item index, as `packing` says. Codes sort as the ids do."""
    packing: Packing
    users: Keys | None
    """The key of each code, or None where the code is the key less `packing.user_base`."""
    values: dict[str, Array]
    """A "weight" may be in any type that holds it exactly."""

    @property
    def user_codes(self) -> Array:
        codes: Array = self.pairs >> self.packing.item_bits
        return codes

    def where(self, kept: Mask) -> "ShardRows":
        values = {role: array[kept] for role, array in self.values.items()}
        return replace(self, pairs=self.pairs[kept], values=values)

    def keys_of(self, codes: Array) -> Keys:
        if self.users is None:
            return from_numpy(codes + self.packing.user_base)
        return keys.take(self.users, codes)


RowChoice = Callable[[Shard, ShardRows], ShardRows]
"""Leaves rows out as a shard is read, by a rule that may need all of a user's rows at once."""


def read_shard(shard: Shard) -> ShardRows:
    rows = _read_packed(shard, shard.packing) if shard.packing else _read_keyed(shard)
    return shard.choose_rows(shard, rows) if shard.choose_rows else rows


def _read_keyed(shard: Shard) -> ShardRows:
    slices, begins = zip(*(each.read(shard.values) for each in shard.slices), strict=True)
    items = keys.indexes_in(shard.catalogue.load(), (rows.pop("causes") for rows in slices))
    users, codes = keys.encode(pa.chunked_array([rows.pop("users") for rows in slices]))
    codes = codes.take(offsets_of(np.concatenate(begins))[1:] - 1)

    is_own = keys.interval_of(users, shard.splitters) == shard.own_interval
    own = np.flatnonzero(is_own.take(codes))
    packing = Packing(0, 0, shard.items.bit_length())
    pairs = packing.pack(codes.take(own), items.take(own), np.empty(len(own), np.int64))
    return ShardRows(pairs, packing, users, tables.take(tables.concatenate(slices), own))


def _read_packed(shard: Shard, packing: Packing) -> ShardRows:
    pairs = np.empty(sum(each.stop - each.start for each in shard.slices), np.int64)
    values: list[dict[str, Array]] = []

    def pack_users_and_yield_items() -> Iterator[Keys]:
        filled = 0
        for each in shard.slices:
            users, items, others = each.read_packed(shard.values)
            cuts = [0, *users.searchsorted(to_numpy(shard.splitters)).tolist(), len(users)]
            own = slice(*cuts[shard.own_interval : shard.own_interval + 2])
            np.subtract(users[own], packing.user_base, out=pairs[filled:][: own.stop - own.start])
            filled += own.stop - own.start
            values.append({role: array[own] for role, array in others.items()})
            yield from_numpy(items[own])

    indexes = keys.indexes_in(shard.catalogue.load(), pack_users_and_yield_items())
    pairs = pairs[: len(indexes)]
    pairs <<= packing.item_bits
    pairs |= indexes
    return ShardRows(pairs, packing, None, tables.concatenate(values))


class Shuffle(Sequence[Shard]):
    """The shards. Their number is planned at once, but they are made only when one is needed."""

    def __init__(self, run: Run, scanned: Scan) -> None:
        self.run, self.scanned = run, scanned
        values = len(scanned.roles.values)
        self._row_bytes = _BYTES_PER_ROW + _BYTES_PER_VALUE * values + 3 * scanned.key_bytes
        most, least = max(run.plan.memory // self._row_bytes, 1), run.plan.least_rows
        count = run.plan.count(scanned.rows, most=most, least=least, per_worker=4)
        places = np.arange(1, count) * len(scanned.sample) // count
        self.splitters = keys.union([keys.take(scanned.sample, places)])
        """Shard i holds the users from splitter i − 1 up to, but not including, splitter i."""
        self.choose_rows: RowChoice | None = None
        """Once set, later stages read only the rows that it keeps."""

    def __len__(self) -> int:
        return len(self.splitters) + 1

    def __getitem__(self, number: Any) -> Any:
        return replace(self._shards[number], choose_rows=self.choose_rows)

    def map(
        self,
        stage: str,
        function: Callable[[Shard, str], R],
        uri_of: Callable[[int], str] | None = None,
    ) -> list[R]:
        """`Run.map` over the shards."""
        seconds = self.scanned.rows * _SECONDS_PER_ROW
        return self.run.map(stage, function, self, seconds=seconds, uri_of=uri_of)

    def discard(self) -> None:
        """Free the disk. Should a stage need rebuilding, a second pass gives the same shards."""
        self.run.discard("shuffle")
        self._discard_scans_spill_files()

    def _discard_scans_spill_files(self) -> None:
        self.run.trim("scan", self.scanned.results, lambda each: replace(each, spill_files=[]))

    @cached_property
    def _shards(self) -> list[Shard]:
        scanned = self.scanned
        indexes, bounds = self._sliced()
        self._refuse_giant_user(int(np.diff(bounds, axis=1).sum(axis=0).max()))
        catalogue = Broadcast.write(self.run.uri("shuffle", "catalogue"), scanned.catalogue)
        packings = self._packings(indexes)
        by_file = [index.slices(*own) for index, own in zip(indexes, bounds, strict=True)]
        shards = []
        for number, slices in enumerate(zip(*by_file, strict=True)):
            beside = np.arange(max(number - 1, 0), min(number + 1, len(self.splitters)))
            shard = Shard(
                number,
                catalogue,
                len(scanned.catalogue),
                keys.take(self.splitters, beside),
                # Even an empty shard keeps one slice, which gives its columns their types.
                tuple(each for each in slices if each.start < each.stop) or slices[:1],
                packings[number],
                scanned.roles.values,
                0 if number else sum(index.repeats for index in indexes),
            )
            shards.append(shard)
        return shards

    def _sliced(self) -> tuple[list[BlockIndex], Array]:
        """The spill files, and the shards' rows in them, shaped (files, start and stop, shards)."""
        indexes = concurrently(BlockIndex.read, self.scanned.spill_files)
        prefixes, extremes = keys.prefixes(self.splitters), np.iinfo(np.int64)
        ranges = np.insert(prefixes, 0, extremes.min), np.append(prefixes, extremes.max)
        bounds = np.array([index.bounds(*ranges) for index in indexes])
        if indexes and np.diff(bounds, axis=1).sum() <= _MOST_READS_PER_ROW * self.scanned.rows:
            return indexes, bounds
        self._discard_scans_spill_files()
        indexes = concurrently(BlockIndex.read, self._second_pass())
        numbers = np.arange(len(self))
        return indexes, np.array([index.bounds(numbers, numbers) for index in indexes])

    def _packings(self, indexes: list[BlockIndex]) -> list[Packing | None]:
        """For each shard. Its users are counted from its own lowest, which leaves more bits."""
        if not all(index.packing for index in indexes):
            return [None] * len(self)
        lows = [min(int(index.lows[0]) for index in indexes), *self.splitters.to_pylist()]
        highs = [*lows[1:], max(int(index.highs[-1]) for index in indexes)]
        items = 0, len(self.scanned.catalogue) - 1
        return [Packing.fitting(users, items) for users in zip(lows, highs, strict=True)]

    def _refuse_giant_user(self, largest_shard_rows: int) -> None:
        """One user's rows cannot be split between shards."""
        run, scanned, needed = self.run, self.scanned, largest_shard_rows * self._row_bytes
        run.workers.make_room(int(needed / _MOST_OVER_PLAN) + 1)
        if needed > _MOST_OVER_PLAN * max(run.workers.memory, run.plan.memory):
            users, codes = keys.encode(scanned.sample)
            id_type = scanned.id_types[scanned.roles.sharded]
            [name] = keys.names(users, np.array([np.bincount(codes).argmax()]), id_type)
            raise InputError(
                f"The id {name!r} has up to {largest_shard_rows:,} rows, which one task must hold. "
                f"Leave it out of the input, or {memory_remedy(run.workers, needed)}."
            )

    def _second_pass(self) -> list[str]:
        run, scanned = self.run, self.scanned
        spill = partial(_spill, scanned.roles, scanned.id_types, self.splitters, spill_bytes(run))
        seconds, on_driver = reading_seconds(scanned.rows), scanned.on_driver
        spilled = run.map("shuffle", spill, scanned.groups, seconds=seconds, on_driver=on_driver)
        return [file.uri for each in spilled for file in each]


def _spill(
    roles: Roles,
    id_types: dict[str, IdType],
    splitters: Keys,
    spill_bytes: int,
    group: PieceGroup,
    uri: str,
) -> list[files.Stored]:
    rows = (rows_of(batch, roles, id_types) for batch in group.batches() if batch.rows)
    return write_spill_files(uri, rows, spill_bytes, splitters)
