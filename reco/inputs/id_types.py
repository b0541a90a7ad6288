"""One id type for a column, from what each of its batches turned out to hold."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.storage import buffers, ids
from reco.types import IdType

# Not a type of its own: these ids can join signed ones as int64, where other uint64 ids cannot.
_SMALL_UINT64 = "uint64 below 2^63"


@dataclass(frozen=True)
class Seen:
    type_name: str
    fault: str | None = None


def seen(batch: Batch, role: str) -> Seen:
    array = batch.arrays[role]
    if array.type == pa.uint64() and buffers.to_numpy(array).max(initial=0) < 1 << 63:
        return Seen(_SMALL_UINT64)
    return Seen(ids.type_name(array.type), batch.faults.get(role))


def settle(seen: Iterable[Seen]) -> IdType:
    """The column's id type. A fault is raised unless some batch held real text."""
    distinct = set(seen)
    names = {each.type_name for each in distinct if not each.fault} - {"null"}
    types = {ids.type_named(name) for name in names - {_SMALL_UINT64}}
    if faults := sorted(each.fault for each in distinct if each.fault):
        if all(map(ids.is_numeric, types)):
            raise InputError(faults[0])
        types.add(pa.string())
    if _SMALL_UINT64 in names:
        types.add(pa.uint64() if all(map(pa.types.is_unsigned_integer, types)) else pa.int64())
    return ids.common_type(types)
