"""Lists and figures as text that is safe to print."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from reco.progress import printable
from reco.results.names import name_column, texts
from reco.storage import ids
from reco.units import counted

_BASELINES = {"baseline": "most popular", "recent_baseline": "last 7 days"}
_USERS_FOR_A_VERDICT = 30
"""The interval takes the mean to be normal, which for fewer it is far from."""


def number(value: float, digits: int = 6) -> str:
    """Whole and large numbers in full, others to so many significant digits."""
    if abs(value) < 1e15 and (abs(value) >= 10 ** (digits - 1) or value == int(value)):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def aligned(rows: Sequence[Sequence[str]], right: Collection[int]) -> list[str]:
    """Rows of cells in columns, those at the positions in `right` flush right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(position: int, cell: str) -> str:
        gap = " " * (widths[position] - cell_len(cell))
        return gap + cell if position in right else cell + gap

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def list_heading(table: pa.Table) -> str:
    """Whose list a table from `Result.show` is."""
    column = table.column_names[0]
    names = name_column(column)
    name = table[names][0].as_py() if names in table.column_names else None
    id_text = ids.to_text(table[column][:1])[0].as_py()
    return printable(f"{column} {id_text}" + (f": {name}" if name else ""))


def list_cells(table: pa.Table) -> tuple[list[list[str]], set[int]]:
    """The heading and rows of a table from `Result.show`, and which columns hold figures."""
    neighbour = table.column_names[1]
    figures = [f.name for f in table.schema if pa.types.is_floating(f.type)] + ["common"]
    order = ["rank", neighbour, name_column(neighbour), *figures]
    order += ["because", "because_name", "reason", "recommended_at"]
    columns = [name for name in order if name in table.column_names]
    figures.append("rank")

    def cells(name: str) -> list[str]:
        if name in figures:
            return [number(value) for value in table[name].to_pylist()]
        return texts(table[name])

    heading = ["name" if name == name_column(neighbour) else printable(name) for name in columns]
    rows = [heading, *map(list, zip(*map(cells, columns), strict=True))]
    return rows, {position for position, name in enumerate(columns) if name in figures}


def list_lines(table: pa.Table) -> list[str]:
    """A table from `Result.show`, or its first rows, for a terminal."""
    return [list_heading(table), *aligned(*list_cells(table))]


def figure_lines(figures: dict[str, Any]) -> list[str]:
    """What `Result.evaluate` returns, for a terminal."""
    missing = figures["test_users"] - figures["test_users_with_list"]
    lines = [
        *_figure_table(figures, figures["at"]),
        "",
        f"{figures['test_rows']:,} test rows of {figures['test_users']:,} users, "
        f"{missing:,} of them without a list.",
    ]
    known = figures["known_users"]
    if known and (new := figures["test_users"] - known["test_users"]):
        lines += [
            "",
            f"Known users only, without the {counted(new, 'user')} that the result's input lacks:",
            "",
            *_figure_table(known, figures["at"]),
        ]
    return lines


def _figure_table(figures: dict[str, Any], at: int) -> list[str]:
    methods = {"result": figures} | {_BASELINES[key]: figures[key] for key in _BASELINES}
    methods = {name: method for name, method in methods.items() if method}
    rows = [[f"at {at}", *methods]]
    for name in ("recall", "ndcg", "precision", "hit_rate", "mrr", "coverage"):
        rows.append([name, *(f"{method[name]:.4f}" for method in methods.values())])
    gain = ["", _gain_line(figures["gain"], figures["test_users"])] if figures["gain"] else []
    return [*aligned(rows, right=(1, 2, 3)), *gain]


def _gain_line(gain: dict[str, Any], users: int) -> str:
    verdict = (
        "ahead" if gain["low"] > 0 else "behind" if gain["high"] < 0 else "no clear difference"
    )
    return (
        f"Recall against {_BASELINES[gain['over']]}: {gain['recall']:+.4f}, with a 95% interval of "
        f"{gain['low']:+.4f} to {gain['high']:+.4f}: "
        f"{verdict if users >= _USERS_FOR_A_VERDICT else 'too few users to tell'}."
    )
