"""Batches of rows as the jobs take them, and what the driver must learn from reading them."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.errors import InputError
from reco.inputs.columns import listed
from reco.progress import say, warn
from reco.storage import buffers, ids
from reco.types import Array, IdType
from reco.units import counted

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


BATCH_BYTES = 16 << 20

_WITH_OFFSETS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEW_BYTES = 16
_OTHER_END = {"user": "item", "item": "user"}


@dataclass(frozen=True)
class Batch:
    arrays: dict[str, pa.Array]
    """By role, without nulls. In a batch of no rows, they may be of the null type."""
    skipped: int
    """Rows removed for a missing id."""
    faults: dict[str, str]
    """By role: why its ids are refused, unless another batch holds real text in that role."""
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def rows(self) -> int:
        return len(next(iter(self.arrays.values())))

    def mirrored(self) -> "Batch":
        """The same edges from `item` to `user`. A loop is its own reverse, so here it weighs 0."""
        arrays = {role: self.arrays[_OTHER_END.get(role, role)] for role in self.arrays}
        if "weight" in arrays and self.rows:
            id_type = ids.common_type([arrays[end].type for end in _OTHER_END])
            differ = pc.not_equal(*(ids.to_keys(arrays[end], id_type) for end in _OTHER_END))
            weights = buffers.to_numpy(arrays["weight"]) * buffers.to_numpy(differ)
            arrays["weight"] = buffers.from_numpy(weights)
        return Batch(arrays, 0, {_OTHER_END[role]: fault for role, fault in self.faults.items()})


def merge_small(batches: Iterable[Batch], batch_rows: int, small_rows: int) -> Iterator[Batch]:
    """Join runs of small batches of the same types, since a job pays for each batch."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        own_size = sum(array.nbytes for array in batch.arrays.values())
        is_full = rows + batch.rows > batch_rows or size + own_size > BATCH_BYTES
        if held and (is_full or batch.rows >= small_rows or _form(batch) != _form(held[0])):
            yield _joined(held)
            held, rows, size = [], 0, 0
        if batch.rows >= small_rows:
            yield batch
        else:
            held.append(batch)
            rows += batch.rows
            size += own_size
    if held:
        yield _joined(held)


def _form(batch: Batch) -> list[tuple[pa.DataType, bool]]:
    return [(array.type, role in batch.faults) for role, array in batch.arrays.items()]


def _joined(batches: Sequence[Batch]) -> Batch:
    first, evidence = batches[0], Evidence()
    if len(batches) == 1:
        return first
    for batch in batches:
        evidence.merge(batch.evidence)
    arrays = {role: pa.concat_arrays([b.arrays[role] for b in batches]) for role in first.arrays}
    return Batch(arrays, sum(batch.skipped for batch in batches), first.faults, evidence)


def value_bytes(array: pa.Array) -> Array:
    """The decoded bytes of each value, or one number for them all. Nothing is decoded."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return value_bytes(array.storage)
    if pa.types.is_dictionary(kind):
        entries = value_bytes(array.dictionary)
        if len(entries) <= 1 or entries.max() <= 64:  # So short that the longest will do.
            return np.array([entries.max(initial=0)])
        return entries.take(buffers.to_numpy(array.indices), mode="clip")
    if kind in _WITH_OFFSETS:
        lengths: Array = np.diff(buffers.offsets_and_bytes(array)[0]) + 4
        return lengths
    if kind in (pa.string_view(), pa.binary_view()) and len(array):
        views = np.frombuffer(
            array.buffers()[1], np.uint32, 4 * len(array), _VIEW_BYTES * array.offset
        )
        return views[::4] + 8  # A view starts with its value's length.
    return np.array([-(-array.nbytes // max(len(array), 1))])


def cuts(
    arrays: Iterable[pa.Array], rows: int, more_per_row: int, most_rows: int
) -> Iterator[tuple[int, int]]:
    """The start and length of consecutive slices that decode to about `BATCH_BYTES` at most."""
    sizes = [value_bytes(array) for array in arrays]
    widest = more_per_row + sum(int(each.max(initial=0)) for each in sizes)
    if rows * widest <= BATCH_BYTES and rows <= most_rows:
        yield 0, rows
        return
    ends = np.cumsum(sum(sizes, np.full(rows, more_per_row, np.int64)))
    start = 0
    while start < rows:
        limit = (ends[start - 1] if start else 0) + BATCH_BYTES
        stop = min(max(int(ends.searchsorted(limit, "right")), start + 1), start + most_rows)
        yield start, stop - start
        start = stop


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
