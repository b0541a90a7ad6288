"""Id columns as they were stored or typed, turned into arrays of an id type. Missing is null."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs.columns import Column
from reco.inputs.values import MISSING_WORDS, BadValue, holds, is_missing, trimmed
from reco.storage import buffers, ids
from reco.types import Mask

MAX_ID_BYTES = 4096

FORMULA = r"^'*([\t\r]|\s*[-=+@＝＋－＠])"
"""Text that a spreadsheet would run, after any apostrophes. `reco export` adds one more."""
_UNKNOWN_USERS = ("guest", "anonymous")
_WHOLE = "(0|-?[1-9][0-9]*)"
_FRACTION = r"^[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)|[0-9]+([.,][0-9]+)?[eE][-+]?[0-9]+)$"
_NOT_EXACT = (
    "is a fraction, has an exponent or is a float too large to be exact (the limit is {limit:,}), "
    "so it cannot be an id. Check the choice of column, or {remedy}."
)


@dataclass(frozen=True)
class Ids:
    array: pa.Array
    fault: str | None = None
    """Why these ids are refused unless the column holds real text somewhere else."""


def ids_of(array: pa.Array, column: Column, is_typed: bool) -> Ids:
    """The ids of a decoded array. `is_typed` says that it comes from text, not from a schema."""
    if not ids.is_text(array.type):
        return stored_ids(array)
    if is_typed and not column.keeps_spelling and (integers := _as_integers(array)) is not None:
        return Ids(integers)
    array = trimmed(array) if is_typed else array
    array = _within_limit(_without(array, lacks_id(array, column, is_typed=False)))
    return typed_ids(array) if is_typed and not column.keeps_spelling else Ids(array)


def lacks_id(array: pa.Array, column: Column, is_typed: bool) -> Mask:
    """Where `ids_of` would give null. No id is checked."""
    words = MISSING_WORDS + _UNKNOWN_USERS * (column.flag == "--user-column")
    array = trimmed(array) if is_typed and ids.is_text(array.type) else array
    return is_missing(array, () if column.keeps_spelling else words)


def stored_ids(array: pa.Array) -> Ids:
    """Ids from a typed column. Integers pass untouched."""
    kind = array.type
    if pa.types.is_integer(kind) or kind in (pa.null(), pa.uuid()):
        return Ids(array)
    if isinstance(array, pa.ExtensionArray):
        return stored_ids(array.storage)
    if pa.types.is_floating(kind):
        return Ids(_from_floats(array))
    if pa.types.is_decimal(kind):
        return Ids(_from_decimals(array))
    if ids.is_text(kind) or kind in (pa.binary(), pa.large_binary()):
        return Ids(_within_limit(_without(array, is_missing(array))))
    if pa.types.is_fixed_size_binary(kind):
        _within_limit(array[:1].cast(pa.binary()))
        return Ids(array)
    raise BadValue(f"it holds {kind}, but ids are integers, text, bytes or UUIDs.")


def _from_floats(array: pa.Array) -> pa.Array:
    values = buffers.to_numpy(array)
    missing = buffers.to_numpy(array.is_null(nan_is_null=True))
    limit = 2 ** (np.finfo(values.dtype).nmant + 1)
    with np.errstate(invalid="ignore"):
        exact = missing | ((np.abs(values) < limit) & (values == np.trunc(values)))
        if not exact.all():
            reason = _NOT_EXACT.format(limit=limit - 1, remedy="export the ids as integers or text")
            raise BadValue(f"{values[exact.argmin()]} {reason}")
        return _without(buffers.from_numpy(values.astype(np.int64)), missing)


def _from_decimals(array: pa.Array) -> pa.Array:
    digits = min(max(array.type.precision - array.type.scale, 1), 38)
    try:
        return array.cast(pa.decimal128(digits, 0))
    except pa.ArrowInvalid:
        present = (value for value in array.to_pylist() if value is not None)
        value = next(v for v in present if v != v.to_integral_value() or v.adjusted() >= 38)
        raise BadValue(f"{value} is not a whole number of up to 38 digits, as ids are.") from None


def _within_limit(array: pa.Array) -> pa.Array:
    lengths = np.diff(buffers.offsets_and_bytes(array)[0])
    if lengths.max(initial=0) > MAX_ID_BYTES:
        raise BadValue(
            f"the id that starts {str(array[int(lengths.argmax())].as_py())[:40]!r} has "
            f"{lengths.max():,} bytes, and the limit is {MAX_ID_BYTES:,}. Check the choice of "
            "column, or use shorter ids."
        )
    return array


def _without(array: pa.Array, missing: Mask) -> pa.Array:
    if not missing.any():
        return array
    return pc.if_else(buffers.from_numpy(missing), pa.nulls(1, array.type)[0], array)


def typed_ids(texts: pa.Array) -> Ids:
    """Ids from delimited text: integers if every one is written as Python would print it.

    What an id becomes never depends on its neighbours. An integer turns back into the same text
    if the column proves to be text, so the result is the same however the input is cut.
    """
    if holds(texts, b"."):
        texts = without_zero_fractions(texts)
    if (integers := _as_integers(texts)) is not None:
        return Ids(integers)

    for sample in (texts[:64], texts):  # Real text nearly always shows at once.
        fractions = pc.match_substring_regex(sample, _FRACTION)
        if _as_integers(sample.filter(pc.invert(fractions))) is None:
            return Ids(texts)
    value = texts.filter(fractions)[0].as_py()
    reason = _NOT_EXACT.format(limit=2**53 - 1, remedy="give --text-ids to keep the ids as typed")
    return Ids(texts, f"{value} {reason}")


def _as_integers(texts: pa.Array) -> pa.Array | None:
    try:
        texts[:1].cast(pa.int64())  # A cast that fails still visits every value.
        integers = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    # Arrow also accepts 007, -0 and 0x10. Each begins with a zero, after the sign if it has one.
    offsets, data = buffers.offsets_and_bytes(texts)
    if len(data) == 0:
        return integers
    rows = np.flatnonzero(data.take(offsets[:-1], mode="clip") <= ord("0"))
    starts, ends = offsets[rows], offsets[rows + 1]
    negative = data.take(starts, mode="clip") == ord("-")
    padded = (data.take(starts + negative, mode="clip") == ord("0")) & (ends - starts > 1)
    return None if padded.any() else integers


def without_zero_fractions(texts: pa.Array) -> pa.Array:
    """17850.0 as 17850, as far as a float is exact."""
    is_whole = pc.match_substring_regex(texts, rf"^{_WHOLE}\.0+$")
    if not is_whole.true_count:
        return texts
    digits = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
    numbers = pc.if_else(is_whole, digits, buffers.text_scalar("inf")).cast(pa.float64())
    exact = np.abs(buffers.to_numpy(numbers)) < 2**53
    return pc.if_else(pc.and_(is_whole, buffers.from_numpy(exact)), digits, texts)
