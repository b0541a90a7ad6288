"""`reco similar` against other libraries: whole processes, Parquet in to Parquet out, top 100.

A case is a workload, measured by cosine unless `:common` or `:rp3beta` follows. A `-weighted`
workload is measured by cosine of its weights. `:no-avx512` turns those instructions off for both
sides, and `:plain` gives the peers ordinary glue in place of the tuned. Everyone runs once with
memory watched. Then reco and the peers that might be the fastest take turns, unwatched. DuckDB
runs on scale-0.01 only.
"""

from numpy._core._multiarray_umath import __cpu_dispatch__

from reco.progress import say
from tests.benchmarks import contest, figures
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.workloads import Workloads

CASES = [
    "scale-0.1",
    "scale-0.1:common",
    "scale-0.1:rp3beta",
    "scale-0.1-weighted",
    "scale-0.1:no-avx512",
    "scale-0.1:plain",
    "scale-0.1-uuid",
    "scale-0.01",
    "dense",
    "gowalla",
    "twitter",
]
PEERS = ["similaripy", "implicit", "sparse_dot_topn", "duckdb"]
_DUCKDB_CASE = "scale-0.01"
_CLOSE_TO_FASTEST = 1.15
WITHOUT_AVX512 = {
    "NPY_DISABLE_CPU_FEATURES": " ".join(
        name for name in __cpu_dispatch__ if name.startswith(("AVX512", "X86_V4"))
    ),
    "OPENBLAS_CORETYPE": "Haswell",
}


def compare(case: str, peer_names: list[str], runs: int, workloads: Workloads) -> dict:
    workload, *modifiers = case.split(":")
    if unknown := set(modifiers) - {"common", "rp3beta", "no-avx512", "plain"}:
        raise SystemExit(
            f"Unknown :{unknown.pop()} in {case}. Choose :common, :rp3beta, :no-avx512 or :plain."
        )
    source = workloads.path(workload)
    measure = "weighted-cosine" if workload.endswith("-weighted") else "cosine"
    measure = next((name for name in ("common", "rp3beta") if name in modifiers), measure)
    ours = contest.reco_similar("reco", source, measure)
    peers = [
        contest.peer(name, source, measure)
        for name in peer_names
        if name != "duckdb" or case == _DUCKDB_CASE
    ]
    if not peers:
        raise SystemExit(f"DuckDB runs on {_DUCKDB_CASE} only. Name another peer for {case}.")
    say(case)
    for contender in [ours, *peers]:
        contender.environment = WITHOUT_AVX512 if "no-avx512" in modifiers else {}
        if "plain" in modifiers:
            contender.environment = contender.environment | {"PLAIN_GLUE": "1"}
        contender.run(workloads.folder, watch_memory=True)
    fastest = min(peer.seconds for peer in peers)
    rivals = [peer for peer in peers if peer.seconds <= fastest * _CLOSE_TO_FASTEST]
    contest.alternate([ours, *rivals], runs, workloads.folder)
    contest.require_same([ours, *peers], contest.Answer.agrees_with)
    return {contender.name: contender.figures() for contender in [ours, *peers]}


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
            markdown(["Case", "Program", "Time", "Runs", "Peak", "Rows", "Score sum"], details),
        ]
    )


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, help=f"default: {' '.join(CASES)}")
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS, help="race only these")
    options = parser.parse_args(arguments)
    workloads = Workloads(options.data, options.fraction)
    for case in options.cases:
        results = compare(case, options.peers, options.runs, workloads)
        cases = figures.save(options.data, options.fraction, "against_peers", case, results)
    print(tables(cases))


if __name__ == "__main__":
    main()
