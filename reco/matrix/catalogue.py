"""What `--items` and `--exclude` say of each item. The files are streamed, and never held whole."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.conditions import Condition
from reco.config.reading import TextFormat
from reco.config.rules import CatalogueFile
from reco.errors import InputError
from reco.inputs import values
from reco.inputs.columns import Column, Kind, flag_column
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of, run_starts, sorted_distinct
from reco.matrix import side_files
from reco.storage import buffers, ids, keys
from reco.types import Array, IdType, Keys, Mask, Source

_LONGEST_KEPT = 32
"""A longer value is known by a hash of this many bytes, so that bulky text takes no room."""


@dataclass(frozen=True)
class Values:
    """One column of the catalogue."""

    codes: Csr
    """Row i holds the distinct values of item i, ascending. They are numbered from 0 as they first
    occur in the file."""
    spellings: pa.Array
    """By code: the value as it was first written. Empty unless it was asked for."""


@dataclass(frozen=True)
class Facts:
    """Each array has a value for each item."""

    present: Mask
    meets: dict[str, Mask]
    """By condition."""
    values: dict[str, Values]
    """By column."""


class Matcher:
    """Finds the ids of a side file among the `items`, and notices those that have lost zeros."""

    def __init__(self, items: Keys, id_type: IdType) -> None:
        self.items, self.id_type = items, id_type
        self.present: Mask = np.zeros(len(items), bool)
        self.stray: str | None = None
        """An id in the file that is no item."""
        self._alike = np.full(len(items), -1, np.int16)
        """The length of an id in the file that differs from the item only in leading zeros."""

    def places(self, given: Keys) -> Array:
        """Each key's position among the items, or −1."""
        places = values.places(given, self.items)
        self.present[places[places >= 0]] = True
        if len(strays := given.filter(buffers.from_numpy(places < 0))):
            self.stray = self.stray or keys.names(strays, np.array([0]), self.id_type)[0]
            if ids.is_text(self.id_type):
                digits = strays.filter(buffers.from_numpy(values.matches(strays, "^[0-9]+$")))
                if len(digits):
                    alike = values.places(_unpadded(self.items), _unpadded(digits))
                    self._alike[alike >= 0] = keys.widths(digits).take(alike[alike >= 0])
        return places

    def refuse_lost_zeros(self, flag: str) -> None:
        for item in np.flatnonzero((self._alike >= 0) & ~self.present)[:1]:
            name = self.name(item)
            raise side_files.lost_zeros(flag, name.lstrip("0").zfill(self._alike[item]), name)

    def name(self, item: int) -> str:
        return keys.names(self.items, np.array([item]), self.id_type)[0]


def _unpadded(texts: Keys) -> pa.Array:
    return pc.ascii_ltrim(texts.view(pa.large_string()), "0")


@dataclass(frozen=True)
class Catalogue:
    """The `--items` file, as a job with these ids reads it."""

    source: Source
    settings: CatalogueFile
    id_type: IdType
    heading: str
    """The input's own name for the ids, which the file may use too."""
    held: side_files.Held | None = None

    def batches(self, columns: Sequence[Column]) -> Iterator[tuple[Keys, dict[str, pa.Array]]]:
        """The rows' keys, and their `columns` by role. An id may come again."""
        settings, column = (
            self.settings,
            side_files.id_column("--items", self.id_type, self.heading),
        )
        # A catalogue often has other ids too, such as `category_id`.
        column = replace(column, best_names=(*column.best_names, "id"))
        if settings.items_id:
            column = replace(column, chosen=settings.items_id, flag="--items-id")
        text = TextFormat(
            encoding=settings.items_encoding or settings.encoding,
            text_ids=settings.text_ids,
            value_separator=settings.value_separator,
            decimal_mark=settings.decimal_mark,
        )
        column = replace(column, time_format=vars(settings).get("time_format"))
        return side_files.keyed_batches(
            self.source, [column, *columns], self.id_type, self.held, text
        )

    def facts(
        self, matcher: Matcher, only: Sequence[str], wanted: Sequence[Column], *, spelled: bool
    ) -> Facts:
        """Which items meet each condition, and their values in each `attribute` that is wanted.

        An item may have several rows. A blank contradicts nothing, and two values are refused.
        """
        conditions = {text: Condition.parse(text) for text in only}
        tested = [attribute(each.column, "--only", "cell") for each in conditions.values()]
        columns = {each.role: each for each in (*tested, *wanted)}
        gathered = {role: _Gathered(spelled) for role in columns}
        # A blank meets `!=` and nothing else, so it is the rows that do otherwise that decide.
        negated = [text for text, each in conditions.items() if each.operator == "!="]
        decided = {text: np.zeros(len(matcher.items), bool) for text in conditions}
        flags = [  # What `!=` has ruled out need not be a number.
            flag_column(f"meets {text}", [*negated * (text not in negated), text], "--only")
            for text in conditions
        ]
        for given, arrays in self.batches([*flags, *columns.values()]):
            rows = np.flatnonzero((places := matcher.places(given)) >= 0)
            for text in conditions:
                meets = buffers.to_numpy(arrays[f"meets {text}"]).take(rows)
                decided[text][places.take(rows)[meets != (text in negated)]] = True
            for role, each in gathered.items():
                each.add(places.take(rows), arrays[role].take(buffers.from_numpy(rows)))
        found = {role: each.values(matcher, columns[role]) for role, each in gathered.items()}
        return Facts(
            matcher.present,
            {text: matcher.present & (decided[text] != (text in negated)) for text in conditions},
            {str(each.chosen): found[each.role] for each in wanted},
        )

    def numbers(self, matcher: Matcher, name: str, flag: str) -> Array:
        """A float64 for each item, with NaN where it has none."""
        numbers, column = np.full(len(matcher.items), np.nan), attribute(name, flag, "number")
        for given, arrays in self.batches([column]):
            places, read = matcher.places(given), buffers.to_numpy(arrays[column.role])
            kept = (places >= 0) & ~np.isnan(read)
            items, read = places[kept], read[kept]
            is_new = np.isnan(numbers.take(items))
            numbers[items[is_new]] = read[is_new]
            _refuse_differing(items[numbers.take(items) != read], matcher, column)
        return numbers


def attribute(name: str, flag: str, kind: Kind = "values") -> Column:
    """The catalogue's column `name`, which was given with `flag`."""
    return Column(f"attribute {name}", kind, name, None, None, flag)


class _Gathered:
    """The values of one column, from rows in any order."""

    def __init__(self, spelled: bool) -> None:
        self._spelled = spelled
        self._items, self._lengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        self._codes = [np.empty(0, np.int64)]
        """For each value of each row, its position in the concatenated `_forms`."""
        self._forms, self._spellings = (
            [pa.nulls(0, pa.large_binary())],
            [pa.nulls(0, pa.large_string())],
        )

    def add(self, items: Array, lists: pa.Array) -> None:
        encoded = lists.flatten().dictionary_encode()
        self._items.append(items)
        self._lengths.append(values.lengths(lists))
        self._codes.append(buffers.to_numpy(encoded.indices) + np.int64(sum(map(len, self._forms))))
        self._forms.append(_shortened(values.words(encoded.dictionary).cast(pa.large_binary())))
        if self._spelled:
            self._spellings.append(encoded.dictionary.cast(pa.large_string()))

    def values(self, matcher: Matcher, column: Column) -> Values:
        code_of_form = buffers.to_numpy(pa.concat_arrays(self._forms).dictionary_encode().indices)
        codes = code_of_form.take(np.concatenate(self._codes)).astype(np.int64)
        items, lengths = (
            np.concatenate(each).astype(np.int64) for each in (self._items, self._lengths)
        )
        rows = np.repeat(np.arange(len(items)), lengths)
        by_item = sorted_distinct(items.take(rows) << 32 | codes)
        counts = np.bincount(by_item >> 32, minlength=len(matcher.items))
        # Rows agree if each one that has any of the item's values has them all.
        in_row = np.bincount(sorted_distinct(rows << 32 | codes) >> 32, minlength=len(items))
        _refuse_differing(items[(in_row > 0) & (in_row != counts.take(items))], matcher, column)
        spellings = pa.concat_arrays(self._spellings)
        if self._spelled:
            first = np.flatnonzero(run_starts(np.maximum.accumulate(code_of_form)))
            spellings = spellings.take(buffers.from_numpy(first))
        return Values(Csr(offsets_of(counts), by_item.astype(np.uint32)), spellings)


def _shortened(forms: pa.Array) -> pa.Array:
    if not (is_long := keys.widths(forms) > _LONGEST_KEPT).any():
        return forms
    flags = buffers.from_numpy(is_long)
    hashes = b"".join(hashlib.sha256(each.as_buffer()).digest() for each in forms.filter(flags))
    short = buffers.from_rows(np.frombuffer(hashes, np.uint8).reshape(-1, 32), pa.binary(32))
    return pc.replace_with_mask(forms, flags, short.cast(pa.large_binary()))


def _refuse_differing(items: Array, matcher: Matcher, column: Column) -> None:
    if len(items):
        raise InputError(
            f"--items has two differing rows for the id {matcher.name(items[0])!r}, in the column "
            f"{column.chosen!r}. Keep one, or choose another id with --items-id."
        )
