"""Rule out row groups and `key=value` folders in which no row can pass the filters."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reco.inputs.batches import Batch
from reco.inputs.columns import Found
from reco.inputs.conditions import Operand
from reco.inputs.conversion import empty_batch, folder_value
from reco.inputs.evidence import Evidence
from reco.inputs.selection import TIME_OPERAND, Rule, Selection
from reco.inputs.spans import Span
from reco.inputs.times import counts_from_1970, in_column
from reco.inputs.values import BadValue, Spelling, is_missing
from reco.storage import buffers, ids

_TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}

Bounds = Callable[[Found], pa.Array | None]
"""A stored column's least and greatest value, or its only value. None if they are not known."""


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
        column = by_role[rule.operand.role]
        bounds = folder_value(column) if column.position is None else bounds_of(column)
        is_id = any(each.place == column.place for each in found if each.column.kind == "id")
        with suppress(BadValue):  # Reading the rows reports it, with the row.
            if bounds is not None and not _may_pass(
                rule, bounds, column, is_id, selection, evidence
            ):
                return rule.label
    return None


def _may_pass(
    rule: Rule,
    bounds: pa.Array,
    column: Found,
    is_id: bool,
    selection: Selection,
    evidence: Evidence,
) -> bool:
    # No flag settles an unclear value here: the rest of its column has the first word.
    spelling = Spelling(column.name, evidence=evidence)
    if rule.operand.role == TIME_OPERAND:
        if is_missing(bounds).any():
            return len(bounds) > 1
        time_format = rule.operand.time_format
        is_count = not ids.is_text(bounds.type) and counts_from_1970(time_format)
        if len(bounds) > 1 and not (is_count or pa.types.is_temporal(bounds.type)):
            return True  # Such times do not sort as they are spelled.
        bounds = in_column(bounds, time_format, spelling)
        evidence.saw_times(buffers.to_numpy(bounds))
    operand = Operand(bounds, spelling, selection.text.value_separator, is_id)
    if operand.meets(rule.condition, rule.label).any():
        return True
    return len(bounds) > 1 and operand.may_meet_between(rule.condition)


def chunk_bounds(chunk: pq.ColumnChunkMetaData, kind: pa.DataType) -> pa.Array | None:
    """`Bounds` from the statistics of a column chunk, whose values have the Arrow type `kind`."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max:
        return None
    raw = list(dict.fromkeys([statistics.min_raw, statistics.max_raw]))
    if not statistics.has_null_count or statistics.null_count or pa.types.is_floating(kind):
        raw = [raw[0], raw[-1]]  # A blank, or a NaN, is another value, and meets `!=`.
    if ids.is_text(kind):
        try:
            return buffers.from_texts([value.decode() for value in raw])
        except UnicodeDecodeError:  # A writer may cut a long value inside a character.
            return None
    if pa.types.is_timestamp(kind) and chunk.physical_type == "INT64":
        unit = _TIME_UNITS.get(json.loads(statistics.logical_type.to_json()).get("timeUnit"))
        return (
            buffers.from_numpy(np.array(raw, np.int64)).view(pa.timestamp(unit)) if unit else None
        )
    if kind == pa.date32():
        return buffers.from_numpy(np.array(raw, np.int32)).view(kind)
    if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_()):
        # The cast wraps the signed form in which unsigned integers are stored.
        return buffers.from_numpy(np.array(raw).astype(buffers.numpy_dtype(kind)))
    return None
