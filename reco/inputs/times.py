"""Times in the forms that people keep, as microseconds since 1970 UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.errors import InputError
from reco.inputs import values
from reco.inputs.batches import UNCLEAR
from reco.inputs.values import BadValue, Shown, Spelling, trimmed
from reco.storage import buffers, ids
from reco.types import Array, Mask

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
END_OF_1970 = 365 * 86400 * 10**6
ORDER, PATTERN = "order of day and month", "pattern"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UTC = pa.timestamp("us", "UTC")
_MOST_SECONDS = 10**11  # The year 5138, or 1973 in milliseconds.
_DAYS_TO_1990, _DAYS_TO_2050 = 32_874, 54_789  # As spreadsheets count them.
_NUMBER = r"^-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DATE_AND_CLOCK = (
    r"(?i)^(?:[a-z]{3,9},? )??(?P<date>\d{4}(?:[-/.]\d\d?[-/.]\d\d?|-\d\d)"
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}[- /,]*\d{{4}}"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}})"
    r"(?:(?:[T ]+|, | at )(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,6})\d*)?)?)?\pZ?(?P<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?)?)?$"
)
_MISSING = "a time is missing. Fill or remove that row."


def parse_time(value: str | float | date, flag: str) -> int:
    """One time given by the user, in any form that a time column may have."""
    try:
        return int(times(buffers.from_texts([str(value)]), None, Spelling())[0].as_py())
    except BadValue:
        raise InputError(
            f"{flag}: {value!r} is not a time. "
            "Write it like 2024-01-31 or 2024-01-31T18:30:00+01:00, or as seconds since 1970."
        ) from None


def times(array: pa.Array, time_format: str | None, spelling: Spelling) -> pa.Array:
    """An int64 array. A time without a zone is in UTC."""
    kind = array.type
    if array.null_count:
        raise BadValue(_MISSING)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        zone = getattr(kind, "tz", None)
        return array.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    if not (ids.is_text(kind) or ids.is_numeric(kind) or pa.types.is_floating(kind)):
        raise BadValue(f"it holds {kind}, but times are timestamps, dates, text or numbers.")
    if time_format and time_format not in _UNITS_PER_SECOND:
        return _from_pattern(trimmed(array.cast(pa.string())), time_format)
    if ids.is_text(kind):
        return _from_text(trimmed(array.cast(pa.string())), time_format, spelling)
    return _from_epoch(array, time_format)


def sort_as_stored(kind: pa.DataType, time_format: str | None) -> bool:
    is_count = not ids.is_text(kind) and time_format in (None, *_UNITS_PER_SECOND)
    return is_count or bool(pa.types.is_temporal(kind))


def in_column(array: pa.Array, time_format: str | None, spelling: Spelling) -> pa.Array:
    """As `times`, but a number such as 202401 is not taken for seconds early in 1970."""
    parsed = times(array, time_format, spelling)
    if time_format is None and not pa.types.is_temporal(array.type):
        moments = buffers.to_numpy(parsed)
        for row in np.flatnonzero((moments > 0) & (moments < END_OF_1970))[:1]:
            if re.match(_NUMBER, text := str(array[row].as_py()).strip()):
                raise BadValue(
                    f"as seconds, {text} is a time in 1970. If it is a date, give --time-format, "
                    "such as %Y%m. If not, give --time-format s."
                )
    return parsed


def in_condition(array: pa.Array, spelling: Spelling) -> pa.Array:
    """`--time-format` may be about another column, so it holds only where it is needed."""
    try:
        return in_column(array, None, spelling)
    except BadValue:
        if not (pattern := spelling.given.get(PATTERN)):
            raise
    return times(array, pattern, spelling)


def given_by(time_format: str | None) -> dict[str, str | None]:
    """What `--time-format` adds to `Spelling.given`."""
    first = re.match("%([dm]).?%[dm]", time_format or "")
    return {PATTERN: time_format, ORDER: first[1] if first else None}


def is_date(texts: pa.Array) -> Mask:
    return values.matches(texts, _DATE_AND_CLOCK)


def orders(texts: pa.Array) -> Shown:
    """Whether the day (`d`) or the month (`m`) comes first, as far as these texts show."""
    parts = pc.extract_regex(texts, r"^(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.]\d{4}")
    a, b = _integers(parts, "a"), _integers(parts, "b")
    kinds = {"d": (a > 12) & (b <= 12), "m": (b > 12) & (a <= 12)}
    return values.examples(texts, kinds | {UNCLEAR: (a != b) & (a <= 12) & (b <= 12)})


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


def _from_text(texts: pa.Array, time_format: str | None, spelling: Spelling) -> pa.Array:
    is_count = re.match(_NUMBER, texts[0].as_py())
    for target in (pa.timestamp("us"), _UTC):
        with suppress(pa.ArrowInvalid):
            if is_count:
                return _from_epoch(texts, time_format)
            texts[:1].cast(target)  # A cast that fails still visits every value.
            return texts.cast(target).cast(pa.int64())
    numbers = buffers.to_numpy(is_number := pc.match_substring_regex(texts, _NUMBER))
    result = np.empty(len(texts), np.int64)
    result[~numbers] = _from_dates(texts.filter(pc.invert(is_number)), spelling)
    if numbers.any():
        result[numbers] = buffers.to_numpy(_from_epoch(texts.filter(is_number), time_format))
    return buffers.from_numpy(result)


def _from_dates(texts: pa.Array, spelling: Spelling) -> Array:
    """Dates with or without a time of day. Python reads each distinct date, and Arrow the rest."""
    parts = pc.extract_regex(texts, _DATE_AND_CLOCK)
    if parts.null_count:
        raise BadValue(_unreadable(texts.filter(parts.is_null())[0].as_py()))
    dates = parts.field("date").dictionary_encode()
    shown = orders(dates.dictionary)
    row = pc.index(parts.field("date"), buffers.text_scalar(shown.get(UNCLEAR, ""))).as_py()
    order = spelling.choose(ORDER, shown, _either_order(texts[row].as_py()))
    days = np.array([_day_number(each, order) for each in dates.dictionary.to_pylist()], np.int64)

    hour, minute, second, hours, minutes = (
        _integers(parts, name) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    is_am, is_pm = (values.matches(parts.field("half"), f"(?i){half}") for half in "ap")
    is_wrong = (hour > np.where(is_am | is_pm, 12, 23)) | (minute > 59) | (second > 59)
    if is_wrong.any():
        raise BadValue(_unreadable(texts[int(is_wrong.argmax())].as_py()))
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    ahead = (hours * 60 + minutes) * np.where(values.matches(parts.field("sign"), "-"), -1, 1)
    minute += (days.take(buffers.to_numpy(dates.indices)) * 24 + hour) * 60 - ahead
    fraction = pc.ascii_rpad(parts.field("fraction"), 6, "0").cast(pa.int64())
    moments: Array = (minute * 60 + second) * 10**6 + buffers.to_numpy(fraction)
    return moments


def _integers(parts: pa.StructArray, name: str) -> Array:
    """A group of digits as int64, with 0 where it is absent."""
    return buffers.to_numpy(pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.int64())).copy()


def _day_number(text: str, order: str | None) -> int:
    numbers = [int(each) for each in re.findall(r"\d+", text)]
    if name := re.search("|".join(_MONTHS), text.lower()):
        (day, year), month = numbers, _MONTHS.index(name[0]) + 1
    elif text[:4].isdigit():
        year, month, day = [*numbers, 1][:3]
    else:
        day, month, year = numbers
        if month > 12 or (order == "m" and day <= 12):
            day, month = month, day
    try:
        return (date(year, month, day) - _EPOCH.date()).days
    except ValueError:
        raise BadValue(_unreadable(text)) from None


def _either_order(value: str) -> str:
    """Empty unless the value begins with a day and a month."""
    found = re.match(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b( \d\d?:\d\d(:\d\d)?)?( [AP]M)?", value)
    if not found:
        return ""
    rest = found[1] + ("%Y" if len(found[2]) == 4 else "%y")
    rest += (" %I:%M" if found[5] else " %H:%M") * bool(found[3]) + ":%S" * bool(found[4])
    rest += " %p" * bool(found[5])
    return (
        "may have the day or the month first. Give "
        f"--time-format '%d{found[1]}%m{rest}' or --time-format '%m{found[1]}%d{rest}'."
    )


def _unreadable(value: str) -> str:
    if value in ("", "\\N"):
        return _MISSING
    return f"{value[:60]!r} " + (
        _either_order(value)
        or "is not a time such as 2024-01-31T18:30:00. "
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
