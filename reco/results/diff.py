"""`reco diff`: what changed between two results, read side by side a part at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.kernels.ragged import places_in
from reco.results.names import NamedLists
from reco.storage import files, ids, keys
from reco.storage.buffers import whole
from reco.types import Array, IdType, Keys
from reco.units import counted

_LISTS_SHOWN, _ENTRIES_SHOWN = 10, 3
_COUNTS = [
    *("lists_old", "lists_new", "lists_added", "lists_gone", "lists_changed"),
    *("rows_old", "rows_new", "rows_kept"),
]


@dataclass(frozen=True)
class _Rows:
    """Whole lists in id order, as keys of the types that both results share."""

    owners: Keys
    entries: Keys

    def cut(self, rows: int) -> tuple["_Rows", "_Rows"]:
        owners, entries = self.owners, self.entries
        return _Rows(owners[:rows], entries[:rows]), _Rows(owners[rows:], entries[rows:])


def diff(old: NamedLists, new: NamedLists) -> dict[str, Any]:
    types = _shared_types(old, new)
    counts, most_changed = Counter(dict.fromkeys(_COUNTS, 0)), []
    examples: dict[str, list[str]] = {"added": [], "gone": []}
    for before, after in _side_by_side(_parts(old, types), _parts(new, types), types):
        compared = _Comparison(before, after, types, old, new)
        counts.update(compared.counts())
        most_changed += compared.most_changed()
        most_changed.sort(key=lambda each: (each["share_kept"], -each["changes"]))
        del most_changed[_LISTS_SHOWN:]
        for kind, labels in examples.items():
            labels += compared.examples(kind, _ENTRIES_SHOWN - len(labels))
    return {
        "counts": dict(counts),
        "share_kept": counts["rows_kept"] / counts["rows_old"] if counts["rows_old"] else None,
        **examples,
        "most_changed": most_changed,
    }


def _shared_types(old: NamedLists, new: NamedLists) -> tuple[IdType, IdType]:
    """Of the owners and of the entries. Both results must order their owners alike."""
    own = old.folder.id_type, new.folder.id_type
    if ids.is_numeric(own[0]) != ids.is_numeric(own[1]):
        owners = old.manifest.id_column, new.manifest.id_column
        advice = (
            "If a word such as NULL got among the numbers, remove it. With --text-ids both can be "
            "text."
            if owners[0] == owners[1]
            else f"One has a list for each {owners[0]}, and the other for each {owners[1]}."
        )
        raise InputError(
            f"The lists of {files.shown(old.folder.uri)} belong to {own[0]} ids, and those of "
            f"{files.shown(new.folder.uri)} to {own[1]} ids, so they cannot be matched. {advice}"
        )
    return ids.common_type(own), ids.common_type([old.listed_type, new.listed_type])


def _parts(lists: NamedLists, types: tuple[IdType, IdType]) -> Iterator[_Rows]:
    manifest = lists.manifest
    for table in filter(len, lists.folder.tables([manifest.id_column, manifest.neighbour_column])):
        yield _Rows(*map(ids.to_keys, table.columns, types))


def _side_by_side(
    old: Iterator[_Rows], new: Iterator[_Rows], types: tuple[IdType, IdType]
) -> Iterator[tuple[_Rows, _Rows]]:
    """Both results' rows for one range of owners after another."""
    nothing = _Rows(*(pa.nulls(0, ids.key_type(each)) for each in types))
    held = [nothing, nothing]
    while True:
        held = [
            rows if len(rows.owners) else next(parts, nothing)
            for rows, parts in zip(held, (old, new), strict=True)
        ]
        if not (ends := [rows.owners[-1].as_py() for rows in held if len(rows.owners)]):
            return
        cuts = [rows.cut(keys.count_below(rows.owners, min(ends), or_equal=True)) for rows in held]
        yield cuts[0][0], cuts[1][0]
        held = [rest for _, rest in cuts]


class _Comparison:
    """Of one range of owners. Pairs of arrays have the old result first."""

    def __init__(
        self, before: _Rows, after: _Rows, types: tuple[IdType, IdType], *lists: NamedLists
    ) -> None:
        self._types, self._lists, split = types, lists, [len(before.owners)]
        self._owners, rows = keys.encode(pa.concat_arrays([before.owners, after.owners]))
        self._entries, columns = keys.encode(pa.concat_arrays([before.entries, after.entries]))
        self._rows, self._columns = np.split(rows, split), np.split(columns, split)
        pairs = np.split(rows.astype(np.int64) << 32 | columns, split)
        self._is_kept = [places_in(np.sort(pairs[1 - n]), pairs[n]) >= 0 for n in (0, 1)]
        self._lengths = [np.bincount(each, minlength=len(self._owners)) for each in self._rows]
        self._kept = np.bincount(self._rows[0][self._is_kept[0]], minlength=len(self._owners))
        self._changes = self._lengths[0] + self._lengths[1] - 2 * self._kept
        in_both = (self._lengths[0] > 0) & (self._lengths[1] > 0)
        self._changed = np.flatnonzero(in_both & (self._changes > 0))

    def counts(self) -> dict[str, int]:
        old, new = self._lengths
        lists: list[Array] = [old > 0, new > 0, old == 0, new == 0, np.ones_like(self._changed)]
        figures: list[Array] = [*lists, old, new, self._kept]
        return {name: int(np.sum(each)) for name, each in zip(_COUNTS, figures, strict=True)}

    def examples(self, kind: str, count: int) -> list[str]:
        side = int(kind == "added")
        return [
            self._owner(row, side) for row in np.flatnonzero(self._lengths[1 - side] == 0)[:count]
        ]

    def most_changed(self) -> list[dict[str, Any]]:
        """By the share of the old list that was kept, then by entries changed, then by id."""
        changes = self._changes.take(self._changed)
        shares = self._kept.take(self._changed) / self._lengths[0].take(self._changed)
        return [
            {
                "list": self._owner(self._changed[at], 1),
                "share_kept": float(shares[at]),
                "changes": int(changes[at]),
                "gone": self._only_in(0, self._changed[at]),
                "added": self._only_in(1, self._changed[at]),
            }
            for at in np.lexsort((-changes, shares))[:_LISTS_SHOWN]
        ]

    def _owner(self, row: np.integer[Any], side: int) -> str:
        lists = self._lists[side]
        owner = _as_own(self._owners, np.array([row]), self._types[0], lists.folder.id_type)
        return lists.owner_label(owner)

    def _only_in(self, side: int, row: np.integer[Any]) -> list[str]:
        """The best few entries of one list that the other result's list lacks."""
        own = slice(*self._rows[side].searchsorted([row, row + 1]))
        columns = self._columns[side][own][~self._is_kept[side][own]][:_ENTRIES_SHOWN]
        lists = self._lists[side]
        return lists.labels(_as_own(self._entries, columns, self._types[1], lists.listed_type))


def _as_own(shared: Keys, positions: Array, shared_type: IdType, own_type: IdType) -> pa.Array:
    """Some keys of the shared type as ids of the result that they came from."""
    found = ids.from_keys(keys.take(whole(shared), positions), shared_type)
    if shared_type == own_type:
        return found
    own = [ids.parse_key(text, own_type) for text in ids.spelled(found)]
    return ids.from_keys(pa.array(own, ids.key_type(own_type)), own_type)


def diff_lines(found: dict[str, Any]) -> list[str]:
    """What `diff` returns, for a terminal."""
    counts = found["counts"]
    lines = [f"Lists: {counts['lists_old']:,} before and {counts['lists_new']:,} now."]
    for kind in ("added", "gone"):
        some = f", such as {', '.join(found[kind])}" if found[kind] else ""
        lines.append(f"  {counts[f'lists_{kind}']:,} {kind}{some}")
    lines.append(f"  {counts['lists_changed']:,} with other entries")
    kept = "" if found["share_kept"] is None else f" {found['share_kept']:.1%} were kept."
    lines.append(f"Entries: {counts['rows_old']:,} before and {counts['rows_new']:,} now.{kept}")
    lines += ["", "The lists that changed most:"] if found["most_changed"] else []
    for each in found["most_changed"]:
        changes = counted(each["changes"], "change")
        lines.append(f"{each['list']}: {each['share_kept']:.0%} kept, {changes}")
        lines += [f"  {kind}: {', '.join(each[kind])}" for kind in ("gone", "added") if each[kind]]
    return lines
