"""Lists and figures as text that is safe to print."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from reco.results.lists import name_column
from reco.storage import ids

# Control characters, and the marks that reverse or break the line around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def number(value: float) -> str:
    """Whole numbers in full, others to six significant digits."""
    if 100_000 <= abs(value) < 1e15 or (abs(value) < 1e15 and value == int(value)):
        return f"{value:,.0f}"
    return f"{value:.6g}"


def label(id_text: str, name: str | None) -> str:
    return printable(f"{name} ({id_text})" if name else id_text)


def aligned(rows: Sequence[Sequence[str]], right: Collection[int]) -> str:
    """Rows of cells in columns, those at the positions in `right` flush right."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, cell: str) -> str:
        gap = " " * (widths[position] - cell_len(cell))
        return gap + cell if position in right else cell + gap

    lines = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows)
    return "\n".join(lines)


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
        return [printable(text or "") for text in ids.to_text(table[name]).to_pylist()]

    heading = ["name" if name == name_column(neighbour) else printable(name) for name in columns]
    rows = [heading, *map(list, zip(*map(cells, columns), strict=True))]
    return rows, {position for position, name in enumerate(columns) if name in figures}


def format_list(table: Any) -> str:
    """A table from `Result.show`, or its first rows, for a terminal."""
    return f"{list_heading(table)}\n{aligned(*list_cells(table))}"
