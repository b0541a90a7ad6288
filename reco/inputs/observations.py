"""All that the driver must learn from the rows, as one record that workers fill and it merges."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any

from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.evidence import Evidence
from reco.inputs.id_types import Seen, seen, settle
from reco.progress import say, warn
from reco.types import IdType
from reco.units import counted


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
        return {
            "rows": self.rows,
            "skipped": self.skipped,
            "evidence": self.evidence.to_json(),
            "seen": {
                role: sorted(map(astuple, each), key=str) for role, each in self._seen.items()
            },
        }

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
        for line in self.evidence.warnings():
            warn(line)
        for line in self._filter_reports():
            say(line)

    def refuse_empty(self, what: str = "The input") -> None:
        """Raise if no row is left. Call `warn` first: it tells what each filter did."""
        if self.rows:
            return
        if any(self.dropped.values()) or self.evidence.unread_files:
            raise InputError(f"{what} has no row that passes {' and '.join(self.dropped)}.")
        reason = (
            f"all {self.skipped:,} rows have a missing id" if self.skipped else "it has no rows"
        )
        raise InputError(f"{what} is empty: {reason}.")

    def _filter_reports(self) -> Iterable[str]:
        for label, rows in self.dropped.items():
            files = self.evidence.unread_files.get(label)
            unread = f", and {counted(files, 'text file')} by folder name" if files else ""
            yield f"{label} left out {counted(rows, 'row')}{unread}."
