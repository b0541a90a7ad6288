"""What some rows give the driver to report. It merges, and its size is bounded."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reco.errors import InputError
from reco.inputs.columns import listed

MOST_VALUES = 31
UNCLEAR = "unclear"
_LONGEST_VALUE = 60


@dataclass
class Evidence:
    dropped: dict[str, int] = field(default_factory=dict)
    """Rows by the filter that dropped them, as it was typed. Each row is counted once."""
    passed: int = 0
    """Rows that passed every filter."""
    unread_files: dict[str, int] = field(default_factory=dict)
    """By filter: text files that it ruled out by their folder, so that no row was counted."""
    notices: list[str] = field(default_factory=list)
    """What was decided about the files' first lines."""
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)
    """By topic and column: an example of each spelling, and of a value that is `UNCLEAR`."""
    matched: dict[str, dict[str, bool]] = field(default_factory=dict)
    """By filter: whether some row has each of the values that it names."""
    values: dict[str, list[str]] = field(default_factory=dict)
    """By filter: the first few, in sorted order, of the values that its column holds."""
    times: list[int] = field(default_factory=list)
    """The earliest and the latest that `--since` or `--until` tested, if there are any."""

    def saw_times(self, times: Iterable[int]) -> None:
        known = sorted([*self.times, *map(int, times)])
        self.times = known[:1] + known[-1:]

    def spell(self, topic: str, shown: Mapping[str, str]) -> str | None:
        """Note some spellings. If two now differ, and some value depends on which, say so."""
        known = self.spellings[topic] = {**shown, **self.spellings.get(topic, {})}
        if UNCLEAR not in known or len(known) < 3:
            return None
        first, second, *_ = sorted(known[each] for each in known if each != UNCLEAR)
        unclear = f", so {known[UNCLEAR]!r} is unclear" * bool(known[UNCLEAR])
        return f"{first!r} and {second!r} differ in their {topic}{unclear}. Write all alike."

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
        self.passed += other.passed
        self.notices += other.notices
        self.saw_times(other.times)
        for topic, shown in other.spellings.items():
            if conflict := self.spell(topic, shown):
                raise InputError(conflict)
        for label, matched in other.matched.items():
            self.match(label, matched, other.values[label])

    def warnings(self) -> list[str]:
        """One for each filter that names a value which no row has. A misspelling is refused."""
        warnings = []
        for label, matched in self.matched.items():
            if absent := [value for value, found in matched.items() if not found]:
                held = listed(self.values[label]) or "only missing values"
                named = " or ".join(map(repr, absent[:MOST_VALUES]))
                warnings.append(
                    f"{label[:200]}: no row that was read has {named}. The column holds {held}."
                )
                unnamed = {*map(str.casefold, self.values[label])} - {*map(str.casefold, matched)}
                if any(_is_misspelt(value.casefold(), unnamed) for value in absent[:MOST_VALUES]):
                    raise InputError(f"{warnings[-1]} Correct the spelling, or leave it out.")
        return warnings


def _is_misspelt(word: str, held: set[str]) -> bool:
    """`purchse` beside `purchase` is. `inactive` beside `active` is not, and nor is a code."""
    others = [each for each in held if not (word.endswith(each) or each.endswith(word))]
    is_word = word.replace("_", "").replace(" ", "").isalpha()
    return is_word and bool(difflib.get_close_matches(word, others, cutoff=0.82))
