"""Rows as the jobs take them, whatever they were read from, and the bound on a batch's bytes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs.evidence import Evidence
from reco.storage import buffers, ids
from reco.types import Array

BATCH_BYTES = 16 << 20

_WITH_OFFSETS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEW_BYTES = 16
_OTHER_END = {"user": "item", "item": "user"}


@dataclass(frozen=True)
class Batch:
    arrays: dict[str, pa.Array]
    """By role, without nulls. In a batch of no rows, they may be of the null type."""
    skipped: int
    """Rows removed for a missing id."""
    faults: dict[str, str]
    """By role: why its ids are refused, unless another batch holds real text in that role."""
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def rows(self) -> int:
        return len(next(iter(self.arrays.values())))

    def mirrored(self) -> "Batch":
        """The same edges from `item` to `user`. A loop is its own reverse, so here it weighs 0."""
        arrays = {role: self.arrays[_OTHER_END.get(role, role)] for role in self.arrays}
        if "weight" in arrays and self.rows:
            id_type = ids.common_type([arrays[end].type for end in _OTHER_END])
            differ = pc.not_equal(*(ids.to_keys(arrays[end], id_type) for end in _OTHER_END))
            weights = buffers.to_numpy(arrays["weight"]) * buffers.to_numpy(differ)
            arrays["weight"] = buffers.from_numpy(weights)
        return Batch(arrays, 0, {_OTHER_END[role]: fault for role, fault in self.faults.items()})


def merge_small(batches: Iterable[Batch], batch_rows: int, small_rows: int) -> Iterator[Batch]:
    """Join runs of small batches of the same types, since a job pays for each batch."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        own_size = sum(array.nbytes for array in batch.arrays.values())
        is_full = rows + batch.rows > batch_rows or size + own_size > BATCH_BYTES
        if held and (is_full or batch.rows >= small_rows or _form(batch) != _form(held[0])):
            yield _joined(held)
            held, rows, size = [], 0, 0
        if batch.rows >= small_rows:
            yield batch
        else:
            held.append(batch)
            rows += batch.rows
            size += own_size
    if held:
        yield _joined(held)


def _form(batch: Batch) -> list[tuple[pa.DataType, bool]]:
    return [(array.type, role in batch.faults) for role, array in batch.arrays.items()]


def _joined(batches: Sequence[Batch]) -> Batch:
    first, evidence = batches[0], Evidence()
    if len(batches) == 1:
        return first
    for batch in batches:
        evidence.merge(batch.evidence)
    arrays = {role: pa.concat_arrays([b.arrays[role] for b in batches]) for role in first.arrays}
    return Batch(arrays, sum(batch.skipped for batch in batches), first.faults, evidence)


def value_bytes(array: pa.Array) -> Array:
    """The decoded bytes of each value, or one number for them all. Nothing is decoded."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return value_bytes(array.storage)
    if pa.types.is_dictionary(kind):
        entries = value_bytes(array.dictionary)
        if len(entries) <= 1 or entries.max() <= 64:  # So short that the longest will do.
            return np.array([entries.max(initial=0)])
        return entries.take(buffers.to_numpy(array.indices), mode="clip")
    if kind in _WITH_OFFSETS:
        lengths: Array = np.diff(buffers.offsets_and_bytes(array)[0]) + 4
        return lengths
    if kind in (pa.string_view(), pa.binary_view()) and len(array):
        views = np.frombuffer(
            array.buffers()[1], np.uint32, 4 * len(array), _VIEW_BYTES * array.offset
        )
        return views[::4] + 8  # A view starts with its value's length.
    return np.array([-(-array.nbytes // max(len(array), 1))])


def cuts(
    arrays: Iterable[pa.Array], rows: int, more_per_row: int, most_rows: int
) -> Iterator[tuple[int, int]]:
    """The start and length of consecutive slices that decode to about `BATCH_BYTES` at most."""
    sizes = [value_bytes(array) for array in arrays]
    widest = more_per_row + sum(int(each.max(initial=0)) for each in sizes)
    if rows * widest <= BATCH_BYTES and rows <= most_rows:
        yield 0, rows
        return
    ends = np.cumsum(sum(sizes, np.full(rows, more_per_row, np.int64)))
    start = 0
    while start < rows:
        limit = (ends[start - 1] if start else 0) + BATCH_BYTES
        stop = min(max(int(ends.searchsorted(limit, "right")), start + 1), start + most_rows)
        yield start, stop - start
        start = stop
