"""What every format gives: spans of raw rows, which are converted and settled alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from reco.errors import InputError
from reco.inputs import batches, nested, times, values
from reco.inputs.batches import UNCLEAR, Batch, Evidence
from reco.inputs.columns import Found
from reco.inputs.conditions import Operand
from reco.inputs.conversion import Conversion, empty_batch, folder_value
from reco.inputs.selection import TIME_OPERAND, Selection
from reco.inputs.values import BadValue, Spelling
from reco.storage import buffers, files, ids

_SAMPLE_ROWS = 1 << 14
_SHOWN_BY = {values.MARK: lambda texts: values.Amounts.of(texts).marks, times.ORDER: times.orders}

Bounds = Callable[[Found], pa.Array | None]
"""A stored column's least and greatest value, or its only value. None if they are not known."""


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
        found, text = {each.column.role: each for each in self.found}, self.selection.text
        where = files.shown(self.uri) or "The table"
        folder_bytes = sum(len((each.folder_value or "").encode()) for each in self.found)

        def convert(start: int, rows: int) -> Batch:
            some = {role: array.slice(start, rows) for role, array in arrays.items()}
            return Conversion(some, rows, found, self.selection, where, self.parses_text).batch()

        for raw in self.raw(batch_rows):
            try:
                arrays, owners = nested.unnested(raw.arrays, found, text)
            except BadValue as error:
                raise InputError(f"{raw.place(raw.first)} {error}") from None
            rows = raw.rows if owners is None else len(owners)
            for start, length in batches.cuts(arrays.values(), rows, folder_bytes, batch_rows):
                try:
                    batch = convert(start, length)
                except BadValue as error:
                    # Arrow names no row, so search for the shortest prefix that is refused.
                    first, good = error, 0
                    while length - good > 1:
                        try:
                            convert(start, middle := (good + length) // 2)
                            good = middle
                        except BadValue as earlier:
                            first, length = earlier, middle
                    row = start + good if owners is None else int(owners[start + good])
                    raise InputError(f"{raw.place(raw.first + row)} {first}") from None
                yield batch


@dataclass(frozen=True)
class UnreadSpan(Span):
    """What is known without reading: rows that the filters rule out, or notices about files."""

    evidence: Evidence

    def read(self, batch_rows: int) -> Iterator[Batch]:
        yield empty_batch(self.selection, 0, self.evidence)


def excluding_filter(
    selection: Selection, found: Sequence[Found], bounds_of: Bounds, evidence: Evidence
) -> str | None:
    """The label of the first filter that no row can meet. Values seen go into `evidence`."""
    by_role = {each.column.role: each for each in found}
    for rule in selection.filters if selection.drops_rows else ():
        column, time_format = by_role[rule.operand.role], rule.operand.time_format
        bounds = folder_value(column) if column.position is None else bounds_of(column)
        is_id = any(each.place == column.place for each in found if each.column.kind == "id")
        if bounds is None or (is_id and selection.text.item_separator):
            continue
        # No flag settles an unclear value here: the rest of its column has the first word.
        spelling = Spelling(column.name, evidence=evidence)
        with suppress(BadValue):  # Reading the rows reports it, with the row.
            if rule.operand.role == TIME_OPERAND:
                if len(bounds) > 1 and not times.sort_as_stored(bounds.type, time_format):
                    continue
                if not values.is_missing(bounds).all():
                    bounds = times.in_column(bounds, time_format, spelling)
                    evidence.saw_times(buffers.to_numpy(bounds))
            operand = Operand(bounds, spelling, selection.text.value_separator, is_id)
            may_meet = len(bounds) > 1 and operand.may_meet_between(rule.condition)
            if not operand.meets(rule.condition, rule.label).any() and not may_meet:
                return rule.label
    return None


def settle_spellings(spans: Sequence[Span], selection: Selection) -> None:
    """Fill `selection.settled`, so that every task reads `1.200` or `03/04/2024` alike.

    This reads the first rows, and goes on only while a column has shown nothing but unclear values.
    """
    shown: dict[tuple[str, str], values.Shown] = {each: {} for each in selection.to_settle()}
    rows = 0

    def note(role: str, array: pa.Array) -> None:
        for topic in (topic for each, topic in shown if each == role and ids.is_text(array.type)):
            shown[role, topic] |= _SHOWN_BY[topic](values.texts(array).unique())

    def are_open(found: Sequence[Found]) -> bool:
        roles = {each.column.role for each in found}
        return any(
            list(held) == [UNCLEAR] and not selection.given[topic] if rows >= _SAMPLE_ROWS else True
            for (role, topic), held in shown.items()
            if role in roles and set(held) <= {UNCLEAR}
        )

    for role in {role for role, _ in shown}:
        keys = {f.folder_value for span in spans for f in span.found if f.column.role == role}
        note(role, buffers.from_texts(sorted(filter(None, keys))))
    for span in spans:
        found = [f for f in span.found if f.position is not None and span.may_be_text(f)]
        for raw in span.raw(8 * _SAMPLE_ROWS) if are_open(found) else ():
            for each in found:
                with suppress(BadValue):  # Reading the rows reports it.
                    note(each.column.role, nested.leaves(raw.arrays[each.column.role], each))
            rows += raw.rows
            if not are_open(found):
                break
    for (role, topic), spellings in shown.items():
        if len(clear := {kind: text for kind, text in spellings.items() if kind != UNCLEAR}) == 1:
            selection.settled.setdefault(role, {})[topic] = clear
