"""reco against other libraries: whole processes, from the input file to Parquet, answers equal.

A case is JOB:WORKLOAD. The jobs are cosine, common, rp3beta and weighted-cosine (top 100),
recommend (top 20, from cosine lists of 100 made beforehand) and suggest. `:no-avx512` after it
turns those instructions off for both sides, and `:plain` gives the peers ordinary glue in place
of the tuned. Everyone runs once with memory watched. Then reco and the peers that might be the
fastest take turns, unwatched, `--runs` times.
"""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__

from reco.progress import say
from tests.benchmarks import contest, figures
from tests.benchmarks.contest import Contender
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.workloads import Workloads

CASES = [
    "cosine:scale-0.1",
    "rp3beta:scale-0.1",
    "weighted-cosine:scale-0.1-weighted",
    "recommend:scale-0.01",
    "cosine:scale-0.01",
    "cosine:scale-0.01-text",
    "recommend:scale-0.01-text",
    "recommend:scale-0.1",
]
"""The default. Where the processor has AVX-512, those on integer ids run again without it."""
PEERS = ["similaripy", "implicit", "sparse_dot_topn", "duckdb"]
MORE_PEERS = ["lenskit", "irspack", "graphblas"]
"""These need other packages than the `peers` extra, and LensKit can do cosine alone."""
RECOMMENDED = 20
WITHOUT_AVX512 = {
    "NPY_DISABLE_CPU_FEATURES": " ".join(
        name for name in __cpu_dispatch__ if name.startswith(("AVX512", "X86_V4"))
    ),
    "OPENBLAS_CORETYPE": "Haswell",
}
_CLOSE_TO_FASTEST = 1.15
_ENVIRONMENTS = {"no-avx512": WITHOUT_AVX512, "plain": {"PLAIN_GLUE": "1"}}
_RECO, _PEERS = [sys.executable, "-m", "reco"], "tests.benchmarks.peers"
_SUGGESTION = pa.schema(dict.fromkeys(["node_id", "suggested_id", "rank", "score"], pa.int64()))


def _contenders(
    job: str, workload: str, names: list[str], python: Path, workloads: Workloads
) -> list[Contender]:
    """reco, and then the peers."""

    def running(name, *before, after=()):
        return Contender(name, lambda out: [*before, out, *after])

    source = workloads.path(workload)
    if job in ("cosine", "common", "rp3beta", "weighted-cosine"):
        peers = [contest.peer(name, source, job, python) for name in names]
        return [contest.reco_similar("reco", source, job), *peers]
    if job == "suggest":
        theirs = running("duckdb", python, "-m", f"{_PEERS}.suggesting", source)
        return [running("reco", *_RECO, job, source, "-o"), theirs]
    if job != "recommend":
        raise SystemExit(f"Unknown job {job!r}. See --help.")
    lists, module = workloads.lists(workload, contest.TOP), f"{_PEERS}.recommending"
    return [
        running("reco", *_RECO, job, source, "--lists", lists, "--top", RECOMMENDED, "-o"),
        *(running(n, python, "-m", module, n, source, lists, after=[RECOMMENDED]) for n in names),
    ]


def compare(case: str, names: list[str], python: Path, runs: int, workloads: Workloads) -> dict:
    job, workload, *modifiers = case.split(":") if ":" in case else (case, "")
    if unknown := set(modifiers) - _ENVIRONMENTS.keys():
        raise SystemExit(f"Unknown :{unknown.pop()} in {case}. Choose :no-avx512 or :plain.")
    ours, *peers = everyone = _contenders(job, workload, names, python, workloads)
    suggestions = []

    def keep(out):
        rows = pq.read_table(out / "lists").cast(_SUGGESTION)
        suggestions.append(rows.sort_by([("node_id", "ascending"), ("rank", "ascending")]))

    say(case)
    for each in everyone:
        each.environment = {k: v for name in modifiers for k, v in _ENVIRONMENTS[name].items()}
        each.run(workloads.folder, watch_memory=True, check=keep if job == "suggest" else None)
    if suggestions and not suggestions[0].equals(suggestions[1]):
        raise AssertionError("reco and DuckDB gave different suggestions.")
    fastest = min(peer.seconds for peer in peers)
    rivals = [peer for peer in peers if peer.seconds <= fastest * _CLOSE_TO_FASTEST]
    contest.alternate([ours, *rivals], runs, workloads.folder)
    contest.require_same(everyone, contest.Answer.agrees_with)
    return {contender.name: contender.figures() for contender in everyone}


def fastest_peer(results: dict) -> str:
    return min(results.keys() - {"reco"}, key=lambda name: results[name]["seconds"])


def tables(cases: dict) -> str:
    summary, details = [], []
    for case, results in cases.items():
        name = fastest_peer(results)
        ours, theirs = results["reco"], results[name]
        summary.append(
            [
                case,
                seconds(ours["seconds"]),
                f"{name} {seconds(theirs['seconds'])}",
                f"**{theirs['seconds'] / ours['seconds']:.2f}×**",
                gigabytes(ours["peak_bytes"]),
                gigabytes(theirs["peak_bytes"]),
            ]
        )
        details += [
            [
                case,
                program,
                seconds(result["seconds"]),
                seconds(result["cpu_seconds"]),
                result["timed_runs"],
                gigabytes(result["peak_bytes"]),
                f"{result['answer']['rows']:,}",
                f"{result['answer']['score_sum']:,.1f}",
            ]
            for program, result in results.items()
        ]
    return "\n".join(
        [
            markdown(["Case", "reco", "Fastest peer", "Speed", "reco peak", "Peer peak"], summary),
            markdown(
                ["Case", "Program", "Time", "CPU", "Runs", "Peak", "Rows", "Score sum"], details
            ),
        ]
    )


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.set_defaults(runs=0)
    cases = CASES
    if __cpu_features__.get("AVX512F"):
        cases = [*CASES, *(f"{case}:no-avx512" for case in CASES if "-text" not in case)]
    parser.add_argument("--cases", nargs="+", default=cases, help=f"default: {' '.join(cases)}")
    parser.add_argument("--peers", nargs="+", default=PEERS[:1], choices=PEERS + MORE_PEERS)
    parser.add_argument(
        "--python", type=Path, default=sys.executable, help="the one with the peers"
    )
    options = parser.parse_args(arguments)
    workloads = Workloads(options.data, options.fraction)
    for case in options.cases:
        results = compare(case, options.peers, options.python, options.runs, workloads)
        cases = figures.save(options.data, options.fraction, "against_peers", case, results)
    print(tables(cases))


if __name__ == "__main__":
    main()
