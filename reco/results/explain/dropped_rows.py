"""The rows behind one pair of a `similar` result: its two sides, and the row filters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from reco.config.similar import Similar
from reco.errors import InputError
from reco.inputs.columns import LEFT, RIGHT, columns_of, flag_column
from reco.inputs.source import open_input
from reco.matrix.item_words import open_terms
from reco.matrix.keyed_rows import Rows
from reco.types import Keys, Source


@dataclass(frozen=True)
class Sides:
    """Without --from-where and --to-where, all three are the same rows."""

    own: Rows
    """The rows that give the listed item its users."""
    neighbour: Rows
    either: Rows
    """The rows that --max-memberships and --min-members count."""

    @classmethod
    def of(cls, rows: Rows, source: Source, settings: Similar) -> "Sides":
        if not (settings.from_where or settings.to_where):
            return cls(rows, rows, rows)
        return cls.open(rows, source, settings)

    @classmethod
    def open(cls, like: Rows, source: Source, settings: Similar) -> "Sides":
        """Read only the ids of `source`, with the id types of `like`."""
        if settings.features:
            return cls(*[Rows(open_terms(source, settings), like.id_types)] * 3)
        columns = [
            *(column for column in columns_of(settings) if column.kind == "id"),
            flag_column(LEFT, settings.from_where or (), "--from-where"),
            flag_column(RIGHT, settings.to_where or (), "--to-where"),
        ]
        rows = Rows(open_input(source, columns, settings), like.id_types)
        return cls(*(_FlaggedRows(rows, flags) for flags in ([LEFT], [RIGHT], [LEFT, RIGHT])))


class _FlaggedRows(Rows):
    """`matching` gives only the rows for which any of `flags` is true."""

    def __init__(self, rows: Rows, flags: list[str]) -> None:
        super().__init__(rows.input, rows.id_types)
        self._flags = flags

    def matching(self, role: str, keys: Keys) -> Iterator[pa.Table]:
        for table in super().matching(role, keys):
            yield table.filter(reduce(pc.or_, (table[flag] for flag in self._flags)))


def side_flags(settings: Similar) -> tuple[str, str]:
    """Each side's conditions as the user gave them, or empty."""
    return (
        " ".join(f"--from-where {each}" for each in settings.from_where or ()),
        " ".join(f"--to-where {each}" for each in settings.to_where or ()),
    )


def filter_to_blame(
    rows: Rows, source: Source, settings: Similar, is_found: Callable[[Sides], bool]
) -> str | None:
    """The row filter that removes the last of what `is_found` looks for.

    None if no filter removes it, or if it never was there. The filters are put on one at a time,
    in the reader's order, and each costs a reading or two of the input.
    """
    steps = list(_filter_steps(settings))
    if not steps or is_found(Sides.of(rows, source, settings)):
        return None
    blamed = None
    try:
        for label, without in steps:
            if not is_found(Sides.open(rows, source, without)):
                break
            blamed = label
    except InputError:  # A filter may be what keeps unreadable rows out.
        return " or ".join(label for label, _ in steps)
    return blamed


def _filter_steps(settings: Similar) -> Iterator[tuple[str, Similar]]:
    """Each row filter's flag, with settings that hold only the filters before it."""
    before = replace(
        settings, where=None, event_weights=None, event_column=None, since=None, until=None
    )
    for condition in settings.where or ():
        yield f"--where {condition}", before
        before = replace(before, where=[*(before.where or ()), condition])
    if weights := settings.event_weights:
        yield f"--event-weights {weights}", before
        before = replace(before, event_weights=weights, event_column=settings.event_column)
    if settings.since:
        yield f"--since {settings.since}", before
        before = replace(before, since=settings.since)
    if settings.until:
        yield f"--until {settings.until}", before
