"""Weight, text and vector columns, checked and brought to one type each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs.id_values import BadValue, trimmed
from reco.storage import buffers, ids

# With three digits after it, a comma might as well group thousands.
_DECIMAL_COMMA = r"^(?:(0),([0-9]+)|([0-9]+),([0-9]{1,2}|[0-9]{4,}))$"
_GROUPED = r"^[1-9][0-9]{0,2}\.[0-9]{3}\b"
_UNCLEAR = "is unclear. Write all weights like 1234.5, with no digit grouping."
_TRIED_FIRST = 256


def first_refused(texts: pa.Array, target: pa.DataType) -> str:
    """The first value of an array that cannot be cast to `target`."""
    while len(texts) > 1:
        half = len(texts) // 2
        try:
            texts[:half].cast(target)
            texts = texts[half:]
        except pa.ArrowInvalid:
            texts = texts[:half]
    return str(texts[0].as_py())


def weights(array: pa.Array, signed: bool = False) -> pa.Array:
    """Finite float64 values, from 0 up unless they are `signed`."""
    rule = "A weight is a finite number from 0 up; correct that row, or leave it out by --where."
    rule = "A score is a finite number; correct that row." if signed else rule
    kind = array.type
    if array.null_count:
        raise BadValue(f"a weight is missing. {rule}")
    if ids.is_text(kind):
        array = _numbers(trimmed(array.cast(pa.string())), rule)
    elif not (ids.is_numeric(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
        raise BadValue(f"it holds {kind}, but weights are numbers.")
    array = array.cast(pa.float64(), safe=False)
    values = buffers.to_numpy(array)
    valid = np.isfinite(values) & (signed | (values >= 0))
    if not valid.all():
        value = values[valid.argmin()]
        raise BadValue(f"{value:g} is {'negative' if np.isfinite(value) else 'not finite'}. {rule}")
    return array


def with_decimal_points(texts: pa.Array) -> pa.Array:
    """Respell `2,5` as `2.5`. `1,234` could be either of two numbers, and stays as it is."""
    return pc.replace_substring_regex(texts, _DECIMAL_COMMA, r"\1\3.\2\4")


def grouped_by_points(texts: pa.Array) -> str | None:
    """The first value like `1.200`, which beside decimal commas may well be 1200."""
    grouped = texts.filter(pc.match_substring_regex(texts, _GROUPED))
    return str(grouped[0].as_py())[:60] if len(grouped) else None


def grouping_doubt(texts: pa.Array) -> str | None:
    """A warning, if some values have a point and every one of those is like `1.200`."""
    for some in (texts[:_TRIED_FIRST], texts):  # Real fractions nearly always show at once.
        pointed = trimmed(some.filter(pc.match_substring(some, ".")).cast(pa.string()))
        if pc.match_substring_regex(pointed, _GROUPED).false_count:
            return None
    return read_as_fraction(pointed[0].as_py()[:60]) if len(pointed) else None


def read_as_fraction(value: str) -> str:
    return (
        f"{value!r} was read as a fraction. If its point groups digits, write the numbers with no "
        "digit grouping."
    )


def _numbers(texts: pa.Array, rule: str) -> pa.Array:
    if (buffers.offsets_and_bytes(texts)[1] == ord(",")).any():
        if grouped := grouped_by_points(texts):
            raise BadValue(f"beside decimal commas, {grouped!r} {_UNCLEAR}")
        texts = with_decimal_points(texts)
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        value = first_refused(texts, pa.float64())
    if value in ("", "\\N"):
        raise BadValue(f"a weight is missing. {rule}")
    if "," in value:
        raise BadValue(f"{value[:60]!r} {_UNCLEAR}")
    raise BadValue(f"{value[:60]!r} is not a number. {rule}")


def texts(array: pa.Array) -> pa.Array:
    """Strings, empty where the value is missing."""
    try:
        array = array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise BadValue(f"it holds {array.type}, which cannot be read as text.") from None
    if array.null_count:
        return pc.coalesce(array, buffers.text_scalar(""))
    return array


def ordinals(array: pa.Array) -> pa.Array:
    """The int64 values of a column that only says what came first."""
    if array.null_count:
        raise BadValue("a value is missing. Correct that row, or leave it out by --where.")
    if pa.types.is_temporal(array.type):
        raise BadValue("it holds times. Give it as --time-column.")
    if ids.is_text(array.type):
        array = pc.replace_substring_regex(trimmed(array.cast(pa.string())), r"^#|\.0*$", "")
    try:
        return array.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        shown = first_refused(array, pa.int64())[:60]
        raise BadValue(f"{shown!r} is not a whole number. For times, use --time-column.") from None


def prose(array: pa.Array) -> pa.Array:
    """As `texts`, with the elements of a list joined by spaces."""
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        array = pc.binary_join(pa.ListArray.from_arrays(array.offsets, prose(array.values)), " ")
    return texts(array)


def vectors(array: pa.Array) -> pa.Array:
    """Fixed-size lists of finite floats: float64 if stored so, otherwise float32."""
    kind = array.type
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if not (is_list or pa.types.is_fixed_size_list(kind)) or not (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    ):
        raise BadValue(f"it holds {kind}, but a vector is a list of floats.")
    values = array.flatten()
    if array.null_count or values.null_count:
        raise BadValue("a vector, or a value in one, is missing. Fill or remove that row.")
    lengths = np.diff(buffers.to_numpy(array.offsets)) if is_list else np.array([kind.list_size])
    if lengths.min() != lengths.max() or lengths[0] == 0:
        raise BadValue(
            f"its vectors have from {lengths.min()} to {lengths.max()} values. "
            "All need the same number, at least 1."
        )
    if values.type != pa.float64():
        values = values.cast(pa.float32(), safe=False)
    if not np.isfinite(buffers.to_numpy(values)).all():
        raise BadValue("a vector holds a value that is not finite. Correct or remove that row.")
    return pa.FixedSizeListArray.from_arrays(values, int(lengths[0]))
