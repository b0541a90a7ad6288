"""Rows as the jobs take them, whatever they were read from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from reco.inputs import sizes
from reco.inputs.evidence import Evidence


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


def merge_small(batches: Iterable[Batch], batch_rows: int, small_rows: int) -> Iterator[Batch]:
    """Join runs of small batches of the same types, since a job pays for each batch."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        own_size = sum(array.nbytes for array in batch.arrays.values())
        is_full = rows + batch.rows > batch_rows or size + own_size > sizes.BATCH_BYTES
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
