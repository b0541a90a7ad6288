"""The flags that the benchmarks share, and the JSON file in which their figures gather."""

import argparse
import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import psutil

_PACKAGES = "reco-dask numpy pyarrow distributed similaripy implicit sparse-dot-topn duckdb"


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data",
        type=lambda path: Path(path).resolve(),
        required=True,
        help="folder for the workloads, which are made once, and for figures.json",
    )
    parser.add_argument(
        "--runs",
        type=int,
        default=3,
        help="timed runs after the one that measures memory; with 0, that one gives the time too",
    )
    parser.add_argument(
        "--fraction", type=float, default=1, help="shrink the generated workloads, for a quick try"
    )
    return parser


def save(data: Path, fraction: float, benchmark: str, case: str, values: dict) -> dict:
    """Add or replace one case, so that a benchmark can be run in pieces. Returns all its cases."""
    path = data / ("figures.json" if fraction == 1 else f"figures-x{fraction}.json")
    figures = json.loads(path.read_text()) if path.exists() else {}
    figures["machine"] = _machine()
    figures.setdefault(benchmark, {})[case] = values
    path.write_text(json.dumps(figures, indent=1) + "\n")
    return figures[benchmark]


def add_optional_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="folder whose figures.json gets the table too")


def show(data: Path | None, benchmark: str, case: str, table: str) -> None:
    """For a benchmark whose figures are just the table that it prints."""
    print(table)
    if data:
        data.mkdir(parents=True, exist_ok=True)
        save(data, 1, benchmark, case, {"markdown": table})


def _machine() -> dict:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": psutil.virtual_memory().total,
        "versions": {
            "Python": platform.python_version(),
            **{name: installed[name] for name in _PACKAGES.split() if name in installed},
        },
    }


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, rule, *rows])


def seconds(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} s"


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.2f} GB"
