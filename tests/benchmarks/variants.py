"""What other measures, one worker or CSV input cost, beside cosine from Parquet on two workers."""

from tests.benchmarks import contest, figures
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.workloads import Workloads

# Name: the input's form, the measure, the number of workers.
VARIANTS = {
    "jaccard": ("", "jaccard", 2),
    "llr": ("", "llr", 2),
    "one-worker": ("", "cosine", 1),
    "csv": ("-csv", "cosine", 2),
}
_BASELINE = {"cosine": ("", "cosine", 2)}


def compare(scale: str, names: list[str], memory: str, runs: int, workloads: Workloads) -> dict:
    chosen = _BASELINE | {name: VARIANTS[name] for name in names}
    contenders, cosines = [], []
    for name, (form, measure, workers) in chosen.items():
        source = workloads.path(f"scale-{scale}{form}")
        flags = ["--workers", workers, "--memory", memory]
        contenders.append(contest.reco_similar(name, source, measure, *flags))
        if measure == "cosine":
            cosines.append(contenders[-1])
    for contender in contenders:
        contender.run(workloads.folder, watch_memory=True)
    contest.alternate(contenders, runs, workloads.folder)
    contest.require_same(cosines)
    for contender in contenders:
        contest.require_same([contender])
    return {contender.name: contender.figures() for contender in contenders}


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
    parser.add_argument("--memory", default="8GB", help="the budget of every run")
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=VARIANTS)
    options = parser.parse_args(arguments)
    workloads = Workloads(options.data, options.fraction)
    results = compare(options.scale, options.variants, options.memory, options.runs, workloads)
    case = f"scale-{options.scale}:{options.memory}"
    print(tables(figures.save(options.data, options.fraction, "variants", case, results)))


if __name__ == "__main__":
    main()
