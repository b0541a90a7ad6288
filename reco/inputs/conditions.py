"""Conditions evaluated on Arrow arrays, alike for typed columns and for text."""

import math
import re
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reco.config.conditions import Condition
from reco.errors import InputError
from reco.inputs.evidence import MOST_VALUES, Evidence
from reco.inputs.id_values import BadValue, is_missing, trimmed
from reco.inputs.times import parse_time
from reco.inputs.values import (
    grouped_by_points,
    grouping_doubt,
    read_as_fraction,
    with_decimal_points,
)
from reco.storage import buffers, ids
from reco.types import Array, Mask

_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?"
_TRUTHS = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}
_BELOW, _EQUAL, _ABOVE, _UNORDERED = -1, 0, 1, 2
_MEETS = {"<": (_BELOW,), "<=": (_BELOW, _EQUAL), ">": (_ABOVE,), ">=": (_ABOVE, _EQUAL)}

Order = NDArray[np.int8]
"""For each value, how it compares with a literal. A number and a word are unordered."""


class Operand:
    """One column of a batch, ready to be compared.

    Text is compared once for each distinct value. `values` are those, or else one for each row.
    """

    def __init__(self, array: pa.Array, *, from_text: bool) -> None:
        self._codes: Array | None = None
        if not pa.types.is_dictionary(array.type):
            array = _comparable(array)
            array = array.dictionary_encode() if ids.is_text(array.type) else array
        if pa.types.is_dictionary(array.type):
            array, self._codes = _used_entries(array)
        self.values = trimmed(array) if from_text else array
        self.present = ~is_missing(self.values)

    def by_row(self, by_value: Array) -> Array:
        if self._codes is None:
            return by_value
        if len(by_value) and (by_value == by_value[0]).all():
            return np.full(len(self._codes), by_value[0])
        return by_value.take(self._codes)

    def meets(self, condition: Condition, label: str, evidence: Evidence) -> Mask:
        """Whether each row meets the condition. What deserves a warning goes into `evidence`."""
        if condition.operator in _MEETS:
            order = self.order(condition.values[0])
            if (unordered := self.present & (order == _UNORDERED)).any():
                evidence.doubt(
                    label,
                    f"{label}: {self._examples(unordered)[0][:60]!r} cannot be compared with "
                    f"{condition.values[0]!r}, as only one is a number. Such rows do not meet it.",
                )
            elif self._has_commas and (grouped := grouped_by_points(self.values)):
                evidence.doubt(
                    label, f"{label}: beside decimal commas, {read_as_fraction(grouped)}"
                )
            elif ids.is_text(self.values.type) and (doubt := grouping_doubt(self.values)):
                evidence.doubt(label, f"{label}: {doubt}")
            wanted = _MEETS[condition.operator]
            return self.by_row(self.present & ((order == wanted[0]) | (order == wanted[-1])))

        equal = {value: self.order(value) == _EQUAL for value in condition.values}
        if not equal:
            beside_one = self.order("1")
            equal = {"true": self._is_true(beside_one == _EQUAL)}
            if (counts := self.present & (beside_one == _ABOVE)).any():
                evidence.doubt(
                    label,
                    f"{label}: only true, yes and 1 meet it, and the column holds "
                    f"{self._examples(counts)[0][:60]!r}. For a count, write {condition}>0.",
                )
        matched = {value: bool((each & self.present).any()) for value, each in equal.items()}
        evidence.match(
            label, matched, () if all(matched.values()) else self._examples(self.present)
        )
        is_listed = np.logical_or.reduce(list(equal.values()))
        return self.by_row(self.present & (~is_listed if condition.operator == "!=" else is_listed))

    def order(self, literal: str) -> Order:
        """How each of `values` compares with `literal`. Undefined where one is missing."""
        kind, number = self.values.type, _as_number(literal)
        if pa.types.is_temporal(kind):
            moments = buffers.to_numpy(
                self.values.cast(pa.timestamp("us"), safe=False).view(pa.int64())
            )
            return _signs(moments, _as_time(literal))
        if kind == pa.bool_():
            number = Decimal(_TRUTHS[literal.lower()]) if literal.lower() in _TRUTHS else number
        if ids.is_text(kind):
            return self._text_order(literal) if number is None else self._number_order(number)
        if number is None:
            return np.full(len(self.values), _UNORDERED, np.int8)
        numbers = buffers.to_numpy(self.values)
        if numbers.dtype.kind == "f":
            with np.errstate(over="ignore"):  # As the column's own type, where 0.1 equals 0.1.
                return _signs(numbers, numbers.dtype.type(float(number)))
        numbers = numbers.view(np.uint8) if kind == pa.bool_() else numbers
        return (numbers > math.floor(number)).view(np.int8) - (numbers < math.ceil(number))

    def _text_order(self, literal: str) -> Order:
        texts = self.values
        if literal.lower() in ("true", "false"):  # Each tool has its own letter case for these.
            texts, literal = pc.ascii_lower(texts), literal.lower()
        scalar = buffers.text_scalar(literal)
        above, below = (buffers.to_numpy(f(texts, scalar)) for f in (pc.greater, pc.less))
        return np.where(
            np.isnan(self._numbers[1]), above.view(np.int8) - below, np.int8(_UNORDERED)
        )

    def _number_order(self, number: Decimal) -> Order:
        texts, floats = self._numbers
        order = np.where(np.isnan(floats), np.int8(_UNORDERED), _signs(floats, float(number)))
        for at in np.flatnonzero(order == _EQUAL):  # Long numbers can differ and be equal floats.
            order[at] = int(Decimal(texts[at].as_py()).compare(number))
        return order

    @property
    def _has_commas(self) -> bool:
        is_text = ids.is_text(self.values.type)
        return is_text and ord(",") in buffers.offsets_and_bytes(self.values)[1]

    @cached_property
    def _numbers(self) -> tuple[pa.Array, Array]:
        """The text values with decimal points, and as float64 with NaN for any word."""
        texts = with_decimal_points(self.values) if self._has_commas else self.values
        matches = pc.match_substring_regex(texts, f"^{_NUMBER}$")
        is_number = buffers.to_numpy(matches) & self.present
        floats = np.full(len(texts), np.nan)
        numbers = texts.filter(buffers.from_numpy(is_number))
        floats[is_number] = buffers.to_numpy(numbers.cast(pa.float64()))
        return texts, floats

    def _is_true(self, is_one: Mask) -> Mask:
        if not ids.is_text(self.values.type):
            return is_one
        words = pc.is_in(pc.ascii_lower(self.values), buffers.from_texts(["true", "yes"]))
        is_true: Mask = is_one | buffers.to_numpy(words)
        return is_true

    def _examples(self, among: Mask) -> list[str]:
        distinct = self.values.filter(buffers.from_numpy(among)).unique()
        texts = distinct[: 100 * MOST_VALUES].cast(pa.string())
        return sorted(texts.to_pylist())[:MOST_VALUES]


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
    try:
        return array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise BadValue(f"it holds {kind}, but a condition needs numbers, text or times.") from None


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
    return Decimal(literal) if re.fullmatch(_NUMBER, literal) else None


def _as_time(literal: str) -> int:
    try:
        if re.fullmatch("[0-9]{1,7}", literal):  # A year, or a count of days, is not meant as 1970.
            raise InputError
        return parse_time(literal, "")
    except InputError:
        raise BadValue(
            f"it holds times, and {literal!r} is not one. Write it like 2024-01-31."
        ) from None


def _signs(values: Array, literal: float) -> Order:
    signs: Order = (values > literal).view(np.int8) - (values < literal)
    return signs


def may_meet(condition: Condition, bounds: Operand) -> bool:
    """Whether a value could meet the condition, if it lies between the two of `bounds`."""
    if not condition.operator or condition.operator == "!=" or not bounds.present.all():
        return True
    is_text = ids.is_text(bounds.values.type)
    for literal in condition.values:
        if is_text and (_as_number(literal) is not None or literal.lower() in ("true", "false")):
            return True  # These do not compare in the order of their bytes, as the bounds do.
        low, high = bounds.by_row(bounds.order(literal))
        if _UNORDERED in (low, high):
            return True
        if any(low <= wanted <= high for wanted in _MEETS.get(condition.operator, (_EQUAL,))):
            return True
    return False
