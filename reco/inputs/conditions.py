"""Conditions evaluated on Arrow arrays, alike for typed columns and for text."""

import functools
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa

from reco.config.conditions import Condition
from reco.errors import InputError
from reco.inputs import times, values
from reco.inputs.batches import MOST_VALUES
from reco.inputs.id_values import without_zero_fractions
from reco.inputs.values import FALSE, TRUE, BadValue, Spelling
from reco.storage import buffers, ids
from reco.types import Array, Mask

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_MEETS = {"<": (-1, -1), "<=": (-1, 0), ">": (1, 1), ">=": (0, 1), "=": (0, 0)}
"""The least and the greatest sign of value − literal that meets each operator."""
_TRUTH_LITERALS = {"true": TRUE, "yes": TRUE, "false": FALSE, "no": FALSE}


class Operand:
    """One column of a batch, ready to be compared. A list meets what any of its values does.

    Text is compared once for each distinct value. `values` are those, or else one for each row.
    """

    def __init__(
        self, array: pa.Array, spelling: Spelling, separator: str | None = None, is_id: bool = False
    ) -> None:
        self._spelling, self._separator, self._is_id = spelling, separator, is_id
        self._rows, (array, self._owners) = len(array), values.flattened(array)
        self._codes: Array | None = None
        if pa.types.is_decimal(array.type):
            self._spelling = Spelling(spelling.column, given={values.MARK: "."})
        if not pa.types.is_dictionary(array.type):
            array = _comparable(array)
            array = array.dictionary_encode() if ids.is_text(array.type) else array
        if pa.types.is_dictionary(array.type):
            array, self._codes = _used_entries(array)
        self._is_text = ids.is_text(array.type)
        self.values = values.texts(array) if self._is_text else array
        self.present = ~values.is_missing(self.values)

    def by_row(self, by_value: Array) -> Array:
        """From a flag or a number for each of `values`. A list gets its greatest, or 0."""
        found = by_value if self._codes is None else by_value.take(self._codes)
        if self._owners is None:
            return found
        np.maximum.at(greatest := np.zeros(self._rows, found.dtype), self._owners, found)
        return greatest

    def meets(self, condition: Condition, label: str) -> Mask:
        """Whether each row meets the condition. A blank meets only `!=`."""
        if condition.operator in ("=", "!="):
            is_listed = self._is_listed(condition.values, label)
            return ~is_listed if condition.operator == "!=" else is_listed
        if condition.operator:
            (least, greatest), signs = _MEETS[condition.operator], self.signs(condition.values[0])
            return self.by_row(self.present & (signs >= least) & (signs <= greatest))
        if self.values.type == pa.bool_():
            return self.by_row(self.present & buffers.to_numpy(self.values))
        return self.by_row(values.truths(values.texts(self.values)))

    def _is_listed(self, literals: tuple[str, ...], label: str) -> Mask:
        is_listed = self.which(literals, label) >= 0
        if self._is_text and not self._is_id and self._owners is None:
            parts = values.several(self.values, self._spelling.column, self._separator)
            if parts is not None:
                is_listed |= Operand(parts, self._spelling)._is_listed(literals, label)
        return self.by_row(is_listed)

    def which(self, literals: tuple[str, ...], label: str) -> Array:
        """For each of `values`, the position of the literal that it equals, or −1."""
        found = np.full(len(self.values), -1)
        if pa.types.is_temporal(self.values.type):
            wanted = {at: _as_time(literal) for at, literal in enumerate(literals)}
            found = _look_up(self._times(self.present)[0], wanted)
        elif not self._is_text:
            found = self._which_number(literals)
        elif self._is_id:
            for texts in (without_zero_fractions(self.values), self.values):
                found = np.maximum(found, values.places(texts, buffers.from_texts(literals)))
        else:
            found = self._which_text(literals)
        found = np.where(self.present, found, -1)
        met = set(np.flatnonzero(np.bincount(found + 1)).tolist())
        matched = {literal: at in met for at, literal in enumerate(literals, 1)}
        self._spelling.evidence.match(label, matched, [] if all(matched.values()) else self._some())
        return found

    def _which_text(self, literals: tuple[str, ...]) -> Array:
        words, wanted = values.words(self.values), values.words(buffers.from_texts(literals))
        found = values.places(words, wanted)
        for at, word in enumerate(wanted.to_pylist()):
            if alike := _TRUTH_LITERALS.get(word):
                found[(found < 0) & (values.places(words, buffers.from_texts(alike)) >= 0)] = at
        numbers = {at: n for at, each in enumerate(literals) if (n := _as_number(each)) is not None}
        if numbers:
            floats = values.numbers(self.values, self._spelling, strict=False)
            equal = _look_up(floats, {at: float(number) for at, number in numbers.items()})
            for row in np.flatnonzero((equal >= 0) & (np.abs(floats) >= 2**53)).tolist():
                equal[row] = -1 if self._exact_sign(row, numbers[equal[row]]) else equal[row]
            found = np.where(found < 0, equal, found)
        if moments := {at: _as_time(each) for at, each in enumerate(literals) if _is_date(each)}:
            parsed, is_time = self._times(times.is_date(self.values))
            found = np.where((found < 0) & is_time, _look_up(parsed, moments), found)
        return found

    def _which_number(self, literals: tuple[str, ...]) -> Array:
        held = buffers.to_numpy(self.values)
        wanted: dict[int, object] = {}
        for at, literal in enumerate(literals):
            if literal.lower() in TRUE + FALSE:
                literal = str(int(literal.lower() in TRUE))
            number = _as_number(literal)
            if number is not None and (held.dtype.kind == "f" or number == int(number)):
                with suppress(OverflowError), np.errstate(over="ignore"):
                    # As the column's own type, where 0.1 equals 0.1.
                    own = held.dtype.type(float(number) if held.dtype.kind == "f" else int(number))
                    wanted |= {at: own} if held.dtype != bool or number in (0, 1) else {}
        return _look_up(held, wanted)

    def signs(self, literal: str) -> Array:
        """The sign of value − literal for each of `values`. A blank word's is 2."""
        number = _as_number(literal)
        if pa.types.is_temporal(self.values.type) or _is_date(literal):
            moment = _as_time(literal)
            parsed, known = self._times(~values.is_missing(self.values, values.MISSING_WORDS))
            return np.where(known, np.sign(parsed - moment), 2)
        if number is None:
            raise BadValue(
                f"{literal!r} is neither a number such as 99.5 nor a time such as 2024-01-31, and "
                "words have no order. To choose words, list them after = or !=."
            )
        if not self._is_text:
            held = buffers.to_numpy(self.values)
            if held.dtype.kind != "f":
                held = held.view(np.uint8) if held.dtype == bool else held
                return (held > math.floor(number)).view(np.int8) - (held < math.ceil(number))
            with np.errstate(over="ignore"):
                own = held.dtype.type(float(number))
            return np.asarray((held > own).view(np.int8) - (held < own))
        floats = values.numbers(self.values, self._spelling)
        signs = np.where(np.isnan(floats), 2, np.sign(floats - float(number)))
        for row in np.flatnonzero((signs == 0) & (np.abs(floats) >= 2**53)).tolist():
            signs[row] = self._exact_sign(row, number)
        return signs

    def _exact_sign(self, row: int, number: Decimal) -> int:
        """Long numbers can differ and still be equal as floats."""
        with suppress(InvalidOperation):
            return int(Decimal(self.values[row].as_py()).compare(number))
        return 0

    def _times(self, among: Mask) -> tuple[Array, Mask]:
        parsed = np.zeros(len(among), np.int64)
        if among.any():
            some = self.values.filter(buffers.from_numpy(among))
            parsed[among] = buffers.to_numpy(times.in_condition(some, self._spelling))
        return parsed, among

    def _some(self) -> list[str]:
        distinct = self.values.filter(buffers.from_numpy(self.present)).unique()
        return sorted(distinct[: 100 * MOST_VALUES].cast(pa.string()).to_pylist())[:MOST_VALUES]

    def may_meet_between(self, condition: Condition) -> bool:
        """Whether a value could meet the condition, if it lies between this operand's two."""
        # Text is bounded in the order of its bytes, which no condition follows.
        if self._is_text or condition.operator not in _MEETS or len(condition.values) > MOST_VALUES:
            return True
        least, greatest = _MEETS[condition.operator]
        ends = map(self.signs, condition.values)
        return any(low <= greatest and least <= high for low, high in ends)


def parses_values(condition: Condition) -> bool:
    """Whether it reads text as truths, numbers or times, and so may refuse a value."""
    is_typed = (_as_number(each) is not None or _is_date(each) for each in condition.values)
    return condition.operator not in ("=", "!=") or any(is_typed)


def _look_up(held: Array, wanted: Mapping[int, object]) -> Array:
    """For each held number, its key in `wanted`, or −1."""
    targets = np.array(list(wanted.values()), held.dtype)
    if held.dtype.kind == "f":
        held, targets = held + 0, targets + 0  # Arrow tells −0 from 0.
    return np.array([*wanted, -1]).take(values.places(*map(buffers.from_numpy, (held, targets))))


def _comparable(array: pa.Array) -> pa.Array:
    """As numbers, booleans, timestamps, dates or text."""
    kind = array.type
    if kind == pa.uuid() or pa.types.is_fixed_size_binary(kind):
        return ids.to_text(array)
    if isinstance(array, pa.ExtensionArray):
        return _comparable(array.storage)
    is_moment = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if is_moment or kind in (pa.bool_(), pa.string(), pa.large_string()):
        return array
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return array.cast(pa.float32()) if kind == pa.float16() else array
    return values.texts(array)


def _used_entries(array: pa.DictionaryArray) -> tuple[pa.Array, Array]:
    """The dictionary's entries that some row has, and each row's position among those."""
    entries, codes = _comparable(array.dictionary), buffers.to_numpy(array.indices)
    if array.indices.null_count:
        codes = np.where(buffers.to_numpy(array.indices.is_valid()), codes, np.intp(len(entries)))
        entries = pa.concat_arrays([entries, pa.nulls(1, entries.type)])
    is_used = np.bincount(codes.astype(np.intp, copy=False), minlength=len(entries)) > 0
    if is_used.all():
        return entries, codes
    return entries.filter(buffers.from_numpy(is_used)), (np.cumsum(is_used) - 1).take(codes)


def _as_number(literal: str) -> Decimal | None:
    return Decimal(literal) if _NUMBER.fullmatch(literal) else None


@functools.lru_cache(1 << 14)
def _is_date(literal: str) -> bool:
    if re.search("[0-9]{4}", literal) and _as_number(literal) is None:
        with suppress(BadValue):
            _as_time(literal)
            return True
    return False


@functools.lru_cache(1 << 14)
def _as_time(literal: str) -> int:
    if not re.fullmatch("[0-9]{1,7}", literal):  # A year, or a count of days, is not meant as 1970.
        with suppress(InputError):
            return times.parse_time(literal, "")
    raise BadValue(f"it holds times, and {literal!r} is not one. Write it like 2024-01-31.")
