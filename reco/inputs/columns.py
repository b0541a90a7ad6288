"""The columns that a command wants, and where they stand in a file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reco.config.conditions import Condition
from reco.config.jobs import row_filters_in_force
from reco.config.options import Options
from reco.config.reading import EdgeFormat
from reco.config.rules import Seen
from reco.config.similar import Similar
from reco.errors import InputError

LEFT, RIGHT = "left", "right"
"""Roles of the flags that tell two kinds of row apart, named for the sides of a job's product.

In `similar` they are `--from-where` and `--to-where`. In `recommend` they are the rows that score
and the rows that count as seen. Where a flag is absent, its side has every row.
"""
_MOST_NAMES_SHOWN = 30

Kind = Literal[
    "id", "weight", "score", "number", "time", "text", "cell", "values", "vector",
    "order", "words", "flag", "verdict", "operand",
]  # fmt: skip
"""A number may be missing. A cell and values are lists of the texts that are not blank; only values
are split. A flag and a verdict are computed. An operand is only read for a condition."""


@dataclass(frozen=True)
class Column:
    role: str
    """The name it has in the batches."""
    kind: Kind
    chosen: str | None
    """What the user gave: a name, or digits for a position from 1."""
    default_name: str | None
    """Looked for when nothing is chosen."""
    default_position: int | None
    """From 1. Used when nothing is chosen and there is no header, or no `default_name`."""
    flag: str
    """Named in messages."""
    time_format: str | None = None
    likely_names: str | None = None
    """For side files, which have no flags: a pattern of names that win over the position."""
    best_names: tuple[str, ...] = ()
    """For side files: names that win over the likely ones, the best first."""
    keeps_spelling: bool = False
    """Whether ids in delimited text stay as they are written, even those that look like numbers."""
    digits_are_a_name: bool = False
    """Whether `chosen` is a name even if it could be a position."""
    conditions: tuple[Condition, ...] = ()
    """For a flag: it is true where all of these are met."""
    expected: tuple[str, ...] = ()
    """For text: the values given with `--events`, to warn of any that no row has."""

    @property
    def chosen_position(self) -> int | None:
        if self.digits_are_a_name:
            return None
        return int(self.chosen) if self.chosen and re.fullmatch("[0-9]{1,9}", self.chosen) else None

    @property
    def name(self) -> str | None:
        """The name to look for, unless the column goes by position."""
        return None if self.chosen_position is not None else self.chosen or self.default_name

    def is_likely(self, name: str) -> bool:
        if bare(name) in map(bare, self.best_names):
            return True
        return bool(self.likely_names and re.fullmatch(self.likely_names, name.strip()))


@dataclass(frozen=True)
class Found:
    """A wanted column in one file."""

    column: Column
    name: str
    position: int | None
    """From 0, or None where the value is that of a `key=value` folder."""
    folder_value: str | None = None
    path: tuple[str, ...] = ()
    """The fields to follow inside a nested column."""
    header: tuple[str, ...] = ()
    """All of the file's names, if it has some and this column was chosen by position."""

    @property
    def place(self) -> object:
        """Equal for those that read the same values."""
        return self.name if self.position is None else (self.position, self.path)


def columns_of(settings: Options) -> list[Column]:
    """Every column that a group of options asks for.

    The roles are `user` and `item`, then `weight`, `time` and `event` where they are chosen.
    A graph's edges run from `user` to `item`. Last come the flags `LEFT` and `RIGHT`, if needed.
    """
    given = vars(settings).get
    if isinstance(settings, EdgeFormat):
        user = Column("user", "id", settings.from_column, None, 1, "--from-column")
        item = Column("item", "id", settings.to_column, None, 2, "--to-column")
    else:
        user = Column("user", "id", given("user_column"), "user_id", 1, "--user-column")
        item = Column("item", "id", given("item_column"), "cause_id", 2, "--item-column")
    time, time_format = given("time_column"), given("time_format")
    event, events = given("event_column"), given("events") or ()
    weight = Column("weight", "weight", given("weight_column"), None, None, "--weight-column")
    optional = [
        Column("time", "time", time, None, None, "--time-column", time_format),
        Column("time", "order", given("order_column"), None, None, "--order-column"),
        Column("event", "text", event, None, None, "--event-column", expected=events),
    ]
    weights = [weight] if weight.chosen or given("event_weights") else []
    chosen = [column for column in optional if column.chosen]
    return [user, item, *weights, *chosen, *_side_flags(settings)]


def _side_flags(settings: Options) -> list[Column]:
    if isinstance(settings, Similar):
        sides = (
            (LEFT, settings.from_where, "--from-where"),
            (RIGHT, settings.to_where, "--to-where"),
        )
        return [flag_column(role, given, flag) for role, given, flag in sides if given]
    if not (isinstance(settings, Seen) and settings.excludes_seen):
        return []
    # Rows that the filters leave out may still count as seen, so they are flagged and kept.
    flags = [verdict_column(LEFT)] if row_filters_in_force(vars(settings)) else []
    return [*flags, flag_column(RIGHT, settings.seen, "--seen")] if settings.seen else flags


def flag_column(role: str, conditions: Iterable[str], flag: str) -> Column:
    """A boolean for each row: whether it meets all the conditions, which were given with `flag`."""
    parsed = tuple(map(Condition.parse, conditions))
    return Column(role, "flag", None, None, None, flag, conditions=parsed)


def verdict_column(role: str) -> Column:
    """A boolean for each row: whether the `RowFilter` chooses it. No row is then dropped.

    In the other rows only ids and flags are read: weight and time are 0, and text is empty.
    """
    return Column(role, "verdict", None, None, None, "--where")


def is_side_file(columns: Iterable[Column]) -> bool:
    """Whether these are the columns of a file such as `--names`, which no flag describes."""
    return any(column.likely_names for column in columns)


def folded(name: str) -> str:
    return name.strip().casefold()


def bare(name: str) -> str:
    """The same for `product_id`, `productId` and `Product ID`."""
    return re.sub("[ _-]", "", folded(name)) or name


def listed(names: Sequence[str]) -> str:
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    return ", ".join(repr(name[:60]) for name in names[:_MOST_NAMES_SHOWN]) + more


def locate_by_header(
    columns: Sequence[Column], header: Sequence[str], folder_keys: dict[str, str], where: str
) -> tuple[Found, ...]:
    """Find each column among a file's own names, then among those of its folders."""
    own = set(map(folded, header))
    names = [*header, *(key for key in folder_keys if folded(key) not in own)]
    _refuse_digits_of_two_meanings(columns, names, where)
    positions: dict[Column, int | None] = {}
    paths: dict[Column, tuple[str, ...]] = {}
    for column in columns:
        if column.chosen or column.default_name:
            positions[column] = _named_position(column, names, where)
            if positions[column] is None and "." in (column.chosen or ""):
                outer, *inner = str(column.chosen).split(".")
                positions[column] = _named_position(replace(column, chosen=outer), header, where)
                paths[column] = tuple(inner)
        else:
            taken = _taken(positions) | _described_by_others(column, columns, names)
            free = {at: name for at, name in enumerate(names) if at not in taken}
            positions[column] = _likely_position(column, free, where)
    for column in columns:
        if positions[column] is None and not column.chosen and not column.default_name:
            first = (column.default_position or 1) - 1
            in_turn = [*range(first, len(names)), *range(min(first, len(names)))]
            positions[column] = next((at for at in in_turn if at not in _taken(positions)), None)

    found = []
    for column, at in positions.items():
        if at is None:
            raise _absent([each for each in columns if positions[each] is None], names, where)
        name = names[at].strip() or column.default_name or column.role
        if at >= len(header):
            found.append(Found(column, name, None, folder_keys[names[at]]))
        elif path := paths.get(column, ()):
            found.append(Found(column, ".".join((name, *path)), at, path=path))
        else:
            by_position = column.name is None and not column.likely_names
            found.append(Found(column, name, at, header=tuple(header) * by_position))
    return _distinct(found, where)


def _taken(positions: dict[Column, int | None]) -> set[int | None]:
    """A condition may be about any column, an id too, so its operand takes none."""
    return {at for column, at in positions.items() if column.kind != "operand"}


def _described_by_others(
    column: Column, columns: Sequence[Column], names: Sequence[str]
) -> set[int]:
    """With `--same category_id`, that column is an attribute, however much it looks like the id."""
    attributes = {bare(each.chosen) for each in columns if each.chosen}
    attributes -= set(map(bare, column.best_names))
    return {at for at, name in enumerate(names) if bare(name) in attributes}


def _refuse_digits_of_two_meanings(
    columns: Sequence[Column], names: Sequence[str], where: str
) -> None:
    """Under the header `0,1,2`, a 0 can only be a name, while a 2 is a position."""
    chosen = [(each, each.chosen_position) for each in columns if each.chosen_position is not None]
    labels = set(map(folded, names))
    placed = [each for each, position in chosen if 1 <= position <= len(names)]
    named = [each for each, _ in chosen if each not in placed and each.chosen in labels]
    if placed and named:
        raise InputError(
            f"In {where}, {named[0].flag} {named[0].chosen} would be a name and {placed[0].flag} "
            f"{placed[0].chosen} a position. Its columns are {listed(names)}. "
            "Give both as positions from 1."
        )


def _likely_position(column: Column, names: dict[int, str], where: str) -> int | None:
    by_merit = [
        *([at for at in names if bare(names[at]) == bare(best)] for best in column.best_names),
        [at for at in names if column.is_likely(names[at])],
    ]
    matches: list[int] = next(filter(None, by_merit), [])
    if len(matches) > 1:
        rename = f", or call it {column.best_names[0]!r}" if column.best_names else ""
        rename += ", or choose it with --items-id" * (column.flag == "--items")
        raise InputError(
            f"{column.flag}: {where} has {len(matches)} columns that could hold the {column.role}: "
            f"{listed([names[at] for at in matches])}. Keep only the right one{rename}."
        )
    return matches[0] if matches else None


def _named_position(column: Column, names: Sequence[str], where: str) -> int | None:
    if column.chosen_position is not None and 1 <= column.chosen_position <= len(names):
        return column.chosen_position - 1
    wanted = column.chosen or column.default_name or ""
    by_closeness = (
        [at for at, name in enumerate(names) if form(name) == form(wanted)]
        for form in (str, folded, bare)
    )
    matches: list[int] = next(filter(None, by_closeness), [])
    if len(matches) > 1:
        raise InputError(
            f"{where} has {len(matches)} columns named {wanted!r}. "
            f"Give {column.flag} a position: {' or '.join(str(at + 1) for at in matches)}."
        )
    return matches[0] if matches else None


def _absent(columns: Sequence[Column], names: Sequence[str], where: str) -> InputError:
    asked = (repr(c.name or c.role) if c.name or not c.chosen else c.chosen for c in columns)
    wanted = " or ".join(dict.fromkeys(asked))
    flags = " and ".join(dict.fromkeys(each.flag for each in columns))
    remedy = (
        f"Choose with {flags}, by name or by position from 1."
        if any(each.chosen or each.default_name for each in columns)
        else f"{flags} needs a file with that column too."
    )
    if any(each.digits_are_a_name for each in columns):
        remedy = f"Choose with {flags}, by label: one number here is a label, so all are."
    return InputError(f"{where} has no column {wanted}. Its columns are {listed(names)}. {remedy}")


def locate_by_position(
    columns: Sequence[Column], width: int, folder_keys: dict[str, str], where: str
) -> tuple[Found, ...]:
    """Find each column in a file of `width` columns that has no header."""
    keys = {folded(key): key for key in folder_keys}
    keyed = {c: keys[name] for c in columns if (name := folded(c.name or "")) in keys}
    found = []
    for column in columns:
        if column in keyed:
            found.append(Found(column, keyed[column], None, folder_keys[keyed[column]]))
            continue
        position = column.chosen_position
        if column.chosen is None and (usual := column.default_position):
            position = usual - sum((each.default_position or usual) < usual for each in keyed)
        if position is None:
            raise InputError(
                f"{where} has no header, so no column {column.name!r}. "
                f"Give {column.flag} a position from 1."
            )
        if not 1 <= position <= width:
            raise InputError(
                f"{where} has {width} column{'s' * (width != 1)}, and {column.flag} needs column "
                f"{position} (counted from 1). {separator_advice(columns)}"
            )
        found.append(Found(column, column.default_name or column.role, position - 1))
    return _distinct(found, where)


def separator_advice(columns: Sequence[Column]) -> str:
    remedy = "put tabs between them" if is_side_file(columns) else "give --separator"
    return f"If the fields were not told apart, {remedy}."


def _distinct(found: Sequence[Found], where: str) -> tuple[Found, ...]:
    taken: dict[object, Found] = {}
    for each in found:
        if each.column.kind == "id":
            other = taken.setdefault(each.place, each)
            if other is not each:
                raise InputError(
                    f"{other.column.flag} and {each.column.flag} both mean the same column of "
                    f"{where}. Give each its own."
                )
    return tuple(found)
