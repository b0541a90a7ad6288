"""Pieces of HTML that the report and the notebook view share. All text is escaped here."""

from collections.abc import Collection, Sequence
from html import escape

import pyarrow as pa

from reco.config.jobs import as_typed, defaults
from reco.kernels.measures import MEASURES
from reco.progress import printable
from reco.results.lists import Lists
from reco.results.names import NamedLists
from reco.results.text import list_cells, list_heading

SAMPLE_ROWS = 8


def tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(printable(text))}</{name}>"


def table(
    caption: str, rows: Sequence[Sequence[str]], right: Collection[int] = (), headed: bool = False
) -> str:
    def row(cells: Sequence[str], kind: str) -> str:
        sides = ("right" if at in right else "left" for at in range(len(cells)))
        styles = (f' style="text-align:{side}"' for side in sides)
        return f"<tr>{''.join(map(tag, [kind] * len(cells), cells, styles))}</tr>"

    body = "".join(row(cells, "th" if headed and not at else "td") for at, cells in enumerate(rows))
    title = tag("caption", caption, ' style="caption-side:top;text-align:left;font-weight:600"')
    return f"<table>{title}{body}</table>"


def one_list(lists: NamedLists, rows: pa.Table) -> str:
    named = lists.named(rows[:SAMPLE_ROWS])
    cells, figures = list_cells(named)
    if lists.manifest.job == "fit":  # A column for each signal would not fit.
        cells = [row[: cells[0].index("score") + 1] for row in cells]
    cells[0][1] = "id"  # Its full name would crowd the names out.
    return table(list_heading(named), cells, figures, headed=True)


def counts(lists: Lists) -> str:
    sides = (lists.kind.owner, lists.kind.listed)
    words = {"users" if side.role == "user" else "causes": side.nouns for side in sides}
    rows = [
        (words.get(name, name.replace("_", " ")), f"{count:,}")
        for name, count in lists.manifest.counts.items()
    ]
    return table("Counts", rows, right=[1])


def validation(lists: Lists) -> str:
    """How a model did on held-out rows, and which ranker it has. Empty for any other result."""
    if lists.manifest.job != "fit":
        return ""
    from reco.models.fitted import ModelFolder, verdict_lines  # It loads the engine.

    *figures, verdict = verdict_lines(ModelFolder.checked(lists.folder).about)
    rows = [line.split(maxsplit=1) for line in figures[1:]]
    return f"<div>{table(figures[0], rows) if rows else ''}{tag('p', verdict)}</div>"


def settings(lists: Lists) -> str:
    """The input, and the options that are set. Those of other measures are left out."""
    options = defaults(lists.manifest.job)
    idle = {name for measure in MEASURES.values() for name in measure.parameters}
    measure = MEASURES.get(lists.manifest.settings.get("measure", ""))
    idle = idle - set(measure.parameters) if measure else set()
    rows = [
        (name, "yes" if value is True else as_typed(value))
        for name, value in lists.manifest.settings.items()
        if name in options and name not in idle and value is not None and value is not False
    ]
    sources = lists.manifest.sources
    more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
    return table("Settings", [("input", sources[0] + more if sources else "a frame"), *rows])


def notebook_view(lists: NamedLists) -> str:
    """Reads one part at most."""
    first = next((part.first_id for part in lists.manifest.parts if part.rows), None)
    sample = "" if first is None else one_list(lists, lists.require(first))
    # The classes stop a notebook from typesetting what lies between two dollar signs in names.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{tag("b", lists.headline)}</p>'
        '<div style="display:flex;flex-wrap:wrap;gap:0 2em;align-items:flex-start">'
        f"{validation(lists)}{sample}{counts(lists)}{settings(lists)}</div></div>"
    )
