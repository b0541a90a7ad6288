"""`reco recommend` and `reco suggest` against other tools: whole processes, Parquet to Parquet.

`recommend:WORKLOAD` is the top 20 for every user, against similaripy and implicit. All read the
same cosine lists of 100, made beforehand. `suggest:WORKLOAD` has the default settings, against a
DuckDB self-join, and every row must be equal.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import reco
from reco.progress import say
from tests.benchmarks import contest, figures
from tests.benchmarks.against_peers import tables
from tests.benchmarks.contest import Contender
from tests.benchmarks.workloads import Workloads

CASES = ["recommend:gowalla", "recommend:scale-0.01", "recommend:scale-0.1", "suggest:twitter"]
PEERS = ["similaripy", "implicit"]
TOP = 20
_CLOSE_TO_FASTEST = 1.15
_RECO, _PEERS = [sys.executable, "-m", "reco"], "tests.benchmarks.peers"
_SUGGESTION = pa.schema(dict.fromkeys(["node_id", "suggested_id", "rank", "score"], pa.int64()))


def recommend(source: Path, runs: int, folder: Path, peer_names: list[str]) -> list[Contender]:
    lists = folder / "similar"
    reco.similar(source, lists, measure="cosine", top=contest.TOP)
    command = [*_RECO, "recommend", source, "--lists", lists, "--top", TOP]

    def peer(name):
        start = [sys.executable, "-m", f"{_PEERS}.recommending", name, source, lists]
        return Contender(name, lambda out: [*start, out, TOP])

    ours = Contender("reco", lambda out: [*command, "-o", out])
    peers = [peer(name) for name in peer_names]
    for contender in [ours, *peers]:
        contender.run(folder, watch_memory=True)
    fastest = min(each.seconds for each in peers)
    rivals = [each for each in peers if each.seconds <= fastest * _CLOSE_TO_FASTEST]
    contest.alternate([ours, *rivals], runs, folder)
    return [ours, *peers]


def suggest(source: Path, runs: int, folder: Path) -> list[Contender]:
    start = [sys.executable, "-m", f"{_PEERS}.suggesting", source]
    contenders = [
        Contender("reco", lambda out: [*_RECO, "suggest", source, "-o", out]),
        Contender("duckdb", lambda out: [*start, out]),
    ]
    answers = []

    def keep(out):
        rows = pq.read_table(out / "lists").cast(_SUGGESTION)
        answers.append(rows.sort_by([("node_id", "ascending"), ("rank", "ascending")]))

    for contender in contenders:
        contender.run(folder, watch_memory=True, check=keep)
    if not answers[0].equals(answers[1]):
        raise AssertionError("reco and DuckDB gave different suggestions.")
    contest.alternate(contenders, runs, folder)
    return contenders


def compare(case: str, peer_names: list[str], runs: int, workloads: Workloads) -> dict:
    job, _, workload = case.partition(":")
    races = {"recommend": partial(recommend, peer_names=peer_names), "suggest": suggest}
    if not (race := races.get(job)):
        raise SystemExit(f"Unknown case {case!r}. Write recommend:WORKLOAD or suggest:WORKLOAD.")
    say(case)
    workloads.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workloads.folder, prefix="run-") as folder:
        contenders = race(workloads.path(workload), runs, Path(folder))
    contest.require_same(contenders, contest.Answer.agrees_with)
    return {contender.name: contender.figures() for contender in contenders}


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, help=f"default: {' '.join(CASES)}")
    parser.add_argument(
        "--peers", nargs="+", default=PEERS, choices=PEERS, help="race only these in recommend"
    )
    options = parser.parse_args(arguments)
    workloads = Workloads(options.data, options.fraction)
    for case in options.cases:
        results = compare(case, options.peers, options.runs, workloads)
        cases = figures.save(options.data, options.fraction, "summing", case, results)
    print(tables(cases))


if __name__ == "__main__":
    main()
