"""All that the driver must learn from the rows, as one record that workers fill and it merges."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.evidence import Evidence
from reco.progress import say, warn
from reco.storage import buffers, ids
from reco.types import IdType
from reco.units import counted

# Not a type of its own: these ids can join signed ones as int64, where other uint64 ids cannot.
_SMALL_UINT64 = "uint64 below 2^63"


@dataclass(frozen=True)
class Seen:
    """The id type of a column in one batch, and the batch's fault for that column."""

    type_name: str
    fault: str | None = None


def seen(batch: Batch, role: str) -> Seen:
    array = batch.arrays[role]
    if array.type == pa.uint64() and buffers.to_numpy(array).max(initial=0) < 1 << 63:
        return Seen(_SMALL_UINT64)
    return Seen(ids.type_name(array.type), batch.faults.get(role))


def settle(seen: Iterable[Seen]) -> IdType:
    """The column's id type. A fault is raised unless some batch held real text."""
    distinct = set(seen)
    names = {each.type_name for each in distinct if not each.fault} - {"null"}
    types = {ids.type_named(name) for name in names - {_SMALL_UINT64}}
    if faults := sorted(each.fault for each in distinct if each.fault):
        if all(map(ids.is_numeric, types)):
            raise InputError(faults[0])
        types.add(pa.string())
    if _SMALL_UINT64 in names:
        types.add(pa.uint64() if all(map(pa.types.is_unsigned_integer, types)) else pa.int64())
    return ids.common_type(types)


@dataclass
class Observations:
    id_roles: tuple[str, ...] = ("user", "item")
    """The roles whose id type is wanted."""
    rows: int = 0
    """Rows in the batches."""
    skipped: int = 0
    """Rows removed for a missing id."""
    evidence: Evidence = field(default_factory=Evidence)
    _seen: dict[str, set[Seen]] = field(default_factory=dict)

    def add(self, batch: Batch) -> None:
        """Every batch must be added, even one of no rows."""
        self.rows += batch.rows
        self.skipped += batch.skipped
        self.evidence.merge(batch.evidence)
        for role in self.id_roles if batch.rows else ():
            self._seen.setdefault(role, set()).add(seen(batch, role))

    def to_json(self) -> dict[str, Any]:
        seen = {role: sorted(map(astuple, each), key=str) for role, each in self._seen.items()}
        counts = {"rows": self.rows, "skipped": self.skipped}
        return {**counts, "evidence": asdict(self.evidence), "seen": seen}

    @classmethod
    def merged(cls, records: Iterable[Mapping[str, Any]]) -> "Observations":
        """The sum of several results of `to_json`."""
        total = cls()
        for record in records:
            total.rows += record["rows"]
            total.skipped += record["skipped"]
            total.evidence.merge(Evidence(**record["evidence"]))
            for role, kinds in record["seen"].items():
                total._seen.setdefault(role, set()).update(Seen(*each) for each in kinds)
        return total

    @property
    def dropped(self) -> dict[str, int]:
        """Rows by the filter that they failed, such as `--where rating>=7`."""
        return self.evidence.dropped

    def id_type(self, role: str) -> IdType:
        return settle(self._seen.get(role, ()))

    def warn(self) -> None:
        """Print the warnings, and what each filter dropped. Call it once, on the driver."""
        for line in (*self.evidence.notices, *self._filter_reports()):
            say(line)
        for line in self.evidence.warnings():
            warn(line)

    def refuse_empty(self, what: str = "The input") -> None:
        """Raise if no row is left. Call `warn` first: it tells what each filter did."""
        if self.rows and (self.evidence.passed or not self.dropped):
            return
        if any(self.dropped.values()) or self.evidence.unread_files:
            raise InputError(
                f"{what} has no row that passes {' and '.join(self.dropped)}.{self.times_held()}"
            )
        if self.skipped:
            raise InputError(
                f"{what} is empty: all {self.skipped:,} rows have a missing id. Check the choice "
                "of columns, or give --text-ids if words such as NA or guest are real ids."
            )
        raise InputError(f"{what} is empty: it has no rows.")

    def times_held(self) -> str:
        """A sentence on the times that `--since` and `--until` saw, if they saw any."""
        if not self.evidence.times:
            return ""
        first, last = np.array(self.evidence.times, "datetime64[us]").astype("datetime64[s]")
        return f" The times run from {first} to {last} UTC."

    def _filter_reports(self) -> Iterable[str]:
        for label, rows in self.dropped.items():
            files = self.evidence.unread_files.get(label)
            unread = f", and {counted(files, 'text file')} by folder name" if files else ""
            yield f"{label[:200]} left out {counted(rows, 'row')}{unread}."
