"""Times in the forms that people keep, as microseconds since 1970 UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.errors import InputError
from reco.inputs.id_values import BadValue, trimmed
from reco.inputs.values import first_refused
from reco.storage import buffers, ids

_UNITS_PER_SECOND = {"%s": 1, "s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
END_OF_1970 = 365 * 86400 * 10**6

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UTC = pa.timestamp("us", "UTC")
_MOST_SECONDS = 10**11  # The year 5138, or 1973 in milliseconds.
_DAYS_TO_1990, _DAYS_TO_2050 = 32_874, 54_789  # As spreadsheets count them.
_NUMBER = r"^-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"
_YEAR_FIRST = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    r"(?:[Tt ]+(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,6})\d*)?)?)?"
    r" ?(?:[Zz]|UTC|GMT)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?$"
)
_MISSING = "a time is missing. Fill or remove that row."


def parse_time(value: str | float | date, flag: str) -> int:
    """One time given by the user, in any form that a time column may have."""
    try:
        return int(times(buffers.from_texts([str(value)]), None)[0].as_py())
    except BadValue:
        raise InputError(
            f"{flag}: {value!r} is not a time. "
            "Write it like 2024-01-31 or 2024-01-31T18:30:00+01:00, or as seconds since 1970."
        ) from None


def times(array: pa.Array, time_format: str | None) -> pa.Array:
    """An int64 array. A time without a zone is in UTC."""
    kind = array.type
    if array.null_count:
        raise BadValue(_MISSING)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        zone = getattr(kind, "tz", None)
        return array.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    if not (ids.is_text(kind) or ids.is_numeric(kind) or pa.types.is_floating(kind)):
        raise BadValue(f"it holds {kind}, but times are timestamps, dates, text or numbers.")
    if not counts_from_1970(time_format):
        return _from_pattern(trimmed(array.cast(pa.string())), str(time_format))
    if ids.is_text(kind):
        return _from_text(trimmed(array.cast(pa.string())), time_format)
    return _from_epoch(array, time_format)


def counts_from_1970(time_format: str | None) -> bool:
    """Whether a number in the time column is a count of seconds or of a finer unit."""
    return time_format is None or time_format in _UNITS_PER_SECOND


def read_as_1970(given: pa.Array, microseconds: pa.Array) -> str | None:
    """A number such as 202401 among `given`, which `times` took for seconds early in 1970."""
    values = buffers.to_numpy(microseconds)
    for row in np.flatnonzero((values > 0) & (values < END_OF_1970))[:1]:
        if not pa.types.is_temporal(given.type):
            text = str(given[row].as_py()).strip()
            return text if re.match(_NUMBER, text) else None
    return None


def _from_epoch(numbers: pa.Array, time_format: str | None) -> pa.Array:
    """From numbers, or text that holds numbers. Raises ArrowInvalid for other text."""
    per_second = _UNITS_PER_SECOND[time_format or "s"]
    given = buffers.to_numpy(numbers.cast(pa.float64(), safe=False))
    seconds = given / per_second
    valid = np.abs(seconds) < _MOST_SECONDS
    if not valid.all():
        raise BadValue(_too_late(given[valid.argmin()]))
    if time_format is None and ((seconds >= 1900_01_01) & (seconds <= 2100_12_31)).all():
        raise BadValue(
            f"{seconds[0]:.0f} could be a date or seconds since 1970. "
            "Give --time-format %Y%m%d or --time-format s."
        )
    if time_format is None and ((seconds >= _DAYS_TO_1990) & (seconds < _DAYS_TO_2050)).all():
        raise BadValue(
            f"{seconds[0]:g} could be a spreadsheet's count of days or seconds since 1970. "
            "Export the column as dates, or give --time-format s for seconds."
        )
    if per_second == 10**9:  # A float has too few digits for nanoseconds.
        with suppress(pa.ArrowInvalid):
            return buffers.from_numpy(buffers.to_numpy(numbers.cast(pa.int64())) // 1000)
    return buffers.from_numpy(np.rint(given * (10**6 / per_second)).astype(np.int64))


def _too_late(value: float) -> str:
    if np.isnan(value):
        return _MISSING
    limit = f"{value:.0f} is past the limit of {_MOST_SECONDS:,} seconds since 1970."
    for unit, name in (("ms", "milliseconds"), ("us", "microseconds"), ("ns", "nanoseconds")):
        if abs(value) < _MOST_SECONDS * _UNITS_PER_SECOND[unit]:
            return (
                f"{limit} For {name}, give --time-format {unit}. "
                "For the digits of a date, give a pattern such as %Y%m%d%H%M%S."
            )
    return f"{limit} Correct or remove that row."


def _from_text(texts: pa.Array, time_format: str | None) -> pa.Array:
    if re.match(_NUMBER, texts[0].as_py()):
        try:
            return _from_epoch(texts, time_format)
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(texts, _NUMBER)
    else:
        for target in (pa.timestamp("us"), _UTC):
            try:
                texts[:1].cast(target)  # A cast that fails still visits every value.
                return texts.cast(target).cast(pa.int64())
            except pa.ArrowInvalid:
                continue
        is_number = pc.match_substring_regex(texts, _NUMBER)

    numbers = buffers.to_numpy(is_number)
    result = np.empty(len(texts), np.int64)
    result[~numbers] = buffers.to_numpy(_from_year_first(texts.filter(pc.invert(is_number))))
    if numbers.any():
        result[numbers] = buffers.to_numpy(_from_epoch(texts.filter(is_number), time_format))
    return buffers.from_numpy(result)


def _from_year_first(texts: pa.Array) -> pa.Array:
    """Respell each time as strict ISO 8601, and let Arrow check the calendar."""
    parts = pc.extract_regex(texts, _YEAR_FIRST)
    if parts.null_count:
        raise BadValue(_unreadable(texts.filter(parts.is_null())[0].as_py()))
    spelled = [parts.field("year")]
    for mark, name in zip("--T::", ("month", "day", "hour", "minute", "second"), strict=True):
        spelled += [buffers.text_scalar(mark), pc.ascii_lpad(parts.field(name), 2, "0")]
    spelled += [buffers.text_scalar("."), pc.ascii_rpad(parts.field("fraction"), 6, "0")]
    spelled.append(pc.ascii_rpad(parts.field("zone"), 1, "Z"))
    iso = pc.binary_join_element_wise(*spelled, buffers.text_scalar(""))
    try:
        return iso.cast(_UTC).cast(pa.int64())
    except pa.ArrowInvalid:
        value = texts[iso.to_pylist().index(first_refused(iso, _UTC))].as_py()
        raise BadValue(_unreadable(value)) from None


def _unreadable(value: str) -> str:
    if value in ("", "\\N"):
        return _MISSING
    if found := re.match(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b( \d\d?:\d\d(:\d\d)?)?", value):
        rest = found[1] + ("%Y" if len(found[2]) == 4 else "%y")
        rest += " %H:%M" * bool(found[3]) + ":%S" * bool(found[4])
        return (
            f"in {value[:60]!r}, either the day or the month may come first. Give "
            f"--time-format '%d{found[1]}%m{rest}' or --time-format '%m{found[1]}%d{rest}'."
        )
    return (
        f"{value[:60]!r} is not a time such as 2024-01-31T18:30:00. "
        "Describe its form with --time-format, a strptime pattern."
    )


def _from_pattern(texts: pa.Array, pattern: str) -> pa.Array:
    """By Python, once for each distinct value: Arrow's strptime takes 31 February for 3 March."""
    encoded = texts.dictionary_encode()
    distinct = [_by_pattern(text, pattern) for text in encoded.dictionary.to_pylist()]
    return buffers.from_numpy(np.array(distinct, np.int64)).take(encoded.indices)


def _by_pattern(text: str, pattern: str) -> int:
    if text in ("", "\\N"):
        raise BadValue(_MISSING)
    try:
        moment = datetime.strptime(text, pattern)
    except (ValueError, re.error) as error:
        raise BadValue(f"{text[:60]!r} does not fit --time-format {pattern!r}: {error}.") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
