"""What every format gives: spans of raw rows, which are converted and settled alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import pyarrow as pa

from reco.errors import InputError
from reco.inputs import batches, nested, times, values
from reco.inputs.batches import Batch
from reco.inputs.columns import Found
from reco.inputs.conversion import Conversion
from reco.inputs.evidence import UNCLEAR
from reco.inputs.selection import Selection
from reco.inputs.values import BadValue
from reco.storage import buffers, files, ids

_SAMPLE_ROWS = 1 << 14


@dataclass(frozen=True)
class Raw:
    """Consecutive rows as a file holds them."""

    arrays: Mapping[str, pa.Array]
    """By role, for the columns that are in the file."""
    rows: int
    place: Callable[[int], str]
    """The file and the line of a row, from its number plus `first`. It ends in a comma."""
    first: int = 0

    @classmethod
    def of_table(
        cls, table: pa.Table, names: Mapping[str, str], rows: int, place: Callable[[int], str]
    ) -> Iterator["Raw"]:
        """Up to `rows` rows at a time. `names` has the table's column for each role."""
        first = 0
        for batch in table.to_batches(rows):
            yield cls({role: batch[name] for role, name in names.items()}, len(batch), place, first)
            first += len(batch)


@dataclass(frozen=True)
class Span:
    """Some rows of one file or frame. Each format says how to get them, and all else is shared."""

    parses_text: ClassVar[bool] = False

    uri: str
    """Empty for a frame."""
    found: tuple[Found, ...]
    selection: Selection
    rows: int
    """For text, an estimate."""

    def raw(self, batch_rows: int) -> Iterator[Raw]:
        return iter(())

    def may_be_text(self, found: Found) -> bool:
        return True

    def read(self, batch_rows: int) -> Iterator[Batch]:
        """Filtered, checked and converted, in batches of bounded decoded size."""
        found = {each.column.role: each for each in self.found}
        folder_bytes = sum(len((each.folder_value or "").encode()) for each in self.found)
        for raw in self.raw(batch_rows):
            try:
                arrays, owners = nested.unnested(
                    raw.arrays, found, self.selection.text.item_separator
                )
            except BadValue as error:
                raise InputError(f"{raw.place(raw.first)} {error}") from None
            rows = raw.rows if owners is None else len(owners)
            convert = partial(self._converted, arrays, found)
            for start, length in batches.cuts(arrays.values(), rows, folder_bytes, batch_rows):
                try:
                    batch = convert(start, length)
                except BadValue as error:
                    row, first = _first_refused(partial(convert, start), length, error)
                    row = start + row if owners is None else int(owners[start + row])
                    raise InputError(f"{raw.place(raw.first + row)} {first}") from None
                yield batch

    def _converted(
        self, arrays: Mapping[str, pa.Array], found: dict[str, Found], start: int, rows: int
    ) -> Batch:
        some = {role: array.slice(start, rows) for role, array in arrays.items()}
        where = files.shown(self.uri) or "The table"
        return Conversion(some, rows, found, self.selection, where, self.parses_text).batch()


def _first_refused(
    convert: Callable[[int], Batch], rows: int, error: BadValue
) -> tuple[int, BadValue]:
    """Arrow names no row, so search for the shortest prefix that is refused."""
    good = 0
    while rows - good > 1:
        try:
            convert(middle := (good + rows) // 2)
            good = middle
        except BadValue as earlier:
            error, rows = earlier, middle
    return good, error


def settle_spellings(spans: Sequence[Span], selection: Selection) -> None:
    """Fill `selection.settled`, so that every task reads `1.200` or `03/04/2024` alike.

    This reads the first rows, and goes on only while a column has shown nothing but unclear values.
    """
    readers = {values.MARK: lambda texts: values.Amounts.of(texts).marks, times.ORDER: times.orders}
    shown: dict[tuple[str, str], values.Shown] = {each: {} for each in selection.to_settle()}

    def note(role: str, array: pa.Array) -> None:
        for topic in (topic for each, topic in shown if each == role and ids.is_text(array.type)):
            shown[role, topic] |= readers[topic](values.texts(array).unique())

    def is_open(role: str, rows: int) -> bool:
        topics = {topic: list(found) for (each, topic), found in shown.items() if each == role}
        waiting = (held == [UNCLEAR] and not selection.given[t] for t, held in topics.items())
        return any(waiting) or (rows < _SAMPLE_ROWS and [] in topics.values())

    roles, rows = {role for role, _ in shown}, 0
    in_folders = [f for span in spans for f in span.found if f.position is None] if roles else []
    for role in roles:
        note(
            role,
            buffers.from_texts([f.folder_value or "" for f in in_folders if f.column.role == role]),
        )
    for span in spans if roles else ():
        found = [f for f in span.found if f.position is not None and span.may_be_text(f)]
        for raw in (
            span.raw(8 * _SAMPLE_ROWS) if any(is_open(f.column.role, rows) for f in found) else ()
        ):
            for each in (each for each in found if each.column.role in roles):
                with suppress(BadValue):  # Reading the rows reports it.
                    note(each.column.role, nested.leaves(raw.arrays[each.column.role], each))
            rows += raw.rows
            if not any(is_open(each.column.role, rows) for each in found):
                break
    for (role, topic), spellings in shown.items():
        if len(clear := {kind: text for kind, text in spellings.items() if kind != UNCLEAR}) == 1:
            selection.settled.setdefault(role, {})[topic] = clear
