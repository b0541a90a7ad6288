"""From columns as they were stored or typed to batches: filtered, checked and converted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.inputs import id_values, nested, times, values
from reco.inputs.batches import Batch, Evidence
from reco.inputs.columns import Found
from reco.inputs.conditions import Operand, parses_values
from reco.inputs.selection import TIME_OPERAND, Rule, Selection
from reco.inputs.values import BadValue, Spelling
from reco.storage import buffers, ids
from reco.types import Array, Mask

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def empty_batch(selection: Selection, skipped: int, evidence: Evidence) -> Batch:
    return Batch({column.role: pa.nulls(0) for column in selection.yielded}, skipped, {}, evidence)


def folder_value(found: Found) -> pa.Array:
    """The one text that a `key=value` folder gives to all rows below it."""
    return buffers.from_texts([(found.folder_value or "").replace(_HIVE_NULL, "")])


@dataclass
class Conversion:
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

    def batch(self) -> Batch:
        chosen = self._apply_rules()
        self.evidence.passed = int(np.count_nonzero(chosen))
        self.raw = {r: a for r, a in self.raw.items() if self.found[r].column.kind != "operand"}
        if self.selection.drops_rows:
            self._keep(chosen)
        before, id_columns = self.rows, self._ids()
        if lacking := [each.array for each in id_columns.values() if each.array.null_count]:
            self._keep(~np.logical_or.reduce(list(map(values.is_missing, lacking))))
            id_columns = self._ids()  # Afresh: a row such as "Total," must not make the ids text.
        if not self.rows or any(each.array.type == pa.null() for each in id_columns.values()):
            return empty_batch(self.selection, before, self.evidence)

        arrays, faults = {}, {}
        for role in (column.role for column in self.selection.yielded):
            if role not in id_columns:
                arrays[role] = self._values(role)
                continue
            arrays[role] = id_columns[role].array
            if fault := id_columns[role].fault:
                faults[role] = f"{self.where}, column {self.found[role].name!r}: {fault}"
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
                met = np.ones_like(chosen)
                for rule in selection.flags[column.role]:
                    met &= self._meets(rule, met & chosen if selection.drops_rows else met)
                self.computed[column.role] = met
            elif column.kind == "verdict":
                self.computed[column.role] = self.computed["verdict"] = chosen
        if selection.events:
            self.computed["weight"] *= chosen
        return chosen

    def _meets(self, rule: Rule, chosen: Mask) -> Mask:
        role = rule.operand.role
        with self._naming(role):
            if role == TIME_OPERAND:
                return self._meets_time(rule, chosen)
            if rule is self.selection.events:
                events = self._operand(role)
                which = events.by_row(events.which(rule.condition.values, rule.label) + 1)
                self.computed["weight"] = np.array([0.0, *self.selection.event_weights]).take(which)
                return which > 0
            # Rows that are lost anyway must not be refused, nor show how the others are spelled.
            kind = self.raw[role].type if role in self.raw else pa.string()
            is_number = pa.types.is_primitive(kind) and rule.condition.operator
            if is_number or not parses_values(rule.condition):
                return self._operand(role).meets(rule.condition, rule.label)
            among = chosen & ~self._lacks_id()
            meets = chosen.copy()
            meets[among] = self._operand(role, among).meets(rule.condition, rule.label)
            return meets

    def _operand(self, role: str, among: Mask | None = None) -> Operand:
        array = self.raw[role] if role in self.raw else self._column(role)
        is_id = any(self.found[role].place == self.found[each].place for each in self._id_roles)
        array = array if among is None else _filtered(nested.without_views(array), among)
        return Operand(array, self._spelling(role), self.selection.text.value_separator, is_id)

    def _spelling(self, role: str) -> Spelling:
        settled = self.selection.settled.get(role, {})
        return Spelling(self.found[role].name, settled, self.selection.given, self.evidence)

    def _lacks_id(self) -> Mask:
        lacking: Mask = np.zeros(self.rows, bool)
        for role in self._id_roles:
            column = self.found[role].column
            lacking |= id_values.lacks_id(self._column(role), column, self._is_text(role))
        return lacking

    def _meets_time(self, rule: Rule, chosen: Mask) -> Mask:
        """Only the times of chosen rows with ids are parsed. The other rows are lost anyway."""
        lacks_id, array = self._lacks_id(), self._column(TIME_OPERAND)
        array = values.trimmed(array) if ids.is_text(array.type) else array
        has_time = chosen & ~lacks_id & ~values.is_missing(array, values.MISSING_WORDS)
        if "time" not in self.computed:
            self.computed["time"] = np.zeros(self.rows, np.int64)
            if has_time.any():
                parsed = buffers.to_numpy(self._times(_filtered(array, has_time), TIME_OPERAND))
                self.computed["time"][has_time] = parsed
                self.evidence.saw_times([parsed.min(), parsed.max()])
        is_later = self.computed["time"] >= int(rule.condition.values[0])
        meets: Mask = lacks_id | (has_time & (is_later == (rule.condition.operator == ">=")))
        return meets

    def _keep(self, kept: Mask) -> None:
        if (count := int(np.count_nonzero(kept))) < self.rows:
            flags = buffers.from_numpy(kept)
            self.raw = {role: nested.without_views(a).filter(flags) for role, a in self.raw.items()}
            self.computed = {role: array[kept] for role, array in self.computed.items()}
            self.rows = count

    @property
    def _id_roles(self) -> list[str]:
        return [role for role, each in self.found.items() if each.column.kind == "id"]

    def _ids(self) -> dict[str, id_values.Ids]:
        return {role: self._id_column(role) for role in self._id_roles} if self.rows else {}

    def _id_column(self, role: str) -> id_values.Ids:
        array = self._column(role) if role in self.raw else folder_value(self.found[role])
        with self._naming(role):
            converted = id_values.ids_of(array, self.found[role].column, self._is_text(role))
        if role in self.raw:
            return converted
        return replace(converted, array=pa.repeat(converted.array[0], self.rows))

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
                weights = pc.multiply(array, buffers.from_numpy(self.computed[role]))
                return values.weights(weights, Spelling())
        return array

    def _converted(self, role: str, array: pa.Array) -> pa.Array:
        column = self.found[role].column
        match column.kind:
            case "weight" | "score":
                return values.weights(array, self._spelling(role), signed=column.kind == "score")
            case "number":
                return buffers.from_numpy(values.numbers(array, self._spelling(role)))
            case "cell" | "values":
                return self._lists(array, role)
            case "time":
                return self._times(array, role)
            case "order":
                return values.ordinals(array)
            case "words":
                return values.prose(array)
            case "vector":
                return values.vectors(array)
        if not column.expected:
            return values.texts(array)
        events = Operand(array, self._spelling(role))  # Each gets the spelling of the flag.
        which = events.by_row(events.which(column.expected, "--events") + 1)
        return buffers.from_texts(["", *column.expected]).take(buffers.from_numpy(which))

    def _lists(self, array: pa.Array, role: str) -> pa.Array:
        """For each row, the list of its values that are not blank."""
        found, text, rows = self.found[role], self.selection.text, len(array)
        if not values.is_list(array) and found.column.kind == "values":
            array = values.several(values.texts(array), found.name, text.value_separator) or array
        array, owners = values.flattened(array)
        texts = values.texts(nested.decoded(array))
        kept = ~values.is_missing(texts, () if text.text_ids else values.MISSING_WORDS)
        lengths = kept if owners is None else np.bincount(owners[kept], minlength=rows)
        return values.as_lists(_filtered(texts, kept), lengths)

    def _times(self, array: pa.Array, role: str) -> pa.Array:
        return times.in_column(array, self.found[role].column.time_format, self._spelling(role))

    def _column(self, role: str) -> pa.Array:
        if role in self.raw:
            return nested.decoded(self.raw[role])
        return pa.repeat(folder_value(self.found[role])[0], self.rows)

    def _is_text(self, role: str) -> bool:
        """Whether the values were typed, and not stored with a type."""
        return self.from_text or self.found[role].position is None

    @contextmanager
    def _naming(self, role: str) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            found = self.found[role]
            raise BadValue(f"column {found.name!r} ({found.column.flag}): {error}") from None


def _filtered(array: pa.Array, kept: Mask) -> pa.Array:
    return array if kept.all() else array.filter(buffers.from_numpy(kept))
