"""From columns as they were stored or typed to batches: filtered, checked and converted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs import batches, id_values, values
from reco.inputs.batches import Batch
from reco.inputs.columns import Found, is_side_file
from reco.inputs.conditions import Operand
from reco.inputs.evidence import Evidence
from reco.inputs.id_values import BadValue
from reco.inputs.id_warnings import id_warnings
from reco.inputs.selection import TIME_OPERAND, Rule, Selection
from reco.inputs.times import read_as_1970, times
from reco.storage import buffers, ids
from reco.types import Array, Mask

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class BadRow(Exception):
    """A value is refused. The caller knows the line or row number, and adds it."""

    row = 0
    """From 0, among the rows that were given to `make_batches`."""


def empty_batch(selection: Selection, skipped: int, evidence: Evidence) -> Batch:
    return Batch({column.role: pa.nulls(0) for column in selection.yielded}, skipped, {}, evidence)


def folder_value(found: Found) -> pa.Array:
    """The one text that a `key=value` folder gives to all rows below it."""
    return buffers.from_texts([(found.folder_value or "").replace(_HIVE_NULL, "")])


def make_batches(
    raw: Mapping[str, pa.Array],
    rows: int,
    found: Sequence[Found],
    selection: Selection,
    where: str,
    *,
    from_text: bool,
) -> Iterator[Batch]:
    """Filter, check and convert `rows` rows, in batches of bounded decoded size.

    `raw` has, by role, the columns that are in the file. Raises `BadRow`.
    """
    by_role = {each.column.role: each for each in found}

    def convert(start: int, length: int) -> Batch:
        arrays = {role: array.slice(start, length) for role, array in raw.items()}
        return _Conversion(arrays, length, by_role, selection, where, from_text).batch()

    folder_bytes = sum(len((each.folder_value or "").encode()) for each in found)
    for start, length in batches.cuts(raw.values(), rows, folder_bytes):
        try:
            batch = convert(start, length)
        except BadRow as error:
            # Arrow names no row, so search for the shortest prefix that is refused.
            first, good, bad = error, 0, length
            while bad - good > 1:
                try:
                    convert(start, middle := (good + bad) // 2)
                    good = middle
                except BadRow as earlier:
                    first, bad = earlier, middle
            first.row = start + good
            raise first from None
        yield batch


@dataclass
class _Conversion:
    """The making of one batch. Rows that are dropped or skipped have no say in what follows."""

    raw: dict[str, pa.Array]
    rows: int
    found: dict[str, Found]
    selection: Selection
    where: str
    from_text: bool
    evidence: Evidence = field(default_factory=Evidence)
    computed: dict[str, Array] = field(default_factory=dict)
    """By role: the flags, the verdict, the events' weights, and times that a filter has parsed."""
    _operands: dict[str, Operand] = field(default_factory=dict)

    def batch(self) -> Batch:
        chosen = self._apply_rules()
        self.raw = {r: a for r, a in self.raw.items() if self.found[r].column.kind != "operand"}
        if self.selection.drops_rows:
            self._keep(chosen)
        before, id_columns = self.rows, self._ids()
        if present := [
            each.array.is_valid() for each in id_columns.values() if each.array.null_count
        ]:
            self._keep(np.logical_and.reduce([buffers.to_numpy(each) for each in present]))
            id_columns = self._ids()  # Afresh: a row such as "Total," must not make the ids text.
        if not self.rows or any(each.array.type == pa.null() for each in id_columns.values()):
            return empty_batch(self.selection, before, self.evidence)

        arrays, faults = {}, {}
        for role in (column.role for column in self.selection.yielded):
            if role not in id_columns:
                arrays[role] = self._values(role)
                continue
            arrays[role] = id_columns[role].array
            self._check_ids(role, arrays[role])
            if fault := id_columns[role].fault:
                faults[role] = f"{self._place(role)}: {fault}"
        return Batch(arrays, before - self.rows, faults, self.evidence)

    def _apply_rules(self) -> Mask:
        """Fill `computed`, and return whether each row passes the filters."""
        selection, chosen = self.selection, np.ones(self.rows, bool)
        for rule in selection.filters:
            passes = chosen & self._meets(rule, chosen)
            dropped = np.count_nonzero(chosen) - np.count_nonzero(passes)
            self.evidence.drop(rule.label, int(dropped))
            chosen = passes
        for column in selection.yielded:
            if column.kind == "flag":
                met = [self._meets(rule, chosen) for rule in selection.flags[column.role]]
                self.computed[column.role] = np.logical_and.reduce([np.ones_like(chosen), *met])
            elif column.kind == "verdict":
                self.computed[column.role] = self.computed["verdict"] = chosen
        if selection.events:
            events = self._operands[selection.events.operand.role]
            weights = np.zeros(len(events.values))
            for event, weight in zip(
                selection.events.condition.values, selection.event_weights, strict=True
            ):
                weights[events.order(event) == 0] = weight
            self.computed["weight"] = events.by_row(weights) * chosen
        return chosen

    def _meets(self, rule: Rule, chosen: Mask) -> Mask:
        role = rule.operand.role
        with self._naming(role):
            if role == TIME_OPERAND:
                return self._meets_time(rule, chosen)
            if role not in self._operands:
                array = self.raw[role] if role in self.raw else self._column(role)
                self._operands[role] = Operand(array, from_text=self._is_text(role))
            return self._operands[role].meets(rule.condition, rule.label, self.evidence)

    def _meets_time(self, rule: Rule, chosen: Mask) -> Mask:
        """Only the times of chosen rows with ids are parsed. The other rows are lost anyway."""
        lacks_id = np.logical_or.reduce([self._is_missing(role) for role in self._id_roles])
        has_time = chosen & ~lacks_id & ~self._is_missing(TIME_OPERAND)
        if "time" not in self.computed:
            self.computed["time"] = np.zeros(self.rows, np.int64)
            if has_time.any():
                parsed = self._times(_filtered(self._column(TIME_OPERAND), has_time), TIME_OPERAND)
                self.computed["time"][has_time] = buffers.to_numpy(parsed)
        is_later = self.computed["time"] >= int(rule.condition.values[0])
        meets: Mask = lacks_id | (has_time & (is_later == (rule.condition.operator == ">=")))
        return meets

    def _keep(self, kept: Mask) -> None:
        if (count := int(np.count_nonzero(kept))) < self.rows:
            flags = buffers.from_numpy(kept)
            self.raw = {role: _without_views(a).filter(flags) for role, a in self.raw.items()}
            self.computed = {role: array[kept] for role, array in self.computed.items()}
            self.rows = count

    @property
    def _id_roles(self) -> list[str]:
        return [role for role, each in self.found.items() if each.column.kind == "id"]

    def _ids(self) -> dict[str, id_values.Ids]:
        return {role: self._id_column(role) for role in self._id_roles} if self.rows else {}

    def _id_column(self, role: str) -> id_values.Ids:
        array = _decoded(self.raw[role]) if role in self.raw else folder_value(self.found[role])
        with self._naming(role):
            if not self._is_text(role) or not ids.is_text(array.type):
                converted = id_values.stored_ids(array)
            elif self.found[role].column.keeps_spelling:
                converted = id_values.stored_ids(id_values.trimmed(array))
            else:
                converted = id_values.typed_ids(array)
        if role in self.raw:
            return converted
        return replace(converted, array=pa.repeat(converted.array[0], self.rows))

    def _check_ids(self, role: str, array: pa.Array) -> None:
        if ids.is_text(array.type) and not is_side_file([self.found[role].column]):
            for topic, warning in id_warnings(array, may_be_quoted=self.from_text):
                self.evidence.doubt(f"{role} {topic}", f"{self._place(role)}: {warning}")

    def _values(self, role: str) -> pa.Array:
        """A column other than an id. Where a verdict is false, it is 0 or empty."""
        verdict = self.computed.get("verdict")
        if role not in self.found:
            return buffers.from_numpy(self.computed[role])
        if role == "time" and role in self.computed:
            return buffers.from_numpy(self.computed[role] * (1 if verdict is None else verdict))
        kind = self.found[role].column.kind
        with self._naming(role):
            if verdict is None or verdict.all():
                array = self._converted(role, self._column(role))
            else:
                blank = buffers.from_numpy(np.zeros(1, np.int64 if role == "time" else np.float64))
                parts = [buffers.from_texts([""]) if kind == "text" else blank]
                if verdict.any():
                    parts.append(self._converted(role, _filtered(self._column(role), verdict)))
                array = pa.concat_arrays(parts).take(buffers.from_numpy(verdict.cumsum() * verdict))
            if role in self.computed:
                return values.weights(pc.multiply(array, buffers.from_numpy(self.computed[role])))
        return array

    def _converted(self, role: str, array: pa.Array) -> pa.Array:
        column = self.found[role].column
        match column.kind:
            case "weight" | "score":
                if ids.is_text(array.type) and (doubt := values.grouping_doubt(array)):
                    self.evidence.doubt(f"{role} grouping", f"{self._place(role)}: {doubt}")
                return values.weights(array, signed=column.kind == "score")
            case "time":
                return self._times(array, role)
            case "order":
                return values.ordinals(array)
            case "words":
                return values.prose(array)
            case "vector":
                return values.vectors(array)
        texts = id_values.trimmed(array) if self.from_text else values.texts(array)
        if column.expected:
            held = texts.unique().to_pylist()
            matched = {value: value in held for value in column.expected}
            self.evidence.match("--events", matched, filter(None, held))
        return texts

    def _times(self, array: pa.Array, role: str) -> pa.Array:
        time_format = self.found[role].column.time_format
        parsed = times(array, time_format)
        if time_format is None and (number := read_as_1970(array, parsed)):
            self.evidence.doubt(
                "1970",
                f"{self._place(role)}: {number} was read as seconds, which is a time in 1970. If "
                "it is a date, give --time-format, such as %Y%m. If not, give --time-format s.",
            )
        return parsed

    def _column(self, role: str) -> pa.Array:
        if role in self.raw:
            return _decoded(self.raw[role])
        return pa.repeat(folder_value(self.found[role])[0], self.rows)

    def _is_text(self, role: str) -> bool:
        """Whether the values were typed, and not stored with a type."""
        return self.from_text or self.found[role].position is None

    def _is_missing(self, role: str) -> Mask:
        array = self._column(role)
        is_typed = self._is_text(role) and ids.is_text(array.type)
        return id_values.is_missing(id_values.trimmed(array) if is_typed else array)

    def _place(self, role: str) -> str:
        return f"{self.where}, column {self.found[role].name!r}"

    @contextmanager
    def _naming(self, role: str) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            found = self.found[role]
            raise BadRow(f"column {found.name!r} ({found.column.flag}): {error}") from None


def _filtered(array: pa.Array, kept: Mask) -> pa.Array:
    return array if kept.all() else array.filter(buffers.from_numpy(kept))


def _decoded(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return _decoded(array.dictionary).take(array.indices)
    return _without_views(array)


def _without_views(array: pa.Array) -> pa.Array:
    """Most of Arrow's functions do not take views."""
    if array.type == pa.string_view():
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if array.type == pa.binary_view() else array
