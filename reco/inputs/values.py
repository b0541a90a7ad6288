"""The one reader of typed values: truths, numbers and amounts, words, and several in a cell.

Conditions, rules, weights, event names and folder keys all go through it. Times are in `times`.
"""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs.batches import UNCLEAR, Evidence
from reco.kernels.ragged import offsets_of
from reco.storage import buffers, ids
from reco.types import Array, Mask

MISSING_WORDS = (
    *("null", "(null)", "<null>", "[null]", "_null_", "na", "n/a", "<na>", "nan", "nat", "nil"),
    *("none", "(none)", "undefined", "(not set)"),
    *("#n/a", "#null!", "#ref!", "#value!", "#name?", "#div/0!", "#num!"),
)
"""What other tools write for a missing value, in lower case."""
TRUE = ("true", "t", "yes", "y", "1", "1.0", "on", "in stock", "in_stock", "instock")
FALSE = ("false", "f", "no", "n", "0", "0.0", "off", "out of stock", "out_of_stock", "outofstock")
MARK = "decimal mark"

_CODES = (
    "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|RUB|UAH|INR|BRL|MXN|ARS|"
    "CLP|COP|ZAR|NGN|EGP|AED|SAR|ILS|KRW|HKD|TWD|SGD|MYR|THB|IDR|PHP|VND"
)
_CURRENCY = rf"[A-Z]{{0,3}}\p{{Sc}}|{_CODES}|kr\.?|zł|Kč"
_AMOUNT = (
    rf"^(?P<sign>[-+−]?)(?P<before>{_CURRENCY})?\pZ?(?P<late_sign>-?)"
    r"(?P<digits>(?:\d{1,3}(?:[\pZ'’]\d{3})+|\.?\d)[\d.,]*(?:[eE][-+]?\d{1,3})?)"
    rf"\pZ?(?P<after>{_CURRENCY})?$"
)
_WITH_MARK = {
    ".": r"^(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?([eE].*)?$",
    ",": r"^(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE].*)?$",
}
_NAMES_OF_LISTS = (
    "(?i)(tags|categories|collections|labels|genres|keywords|attributes|brands|types|ids|skus)$"
)

Shown = dict[str, str]
"""An example of each spelling that some values prove. Under `UNCLEAR`, one that fits several."""


class BadValue(Exception):
    """What is wrong with a column. The caller adds which column it is, and of which file."""


@dataclass(frozen=True)
class Spelling:
    """How one column writes its values. `1.200` and `03/04/2024` mean what the others show."""

    column: str = ""
    settled: Mapping[str, Shown] = field(default_factory=dict)
    """By topic: what the column showed when the input was opened."""
    given: Mapping[str, str | None] = field(default_factory=dict)
    """By topic: what the flags say, for a column that shows nothing."""
    evidence: Evidence = field(default_factory=Evidence)

    def choose(self, topic: str, shown: Shown, doubt: str) -> str | None:
        """The spelling of the unclear values, if there are any. `doubt` says why, and the flag."""
        shown = {**self.settled.get(topic, {}), **shown}
        if list(shown) == [UNCLEAR]:
            if not (given := self.given.get(topic)):
                raise BadValue(f"{shown[UNCLEAR]!r} {doubt}")
            shown[given] = shown[UNCLEAR]
        if conflict := self.evidence.spell(f"{topic} in {self.column!r}", shown):
            raise BadValue(conflict)
        return next((each for each in shown if each != UNCLEAR), None)


def examples(texts: pa.Array, kinds: Mapping[str, Mask]) -> Shown:
    """The first of the texts of each kind that occurs."""
    return {kind: texts[int(at.argmax())].as_py()[:60] for kind, at in kinds.items() if at.any()}


def matches(texts: pa.Array, pattern: str) -> Mask:
    found = pc.match_substring_regex(texts, pattern)
    return buffers.to_numpy(pc.and_kleene(found, found.is_valid()))


def holds(texts: pa.Array, characters: bytes) -> bool:
    """Whether any of the texts has one of these bytes. Far quicker than a search in each."""
    offsets, data = buffers.offsets_and_bytes(texts)
    return any((data[offsets[0] : offsets[-1]] == each).any() for each in characters)


def trimmed(texts: pa.Array) -> pa.Array:
    """Without the blanks around each value."""
    data = buffers.offsets_and_bytes(texts)[1].view(np.int8)
    if not (data <= ord(" ")).any():  # As signed bytes, this also finds all that is not ASCII.
        return texts
    return pc.utf8_trim(texts, " \t\N{NO-BREAK SPACE}\N{BYTE ORDER MARK}")


def texts(array: pa.Array) -> pa.Array:
    """Trimmed strings, empty where the value is null or NaN."""
    try:
        cast = ids.to_text(array) if array.type == pa.uuid() else array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise BadValue(f"it holds {array.type}, which cannot be read as text.") from None
    if (missing := array.is_null(nan_is_null=True)).true_count:
        cast = pc.if_else(missing, buffers.text_scalar(""), cast)
    return trimmed(cast)


def is_missing(array: pa.Array, words: tuple[str, ...] = ()) -> Mask:
    """Where a value is null, NaN, empty, `\\N` or, in any letter case, one of the `words`."""
    missing = buffers.to_numpy(array.is_null(nan_is_null=True))
    if not (ids.is_text(array.type) or array.type in (pa.binary(), pa.large_binary())):
        return np.asarray(missing)
    offsets, data = buffers.offsets_and_bytes(array)
    missing = missing | (offsets[1:] == offsets[:-1])
    if data[offsets[0] : offsets[-1]].max(initial=0) > ord("9"):  # Every word has a letter.
        # Hashing every value would cost as much as reading it. Two bytes rule out nearly all.
        words = ("\\n", *words) if ids.is_text(array.type) else ("\\N",)
        may_start, may_end = np.zeros((2, 256), bool)
        for word in (*words, *map(str.upper, words)):
            may_start[ord(word[0])] = may_end[ord(word[-1])] = True
        rows = np.flatnonzero(may_end.take(data.take(offsets[1:] - 1, mode="clip")))
        rows = rows[may_start.take(data.take(offsets[rows], mode="clip"))]
        if not len(rows):
            return np.asarray(missing)
        suspects = array.take(buffers.from_numpy(rows))
        suspects = pc.ascii_lower(suspects) if ids.is_text(array.type) else suspects
        missing[rows] |= places(suspects, buffers.from_texts(words).cast(array.type)) >= 0
    return np.asarray(missing)


def places(values: pa.Array, known: pa.Array) -> Array:
    """Each value's position in `known`, or −1."""
    found = pc.index_in(values, value_set=known)
    return np.where(buffers.to_numpy(found.is_valid()), buffers.to_numpy(found), -1)


def words(texts: pa.Array) -> pa.Array:
    """One form for all that differ only in letter case or Unicode form. There are no nulls."""
    if buffers.offsets_and_bytes(texts)[1].max(initial=0) < 128:
        return pc.ascii_lower(texts)
    distinct = texts.dictionary_encode()
    forms = [unicodedata.normalize("NFKD", each) for each in distinct.dictionary.to_pylist()]
    return buffers.from_texts([each.casefold() for each in forms]).take(distinct.indices)


def truths(texts: pa.Array) -> Mask:
    """A missing value is not true. A word that is neither true nor false is refused."""
    found = places(words(texts), buffers.from_texts(TRUE + FALSE))
    if other := examples(texts, {"": (found < 0) & ~is_missing(texts, MISSING_WORDS)}):
        raise BadValue(
            f"{other['']!r} is neither true nor false. Say which values you mean, as in "
            "COLUMN=active, or for a count COLUMN>0."
        )
    return (found >= 0) & (found < len(TRUE))


@dataclass(frozen=True)
class Amounts:
    """Texts taken apart as numbers, such as `-1.299,50 €`. Each array has one value for each."""

    texts: pa.Array
    parts: pa.StructArray
    digits: pa.Array
    fits: dict[str, Mask]
    """By decimal mark: whether the text is a number if that is the mark."""

    @classmethod
    def of(cls, texts: pa.Array) -> "Amounts":
        parts = pc.extract_regex(texts, _AMOUNT)
        digits = pc.replace_substring_regex(pc.struct_field(parts, "digits"), r"[\pZ'’]", "")
        return cls(texts, parts, digits, {m: matches(digits, p) for m, p in _WITH_MARK.items()})

    @property
    def marks(self) -> Shown:
        point, comma = self.fits.values()
        unclear = point & comma & matches(self.digits, "[.,]")
        return examples(self.texts, {".": point & ~comma, ",": comma & ~point, UNCLEAR: unclear})

    def numbers(self, spelling: Spelling) -> Array:
        """As float64, with NaN for what is no number."""
        doubt = "could be a fraction, or have its digits grouped. Give --decimal-mark . or ,"
        preferred = spelling.choose(MARK, self.marks, doubt)
        numbers = np.full(len(self.texts), np.nan)
        for mark in sorted(self.fits, key=lambda mark: mark == preferred):
            digits = self.digits.filter(buffers.from_numpy(self.fits[mark]))
            ungrouped = pc.replace_substring(digits, "." if mark == "," else ",", "")
            floats = pc.replace_substring(ungrouped, ",", ".").cast(pa.float64())
            numbers[self.fits[mark]] = buffers.to_numpy(floats)
        for side in map(self.parts.field, ("before", "after")):
            names = side.filter(buffers.from_numpy(~np.isnan(numbers))).unique().to_pylist()
            found = places(side, buffers.from_texts(names))
            if rows := {name: found == at for at, name in enumerate(names) if name}:
                spelling.choose("currency", {UNCLEAR: "", **examples(self.texts, rows)}, "")
        is_negative = [matches(self.parts.field(each), "[-−]") for each in ("sign", "late_sign")]
        return np.where(is_negative[0] | is_negative[1], -numbers, numbers)


def numbers(array: pa.Array, spelling: Spelling, *, strict: bool = True) -> Array:
    """As float64, with NaN where missing. Other text is refused or, unless `strict`, NaN too."""
    kind = array.type
    if ids.is_numeric(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null()):
        floats = buffers.to_numpy(array.cast(pa.float64(), safe=False))
        return np.where(is_missing(array), np.nan, floats) if array.null_count else floats
    if not ids.is_text(kind):
        raise BadValue(f"it holds {kind}, but numbers are needed.")
    array = texts(array)
    with suppress(pa.ArrowInvalid):
        array[:1].cast(pa.float64())  # A cast that fails still visits every value.
        plain = buffers.to_numpy(array.cast(pa.float64()))
        if not holds(array, b"."):
            return plain
        # Real fractions nearly always show at once.
        if marks := examples(array, {".": matches(array[:256], r"^0\.|\.(\d?\d?|\d{4,})$")}):
            spelling.choose(MARK, marks, "")
            return plain
    encoded = array.dictionary_encode()
    found = Amounts.of(distinct := encoded.dictionary).numbers(spelling)
    other = examples(distinct, {"": np.isnan(found) & ~is_missing(distinct, MISSING_WORDS)})
    if strict and other:
        raise BadValue(
            f"{other['']!r} is not a number. Correct it, or leave it out first, with the "
            f"condition '{spelling.column}!=\"{other['']}\"'."
        )
    return found.take(buffers.to_numpy(encoded.indices))


def weights(array: pa.Array, spelling: Spelling, signed: bool = False) -> pa.Array:
    """Finite float64 values, from 0 up unless they are `signed`."""
    rule = "A weight is a finite number from 0 up; correct that row, or leave it out by --where."
    rule = "A score is a finite number; correct that row." if signed else rule
    found = numbers(array, spelling)
    if not (valid := np.isfinite(found) & (signed | (found >= 0))).all():
        if np.isnan(value := found[valid.argmin()]):
            raise BadValue(f"a weight is missing. {rule}")
        raise BadValue(f"{value:g} is {'negative' if np.isfinite(value) else 'not finite'}. {rule}")
    return buffers.from_numpy(found)


def is_list(array: pa.Array) -> bool:
    return isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def lengths(lists: pa.Array) -> Array:
    """How many values `flatten` gives for each list: none for a null."""
    return buffers.to_numpy(pc.list_value_length(lists)) * buffers.to_numpy(lists.is_valid())


def flattened(array: pa.Array) -> tuple[pa.Array, Array | None]:
    """The values inside lists of any depth, and each one's row. None if there are no lists."""
    rows = None
    while is_list(array):
        outer = np.arange(len(array)) if rows is None else rows
        rows, array = np.repeat(outer, lengths(array)), array.flatten()
    return array, rows


def as_lists(values: pa.Array, lengths: Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(buffers.from_numpy(offsets_of(lengths)), values)


def several(cells: pa.Array, column: str, separator: str | None) -> pa.Array | None:
    """The texts of a column as lists of values, or None if each holds one at most.

    A comma parts values only where the name says so: in a brand, `Acme, Inc.` is one value.
    """
    marks = [separator] if separator else ["|", ","][: 1 + bool(re.search(_NAMES_OF_LISTS, column))]
    if marks == ["|"] and not separator and holds(cells, b","):
        listing = matches(cells, ",") & matches(cells, r"\pL") & ~matches(cells, _AMOUNT)
        parts = pc.split_pattern(cells.filter(buffers.from_numpy(listing)), ",").flatten()
        parts = trimmed(parts)
        if alone := examples(parts, {"": (places(parts, cells) >= 0) & ~is_missing(parts)}):
            raise BadValue(
                f"{alone['']!r} stands both alone and beside a comma. If commas part the values of "
                "a cell, give --value-separator ','. If not, give --value-separator '|'."
            )
    if not holds(cells, bytes(mark.encode()[0] for mark in marks)):
        return None
    return pc.split_pattern_regex(cells, "|".join(map(re.escape, marks)))


def ordinals(array: pa.Array) -> pa.Array:
    """The int64 values of a column that only says what came first."""
    if is_missing(array).any():
        raise BadValue("a value is missing. Correct that row, or leave it out by --where.")
    if pa.types.is_temporal(array.type):
        raise BadValue("it holds times. Give it as --time-column.")
    if ids.is_text(array.type):
        array = pc.replace_substring_regex(texts(array), r"^#|\.0*$", "")
    try:
        return array.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        shown = examples(texts(array), {"": ~matches(texts(array), r"^-?\d{1,18}$")}).get("")
        raise BadValue(f"{shown!r} is not a whole number. For times, use --time-column.") from None


def prose(array: pa.Array) -> pa.Array:
    """As `texts`, with the elements of a list joined by spaces."""
    if is_list(array):
        joined = as_lists(prose(array.flatten()).cast(pa.large_string()), lengths(array))
        array = pc.binary_join(joined, buffers.text_scalar(" ").cast(pa.large_string()))
    return texts(array)


def vectors(array: pa.Array) -> pa.Array:
    """Fixed-size lists of finite floats: float64 if stored so, otherwise float32."""
    values = array.flatten() if is_list(array) else pa.nulls(0)
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        raise BadValue(f"it holds {array.type}, but a vector is a list of floats.")
    if array.null_count or values.null_count:
        raise BadValue("a vector, or a value in one, is missing. Fill or remove that row.")
    sizes = lengths(array)
    if sizes.min() != sizes.max() or sizes[0] == 0:
        raise BadValue(
            f"its vectors have from {sizes.min()} to {sizes.max()} values. "
            "All need the same number, at least 1."
        )
    if values.type != pa.float64():
        values = values.cast(pa.float32(), safe=False)
    if not np.isfinite(buffers.to_numpy(values)).all():
        raise BadValue("a vector holds a value that is not finite. Correct or remove that row.")
    return pa.FixedSizeListArray.from_arrays(values, int(sizes[0]))
