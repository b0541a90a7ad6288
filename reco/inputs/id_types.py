"""One id type for a column, from what each of its batches turned out to hold."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.progress import say
from reco.storage import buffers, ids

# Not a type of its own: these ids can join signed ones as int64, where other uint64 ids cannot.
_SMALL_UINT64 = "uint64 below 2^63"
_PLACEHOLDER = "(?i:NULL|NaN|NA)"
_NUMBER_OR_PLACEHOLDER = f"^(-?[0-9]+|{_PLACEHOLDER})$"


@dataclass(frozen=True)
class Seen:
    type_name: str
    fault: str | None = None
    placeholder: str | None = None
    """A word such as NULL, where the ids are otherwise numbers."""
    has_words: bool = False
    """Whether there is other text than that."""


def seen(batch: Batch, role: str) -> Seen:
    array = batch.arrays[role]
    if array.type == pa.uint64() and buffers.to_numpy(array).max(initial=0) < 1 << 63:
        return Seen(_SMALL_UINT64)
    words = _words(array) if ids.is_text(array.type) else (None, False)
    return Seen(ids.type_name(array.type), batch.faults.get(role), *words)


def _words(texts: Any) -> tuple[str | None, bool]:
    """`Seen.placeholder` and `Seen.has_words`. Real text and plain digits both show at once."""
    for first in texts[:16].cast(pa.large_binary()).to_pylist():
        if not re.match(_NUMBER_OR_PLACEHOLDER.encode(), first):
            return None, True
    if buffers.offsets_and_bytes(texts)[1].max(initial=0) <= ord("9"):
        return None, False
    import pyarrow.compute as pc

    if pc.match_substring_regex(texts, _NUMBER_OR_PLACEHOLDER).false_count:
        return None, True
    found = texts.filter(pc.match_substring_regex(texts, _PLACEHOLDER))
    return (found[0].as_py() if len(found) else None), False


def settle(seen: Iterable[Seen]) -> Any:
    """The column's id type. A fault is raised unless some batch held real text."""
    distinct = set(seen)
    names = {each.type_name for each in distinct if not each.fault} - {"null"}
    types = {ids.type_named(name) for name in names - {_SMALL_UINT64}}
    if faults := sorted(each.fault for each in distinct if each.fault):
        if all(map(ids.is_numeric, types)):
            raise InputError(faults[0])
        types.add(pa.string())
    placeholders = sorted(each.placeholder for each in distinct if each.placeholder)
    if placeholders and not any(each.has_words for each in distinct):
        say(
            f"An id column holds numbers and {placeholders[0]!r}, which counts as an id and makes "
            "the column text. If it marks a missing id, leave those fields empty."
        )
    if _SMALL_UINT64 in names:
        types.add(pa.uint64() if all(map(pa.types.is_unsigned_integer, types)) else pa.int64())
    return ids.common_type(types)
