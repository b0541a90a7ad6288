"""Pictures of a result, made without pyplot, so that no window or global state is touched."""

import io
import textwrap
import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.progress import printable
from reco.results.lists import Lists
from reco.results.names import NamedLists
from reco.results.report.statistics import Histogram, Summary
from reco.results.text import number
from reco.storage import ids
from reco.units import counted

try:
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter
except ModuleNotFoundError:
    raise InputError("Plots need matplotlib. Install it: pip install matplotlib") from None

_INK, _GREY, _RULE, _MAIN, _ACCENT = "#1c2733", "#5d6b7a", "#dde3ea", "#2a6fb0", "#d9772b"
_SIZE = (5.6, 3.2)
_MOST_NEIGHBOURS = 100


class Picture(Figure):
    """A figure that shows itself in a notebook even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def as_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    # Text stays text, so the browser's fonts draw the letters that matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "reco"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def scores(lists: Lists, summary: Summary) -> Figure:
    axes = _histogram("Scores", summary.scores)
    label = lists.manifest.settings.get("measure", "score")
    if outliers := summary.scores.outliers:
        values = " to ".join(number(value, 3) for value in sorted({outliers[0], outliers[-1]}))
        label += f"\nThe end bars also hold {counted(len(outliers), 'outlier')}: {values}"
    axes.set(xlabel=label, ylabel="rows")
    return _figure_of(axes)


def lengths(lists: Lists, summary: Summary) -> Figure:
    axes = _histogram("List lengths", summary.lengths)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel(f"{printable(lists.kind.listed.nouns)} in the list", parse_math=False)
    axes.set_ylabel("lists")
    return _figure_of(axes)


def most_listed(lists: Lists, summary: Summary) -> Figure:
    shares = [leader.lists / lists.count for leader in summary.leaders]
    axes = _bars(
        f"Most-listed {printable(lists.kind.listed.nouns)}",
        [leader.label for leader in summary.leaders],
        shares,
        [f"{100 * share:.3g}%" for share in shares],
    )
    axes.set_xlabel("share of the lists that hold it")
    return _figure_of(axes)


def stages(lists: Lists) -> Figure:
    seconds = lists.manifest.seconds
    notes = [f"{value:,.2f} s" for value in seconds.values()]
    return _figure_of(_bars("Time per stage", list(seconds), list(seconds.values()), notes))


def neighbourhood(lists: NamedLists, id: object, top: int) -> Figure:
    """One list, clockwise from the top: higher scores lie nearer the centre.

    A grey line joins two neighbours if one is among the other's own first `top`.
    """
    if not 1 <= top <= _MOST_NEIGHBOURS:
        raise InputError(f"top: {top} cannot be drawn. Choose from 1 to {_MOST_NEIGHBOURS}.")
    table = lists.require(id)[:top]
    neighbours = table.column(1).combine_chunks()
    values = table["score"].to_numpy()
    closeness = (values - values.min()) / (np.ptp(values) or 1)
    angles = 2 * np.pi * (np.arange(len(table)) + 0.5) / len(table)
    points = (1 - 0.25 * closeness)[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])

    axes = _chart("Neighbourhood", size=(6.7, 3.83))
    axes.set(xlim=(-2.3, 2.3), ylim=(-1.2, 1.2))
    axes.set_axis_off()
    for pair in _links(lists, neighbours, top):
        axes.plot(*points[list(pair)].T, color=_RULE, linewidth=1, zorder=1)
    for (x, y), near, label, value in zip(
        points, closeness, lists.labels(neighbours), values, strict=True
    ):
        axes.plot([0, x], [0, y], color=_MAIN, alpha=0.5, linewidth=1 + 2.5 * near, zorder=2)
        axes.annotate(
            f"{_short(label, 28)}\n{number(value, digits=3)}",
            (x, y),
            xytext=(9 * np.sign(x or 1), 14 * y * abs(y)),
            textcoords="offset points",
            ha="right" if x < 0 else "left",
            va="center",
            fontsize=8.5,
            color=_INK,
            parse_math=False,
        )
    axes.scatter(points[:, 0], points[:, 1], s=70, color=_MAIN, edgecolors="white", zorder=3)
    axes.text(
        0,
        0,
        textwrap.fill(lists.owner_label(table.column(0)[:1]), 14, max_lines=3, placeholder="…"),
        ha="center",
        va="center",
        fontsize=9,
        color="white",
        fontweight="bold",
        bbox={"boxstyle": "round,pad=0.5", "facecolor": _ACCENT, "edgecolor": "white"},
        parse_math=False,
    )
    return _figure_of(axes)


def _links(lists: Lists, neighbours: pa.Array, top: int) -> set[tuple[int, int]]:
    if not lists.kind.lists_its_own_kind:
        return set()
    position = {text: at for at, text in enumerate(ids.to_text(neighbours).to_pylist())}
    return {
        (min(position[one], position[other]), max(position[one], position[other]))
        for one, table in lists.find_each(list(position)).items()
        for other in ids.to_text(table.column(1)[:top]).to_pylist()
        if other in position
    }


def _chart(title: str, size: tuple[float, float] = _SIZE) -> Axes:
    figure = Picture(figsize=size, layout="constrained")
    # The report shows all at one width, where the titles should match.
    points = 11 * size[0] / _SIZE[0]
    figure.suptitle(
        title, x=0.012, ha="left", fontsize=points, fontweight="bold", color=_INK, parse_math=False
    )
    axes = figure.subplots()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_RULE)
    axes.tick_params(which="both", length=0, labelsize=8.5, labelcolor=_GREY)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=_GREY, fontsize=9)
    axes.set_axisbelow(True)
    return axes


def _histogram(title: str, histogram: Histogram) -> Axes:
    axes = _chart(title)
    edges = histogram.edges
    axes.bar(
        edges[:-1], histogram.counts, np.diff(edges), align="edge", color=_MAIN, ec="white", lw=0.5
    )
    if histogram.logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(lambda value, _: number(value))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_ylim(0, max(histogram.counts.max() * 1.05, 1))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y", color=_RULE)
    return axes


def _bars(title: str, names: Sequence[str], values: Sequence[float], notes: Sequence[str]) -> Axes:
    axes = _chart(title)
    bars = axes.barh(range(len(values)), values, height=0.68, color=_MAIN)
    axes.bar_label(bars, notes, padding=4, fontsize=8.5, color=_GREY)
    axes.set_yticks(range(len(names)), list(map(_short, names)), color=_INK, parse_math=False)
    axes.set(xticks=[], xlim=(0, 1.2 * (max(values, default=0) or 1)))
    axes.spines["bottom"].set_visible(False)
    axes.invert_yaxis()
    return axes


def _short(label: str, longest: int = 34) -> str:
    """The id in brackets goes first, since part of one would pass for another."""
    if len(label) > longest:
        label = label.rpartition(" (")[0] or label
    return label if len(label) <= longest else label[: longest - 1] + "…"


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure
