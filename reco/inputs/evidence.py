"""What some rows give the driver to report. It merges, and its size is bounded."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from reco.inputs.columns import listed

MOST_VALUES = 31
_LONGEST_VALUE = 60


@dataclass
class Evidence:
    dropped: dict[str, int] = field(default_factory=dict)
    """Rows by the filter that dropped them, as it was typed. Each row is counted once."""
    unread_files: dict[str, int] = field(default_factory=dict)
    """By filter: text files that it ruled out by their folder, so that no row was counted."""
    doubts: dict[str, str] = field(default_factory=dict)
    """A warning for each topic."""
    matched: dict[str, dict[str, bool]] = field(default_factory=dict)
    """By filter: whether some row has each of the values that it names."""
    values: dict[str, list[str]] = field(default_factory=dict)
    """By filter: the first few, in sorted order, of the values that its column holds."""

    def doubt(self, topic: str, warning: str) -> None:
        """Keep one warning for the topic, whatever the order in which they come."""
        self.doubts[topic] = min(self.doubts.get(topic, warning), warning)

    def drop(self, label: str, rows: int) -> None:
        self.dropped[label] = self.dropped.get(label, 0) + rows

    def match(self, label: str, matched: dict[str, bool], values: Iterable[str] = ()) -> None:
        """Note which of a filter's values were found, and some values that the column holds."""
        known = self.matched.setdefault(label, {})
        known.update({value: known.get(value, False) or found for value, found in matched.items()})
        held = {*self.values.get(label, ()), *(value[:_LONGEST_VALUE] for value in values)}
        self.values[label] = sorted(held)[:MOST_VALUES]

    def merge(self, other: "Evidence") -> None:
        for label, rows in other.dropped.items():
            self.drop(label, rows)
        self.unread_files = dict(Counter(self.unread_files) + Counter(other.unread_files))
        for topic, warning in other.doubts.items():
            self.doubt(topic, warning)
        for label, matched in other.matched.items():
            self.match(label, matched, other.values[label])

    def warnings(self) -> list[str]:
        warnings = [self.doubts[topic] for topic in sorted(self.doubts)]
        for label, matched in self.matched.items():
            if absent := [value for value, found in matched.items() if not found]:
                held = listed(self.values[label]) or "only missing values"
                warnings.append(
                    f"{label}: no row that was read has {' or '.join(map(repr, absent))}. "
                    f"The column holds {held}."
                )
        return warnings

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
