"""Rows as the jobs take them, whatever they were read from."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from reco.errors import InputError
from reco.inputs import id_values, values
from reco.inputs.columns import Found
from reco.inputs.id_values import BadValue
from reco.inputs.times import times
from reco.storage import buffers

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_MERGED_BYTES = 16 << 20


@dataclass(frozen=True)
class Batch:
    arrays: dict[str, Any]
    """By role, without nulls. In a batch of no rows, they may be of the null type."""
    skipped: int
    """Rows removed for a missing id."""
    faults: dict[str, str]
    """By role: why its ids are refused, unless another batch holds real text in that role."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.arrays.values())))


def make_batch(
    raw: Mapping[str, Any], rows: int, found: Sequence[Found], where: str, *, from_text: bool
) -> Batch:
    """Check and convert `rows` rows. `raw` has, by role, the columns that are in the file."""
    arrays, faults = {}, {}
    try:
        for each in found:
            role = each.column.role
            array = arrays[role] = _plain(raw[role]) if role in raw else _folder_column(each)
            if each.column.kind == "id":
                converted = _ids(array, each, from_text or role not in raw)
                arrays[role] = converted.array
                if converted.fault:
                    faults[role] = f"{where}, column {each.name!r}: {converted.fault}"
            if role not in raw:
                arrays[role] = pa.repeat(arrays[role][0], rows)

        keep = _has_all_ids(arrays, found)
        kept = rows if keep is None else keep.true_count
        if kept == 0:
            return Batch(dict.fromkeys(arrays, pa.nulls(0)), rows, {})
        if keep is not None and from_text:
            # Afresh, so that a skipped row such as "Total," has no say in the type of the ids.
            raw = {role: array.filter(keep) for role, array in raw.items()}
            return replace(make_batch(raw, kept, found, where, from_text=True), skipped=rows - kept)
        if keep is not None:
            arrays = {role: array.filter(keep) for role, array in arrays.items()}
        for each in found:
            if each.column.kind != "id":
                arrays[each.column.role] = _converted(arrays[each.column.role], each, from_text)
    except BadValue as error:
        raise InputError(f"{where}, column {each.name!r} ({each.column.flag}): {error}") from None
    return Batch(arrays, rows - kept, faults)


def _ids(array: Any, found: Found, from_text: bool) -> id_values.Ids:
    if not from_text:
        return id_values.stored_ids(array)
    if found.column.keeps_spelling:
        return id_values.stored_ids(id_values.trimmed(array))
    return id_values.typed_ids(array)


def _plain(array: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        return _plain(array.dictionary).take(array.indices)
    if array.type in (pa.string_view(), pa.binary_view()):
        return array.cast(
            pa.large_string() if array.type == pa.string_view() else pa.large_binary()
        )
    return array


def _folder_column(found: Found) -> Any:
    return buffers.from_texts([(found.folder_value or "").replace(_HIVE_NULL, "")])


def _has_all_ids(arrays: dict[str, Any], found: Sequence[Found]) -> Any | None:
    """A flag for each row, or None if no id is missing."""
    ids = [arrays[each.column.role] for each in found if each.column.kind == "id"]
    present = [array.is_valid() for array in ids if array.null_count]
    if not present:
        return None
    import pyarrow.compute as pc

    return functools.reduce(pc.and_, present)


def _converted(array: Any, found: Found, from_text: bool) -> Any:
    match found.column.kind:
        case "weight":
            return values.weights(array)
        case "time":
            return times(array, found.column.time_format)
        case "vector":
            return values.vectors(array)
    return id_values.trimmed(array) if from_text else values.texts(array)


def merge_small(batches: Iterable[Batch], batch_rows: int, small_rows: int) -> Iterator[Batch]:
    """Join runs of small batches of the same types, since a job pays for each batch."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        is_full = rows + batch.rows > batch_rows or size > _MOST_MERGED_BYTES
        if held and (is_full or batch.rows >= small_rows or _form(batch) != _form(held[0])):
            yield _joined(held)
            held, rows, size = [], 0, 0
        if batch.rows >= small_rows:
            yield batch
        else:
            held.append(batch)
            rows += batch.rows
            size += sum(array.nbytes for array in batch.arrays.values())
    if held:
        yield _joined(held)


def _form(batch: Batch) -> list[tuple[Any, bool]]:
    return [(array.type, role in batch.faults) for role, array in batch.arrays.items()]


def _joined(batches: Sequence[Batch]) -> Batch:
    first = batches[0]
    if len(batches) == 1:
        return first
    arrays = {role: pa.concat_arrays([b.arrays[role] for b in batches]) for role in first.arrays}
    return Batch(arrays, sum(batch.skipped for batch in batches), first.faults)
