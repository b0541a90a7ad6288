"""What other measures, rules, inputs or workers cost, beside plain cosine on two workers.

`same` and `different` use 50 categories of equal size, and `where` tests a text column in which
every row passes. `--release DIR` adds plain cosine by another checkout, such as the last release's.
"""

import sys
from pathlib import Path

from tests.benchmarks import contest, figures
from tests.benchmarks.contest import Contender
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.workloads import Workloads

# Name: the input's form, the measure, more flags.
VARIANTS = {
    "jaccard": ("", "jaccard", []),
    "llr": ("", "llr", []),
    "learned": ("", "learned", []),
    "same": ("", "cosine", ["--same", "category"]),
    "different": ("", "cosine", ["--different", "category"]),
    "where": ("-events", "cosine", ["--where", "event=view,purchase"]),
    "one-worker": ("", "cosine", ["--workers", 1]),
    "csv": ("-csv", "cosine", []),
}
_BASELINE = {"cosine": ("", "cosine", [])}
_RULES = ("same", "different")


def compare(
    scale: str, names: list[str], memory: str, runs: int, workloads: Workloads, release: Path | None
) -> dict:
    contenders, plain_cosines = [], []
    for name, (form, measure, flags) in (_BASELINE | {n: VARIANTS[n] for n in names}).items():
        source = workloads.path(f"scale-{scale}{form}")
        flags = ["--workers", 2, "--memory", memory, *flags]
        if name in _RULES:
            flags += ["--items", workloads.path(f"scale-{scale}-items")]
        contenders.append(contest.reco_similar(name, source, measure, *flags))
        if measure == "cosine" and name not in _RULES:
            plain_cosines.append(contenders[-1])
    if release:
        contenders.insert(1, _by_checkout(contenders[0], release))
        plain_cosines.append(contenders[1])
    for contender in contenders:
        contender.run(workloads.folder, watch_memory=True)
    contest.alternate(contenders, runs, workloads.folder)
    contest.require_same(plain_cosines)
    for contender in contenders:
        contest.require_same([contender])
    return {contender.name: contender.figures() for contender in contenders}


def _by_checkout(ours: Contender, checkout: Path) -> Contender:
    """`-P` keeps this checkout, which is the current folder, off the path."""
    environment = {"PYTHONPATH": str(checkout.resolve())}
    return Contender(
        "release", lambda out: [sys.executable, "-P", *ours.command(out)[1:]], environment
    )


def tables(cases: dict) -> str:
    rows = [
        [
            case,
            name,
            seconds(result["seconds"]),
            f"{result['seconds'] / results['cosine']['seconds']:.2f}×",
            result["timed_runs"],
            gigabytes(result["peak_bytes"]),
        ]
        for case, results in cases.items()
        for name, result in results.items()
    ]
    return markdown(["Case", "Variant", "Time", "Of cosine's time", "Runs", "Peak"], rows)


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--scale", default="0.1")
    parser.add_argument("--memory", default="4GB", help="the budget of every run")
    parser.add_argument("--variants", nargs="*", default=list(VARIANTS), choices=VARIANTS)
    parser.add_argument("--release", type=Path, metavar="DIR")
    given = parser.parse_args(arguments)
    workloads = Workloads(given.data, given.fraction)
    results = compare(
        given.scale, given.variants, given.memory, given.runs, workloads, given.release
    )
    case = f"scale-{given.scale}:{given.memory}"
    print(tables(figures.save(given.data, given.fraction, "variants", case, results)))


if __name__ == "__main__":
    main()
