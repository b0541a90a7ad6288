"""Id columns as they were stored or typed, turned into arrays of an id type. Missing is null."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs.columns import Column
from reco.storage import buffers, ids
from reco.types import Mask

MAX_ID_BYTES = 4096

MISSING_TEXTS = ["", "\\N"]
"""Missing even with `--text-ids`."""
FORMULA = r"^'*([\t\r]|\s*[-=+@＝＋－＠])"
"""Text that a spreadsheet would run, after any apostrophes. `reco export` adds one more."""
MISSING_WORDS = (
    *("", "\\n", "null", "(null)", "<null>", "[null]", "na", "n/a", "<na>", "nan", "nat", "nil"),
    *("none", "(none)", "undefined", "(not set)"),
    *("#n/a", "#null!", "#ref!", "#value!", "#name?", "#div/0!", "#num!"),
)
"""What other tools write for a missing value, in lower case."""
_UNKNOWN_USERS = ("guest", "anonymous")
_WHOLE = "(0|-?[1-9][0-9]*)"
_FRACTION = r"^[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)|[0-9]+([.,][0-9]+)?[eE][-+]?[0-9]+)$"
_NOT_EXACT = (
    "is a fraction, has an exponent or is a float too large to be exact (the limit is {limit:,}), "
    "so it cannot be an id. Check the choice of column, or {remedy}."
)


class BadValue(Exception):
    """What is wrong with a column. The caller adds which column it is, and of which file."""


@dataclass(frozen=True)
class Ids:
    array: pa.Array
    fault: str | None = None
    """Why these ids are refused unless the column holds real text somewhere else."""


def ids_of(array: pa.Array, column: Column, is_typed: bool) -> Ids:
    """The ids of a decoded array. `is_typed` says that it comes from text, not from a schema."""
    if not ids.is_text(array.type):
        return stored_ids(array)
    if not is_typed or column.keeps_spelling:
        return stored_ids(_without_words(trimmed(array) if is_typed else array, column))
    if (integers := _as_integers(array)) is not None:
        return Ids(integers)
    return typed_ids(_without_words(trimmed(array), column))


def lacks_id(array: pa.Array, column: Column, is_typed: bool) -> Mask:
    """Where `ids_of` would give null. No id is checked."""
    if ids.is_text(array.type):
        array = _without_words(trimmed(array) if is_typed else array, column)
    return is_missing(array)


def _without_words(texts: pa.Array, column: Column) -> pa.Array:
    """Null in place of each word for "missing", in any letter case."""
    offsets, data = buffers.offsets_and_bytes(texts)
    if column.keeps_spelling or not len(data):
        return texts
    words = [*MISSING_WORDS[2:], *_UNKNOWN_USERS * (column.flag == "--user-column")]
    # Hashing every id would cost as much as reading it. Two bytes rule out nearly all.
    may_start, may_end = np.zeros((2, 256), bool)
    for word in (*words, *map(str.upper, words)):
        may_start[ord(word[0])] = may_end[ord(word[-1])] = True
    rows = np.flatnonzero(may_end.take(data.take(offsets[1:] - 1, mode="clip")))
    rows = rows[may_start.take(data.take(offsets[rows], mode="clip"))]
    suspects = pc.ascii_lower(texts.take(buffers.from_numpy(rows)))
    is_word = np.zeros(len(texts), bool)
    is_word[rows] = buffers.to_numpy(pc.is_in(suspects, buffers.from_texts(words)))
    return _without(texts, buffers.from_numpy(is_word))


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
    if kind in (pa.string_view(), pa.binary_view()):
        return stored_ids(array.cast(pa.large_string() if ids.is_text(kind) else pa.large_binary()))
    if ids.is_text(kind) or kind in (pa.binary(), pa.large_binary()):
        return Ids(_checked_texts(array))
    if pa.types.is_fixed_size_binary(kind):
        _check_length(kind.byte_width, array[:1])
        return Ids(array)
    raise BadValue(f"it holds {kind}, but ids are integers, text, bytes or UUIDs.")


def is_missing(array: pa.Array) -> Mask:
    """Where a value is null, NaN, empty or `\\N`. Text is trimmed already."""
    missing = buffers.to_numpy(array.is_null(nan_is_null=True))
    if ids.is_text(array.type) or array.type in (pa.binary(), pa.large_binary()):
        words = buffers.from_texts(MISSING_TEXTS).cast(array.type)
        missing = missing | buffers.to_numpy(pc.is_in(array, words))
    return missing


def _from_floats(array: pa.Array) -> pa.Array:
    values = buffers.to_numpy(array)
    missing = buffers.to_numpy(array.is_null(nan_is_null=True))
    limit = 2 ** (np.finfo(values.dtype).nmant + 1)
    with np.errstate(invalid="ignore"):
        exact = missing | ((np.abs(values) < limit) & (values == np.trunc(values)))
        if not exact.all():
            reason = _NOT_EXACT.format(limit=limit - 1, remedy="export the ids as integers or text")
            raise BadValue(f"{values[exact.argmin()]} {reason}")
        return _without(buffers.from_numpy(values.astype(np.int64)), buffers.from_numpy(missing))


def _from_decimals(array: pa.Array) -> pa.Array:
    digits = min(max(array.type.precision - array.type.scale, 1), 38)
    try:
        return array.cast(pa.decimal128(digits, 0))
    except pa.ArrowInvalid:
        present = (value for value in array.to_pylist() if value is not None)
        value = next(v for v in present if v != v.to_integral_value() or v.adjusted() >= 38)
        raise BadValue(f"{value} is not a whole number of up to 38 digits, as ids are.") from None


def _checked_texts(array: pa.Array) -> pa.Array:
    lengths = np.diff(buffers.offsets_and_bytes(array)[0])
    if len(array) == 0:
        return array
    longest = int(lengths.argmax())
    _check_length(int(lengths[longest]), array[longest : longest + 1])
    if lengths.min() > 2:
        return array
    return _without(array, pc.is_in(array, buffers.from_texts(MISSING_TEXTS).cast(array.type)))


def _check_length(length: int, example: pa.Array) -> None:
    if length > MAX_ID_BYTES:
        raise BadValue(
            f"the id that starts {str(example.to_pylist()[0])[:40]!r} has {length:,} bytes, and "
            f"the limit is {MAX_ID_BYTES:,}. Check the choice of column, or use shorter ids."
        )


def _without(array: pa.Array, missing: pa.Array) -> pa.Array:
    if not missing.true_count:
        return array
    return pc.if_else(missing, pa.nulls(1, array.type)[0], array)


def typed_ids(texts: pa.Array) -> Ids:
    """Ids from delimited text: integers if every one is written as Python would print it.

    What an id becomes never depends on its neighbours. An integer turns back into the same text
    if the column proves to be text, so the result is the same however the input is cut.
    """
    texts = _checked_texts(trimmed(texts))
    if (buffers.offsets_and_bytes(texts)[1] == ord(".")).any():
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


def trimmed(texts: pa.Array) -> pa.Array:
    """Without the blanks around each value."""
    data = buffers.offsets_and_bytes(texts)[1].view(np.int8)
    if not (data <= ord(" ")).any():  # As signed bytes, this also finds all that is not ASCII.
        return texts
    return pc.utf8_trim(texts, " \t\N{NO-BREAK SPACE}\N{BYTE ORDER MARK}")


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
