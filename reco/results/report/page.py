"""One self-contained HTML page about a result. It holds no script and loads nothing."""

import base64
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from reco.results.names import NamedLists
from reco.results.report import markup, plots
from reco.results.report.markup import tag
from reco.results.report.statistics import Summary, summarise
from reco.storage import files, ids
from reco.storage.destination import new_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OPENING = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="generator" content="reco">'
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SAMPLES = 6
_NEIGHBOURS = 12


def write_report(lists: NamedLists, uri: str, overwrite: bool) -> None:
    with new_file(uri, overwrite or _is_report(uri), lists.inputs) as draft:
        draft.write(_page(lists).encode())


def _is_report(uri: str) -> bool:
    """An earlier report may be replaced without asking: it can be made again."""
    if not (Path(uri).is_file() if files.is_local(uri) else files.exists(uri)):
        return False
    with files.open_file(uri) as file:
        return bool(file.read(len(_OPENING)) == _OPENING.encode())


def _page(lists: NamedLists) -> str:
    summary = summarise(lists)
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    sections = [
        tag("h1", lists.kind.title),
        tag("p", f"{files.name_of(lists.folder.uri)}, by reco {lists.manifest.reco_version}"),
        _grid("tiles", _tiles(lists, summary)),
        *([_grid("cards", [figures])] if (figures := markup.validation(lists)) else []),
        *(_about_lists(lists, summary) if lists.rows else [tag("h2", "This result has no lists")]),
        tag("h2", "The run"),
        _grid(
            "cards",
            [
                _image(plots.stages(lists), "Time per stage") + markup.counts(lists),
                markup.settings(lists),
            ],
        ),
    ]
    return (
        f'{_OPENING}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', lists.kind.title)}<style>{style}</style></head>\n"
        "<body><main>\n" + "\n".join(sections) + "\n</main></body></html>\n"
    )


def _tiles(lists: NamedLists, summary: Summary) -> list[str]:
    owner, listed = lists.kind.owner, lists.kind.listed
    # Lists merged from an earlier result can bring ids that this input lacks.
    owners, listable = max(owner.population, lists.count), max(listed.population, summary.listed)
    top = lists.full_length
    tiles = [
        (f"{lists.count:,}", f"lists, of {lists.rows:,} rows"),
        (_share(lists.count, owners), f"of {owners:,} {owner.nouns} have a list"),
        (_share(summary.listed, listable), f"of {listable:,} {listed.nouns} appear in some list"),
        (_share(summary.full_lists, lists.count), f"of the lists reach the full length of {top:,}"),
        (
            f"{summary.top_percent_share:.1%}",
            f"of the rows go to the most-listed 1% of {listed.nouns}",
        ),
    ]
    return [tag("b", figure) + tag("p", meaning) for figure, meaning in tiles]


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "–"


def _about_lists(lists: NamedLists, summary: Summary) -> list[str]:
    samples = _samples(lists, summary)
    centre = ids.to_text(samples[0].column(0)[:1])[0].as_py()
    charts = [
        _image(plots.scores(lists, summary), "Distribution of scores"),
        _image(plots.lengths(lists, summary), "Distribution of list lengths"),
        _image(plots.most_listed(lists, summary), "The most-listed ids"),
        _image(plots.neighbourhood(lists, centre, _NEIGHBOURS), "One list as a picture"),
    ]
    return [
        _grid("cards", charts),
        tag("h2", "Sample lists"),
        _grid("cards", [markup.one_list(lists, rows) for rows in samples]),
    ]


def _samples(lists: NamedLists, summary: Summary) -> list[pa.Table]:
    """The lists of the two most-listed ids, then lists spread evenly over the rows."""
    leaders = [leader.id for leader in summary.leaders[:2]] if lists.kind.lists_its_own_kind else []
    samples = lists.find_each(leaders)
    wanted = _SAMPLES - len(samples)
    rows = [lists.rows * (2 * step + 1) // (2 * wanted) for step in range(wanted)]
    spread = []
    for part in lists.manifest.parts:
        if here := [row for row in rows if 0 <= row < part.rows]:
            column = lists.folder.read_part(part, [lists.manifest.id_column]).column(0)
            spread += ids.to_text(column.take(here)).to_pylist()
        rows = [row - part.rows for row in rows]
    return list((samples | lists.find_each(spread)).values())


def _grid(kind: str, cells: list[str]) -> str:
    return f'<div class="{kind}">' + "".join(f"<div>{cell}</div>" for cell in cells) + "</div>"


def _image(figure: "Figure", description: str) -> str:
    content = base64.b64encode(plots.as_svg(figure)).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{content}">'
