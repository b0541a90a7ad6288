"""Print every saved figure as Markdown, and draw reco beside the fastest peer."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from tests.benchmarks import against_peers
from tests.benchmarks.figures import gigabytes, seconds

_OURS, _THEIRS = "#1f6feb", "#b6bec8"


def draw(figures: dict, path: Path) -> None:
    """Time and memory side by side. Each pair of bars is scaled to the longer of the two."""
    from matplotlib.figure import Figure

    cases = figures["against_peers"]
    order = list(cases)
    chart = Figure(figsize=(10, 1 + 0.55 * len(order)), layout="constrained")
    panels = chart.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    quantities = [("Time", "seconds", seconds), ("Peak memory", "peak_bytes", gigabytes)]
    for panel, (title, quantity, text) in zip(panels, quantities, strict=True):
        for row, case in enumerate(order):
            peer = against_peers.fastest_peer(cases[case])
            ours, theirs = (cases[case][name][quantity] for name in ("reco", peer))
            bars = panel.barh(
                [row - 0.19, row + 0.19],
                [value / max(ours, theirs) for value in (ours, theirs)],
                height=0.36,
                color=[_OURS, _THEIRS],
            )
            labels = [text(ours), text(theirs)]
            if quantity == "seconds":
                labels = [f"{labels[0]}, {theirs / ours:.1f}× the speed", f"{labels[1]}, {peer}"]
            panel.bar_label(bars, labels, padding=4, fontsize=9)
        panel.set_title(title, loc="left", fontweight="bold")
        panel.set(xlim=(0, 1.45), xticks=[], frame_on=False)
        panel.tick_params(left=False)
    panels[0].set_yticks(range(len(order)), order)
    panels[0].set_ylim(len(order) - 0.5, -0.5)
    machine = figures["machine"]
    chart.legend(
        bars,
        ["reco", f"fastest peer (whole process, {machine['cores']} cores of {machine['cpu']})"],
        loc="outside lower center",
        ncols=2,
        frameon=False,
    )
    chart.savefig(path, dpi=130)


def _tables(benchmark: str, cases: dict) -> str:
    if all("markdown" in case for case in cases.values()):
        return "\n".join(case["markdown"] for case in cases.values())
    return import_module(f"tests.benchmarks.{benchmark}").tables(cases)


def main(arguments=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="the figures.json in the benchmarks' --data")
    parser.add_argument("--chart", type=Path, help="a .png or .svg file to draw")
    options = parser.parse_args(arguments)
    figures = json.loads(options.figures.read_text())
    machine = figures["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    memory = machine["memory_bytes"] / 1e9
    print(f"{machine['cores']} cores of {machine['cpu']}, {memory:.0f} GB. {versions}.\n")
    for name, cases in figures.items():
        if name != "machine":
            print(f"## {name}\n\n{_tables(name, cases)}")
    if options.chart:
        draw(figures, options.chart)


if __name__ == "__main__":
    main()
