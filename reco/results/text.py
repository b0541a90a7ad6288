"""Lists and figures as text that is safe to print."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from reco.progress import printable
from reco.results.lists import Lists, name_column
from reco.storage import ids


def number(value: float, digits: int = 6) -> str:
    """Whole and large numbers in full, others to so many significant digits."""
    if abs(value) < 1e15 and (abs(value) >= 10 ** (digits - 1) or value == int(value)):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def labels(lists: Lists, listed_ids: Any) -> list[str]:
    """Each as "name (id)", or as the id alone."""
    pairs = zip(lists.names_of(listed_ids).to_pylist(), _texts(listed_ids), strict=True)
    return [f"{printable(name)} ({id})" if name else id for name, id in pairs]


def own_label(lists: Lists, id_array: Any) -> str:
    """The label of the id that has a list. Names of causes are not lent to users."""
    return (labels(lists, id_array) if lists.lists_its_own_kind else _texts(id_array))[0]


def _texts(column: Any) -> list[str]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("s"), safe=False).cast(pa.string())
    return [printable(text or "") for text in ids.to_text(column).to_pylist()]


def aligned(rows: Sequence[Sequence[str]], right: Collection[int]) -> list[str]:
    """Rows of cells in columns, those at the positions in `right` flush right."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, cell: str) -> str:
        gap = " " * (widths[position] - cell_len(cell))
        return gap + cell if position in right else cell + gap

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def list_heading(table: Any) -> str:
    """Whose list a table from `Result.show` is."""
    column = table.column_names[0]
    names = name_column(column)
    name = table[names][0].as_py() if names in table.column_names else None
    id_text = ids.to_text(table[column][:1])[0].as_py()
    return printable(f"{column} {id_text}" + (f": {name}" if name else ""))


def list_cells(table: Any) -> tuple[list[list[str]], set[int]]:
    """The heading and rows of a table from `Result.show`, and which columns hold figures."""
    neighbour = table.column_names[1]
    order = ["rank", neighbour, name_column(neighbour), "score", "common"]
    order += ["because", "because_name", "recommended_at"]
    columns = [name for name in order if name in table.column_names]
    figures = {"rank", "score", "common"}

    def cells(name: str) -> list[str]:
        if name in figures:
            return [number(value) for value in table[name].to_pylist()]
        return _texts(table[name])

    heading = ["name" if name == name_column(neighbour) else printable(name) for name in columns]
    rows = [heading, *map(list, zip(*map(cells, columns), strict=True))]
    return rows, {position for position, name in enumerate(columns) if name in figures}


def list_lines(table: Any) -> list[str]:
    """A table from `Result.show`, or its first rows, for a terminal."""
    return [list_heading(table), *aligned(*list_cells(table))]


def figure_lines(figures: dict[str, Any]) -> list[str]:
    """What `Result.evaluate` returns, for a terminal."""
    sides = {"result": figures, "most popular": figures["baseline"]}
    sides = {name: side for name, side in sides.items() if side}
    rows = [[f"at {figures['at']}", *sides]]
    for name in ("recall", "ndcg", "precision", "hit_rate", "coverage"):
        rows.append([name, *(f"{side[name]:.4f}" for side in sides.values())])
    missing = figures["test_users"] - figures["test_users_with_list"]
    return [
        *aligned(rows, right=(1, 2)),
        "",
        f"{figures['test_rows']:,} test rows of {figures['test_users']:,} users, "
        f"{missing:,} of them without a list.",
    ]
