"""Recall and time on public hold-outs: reco through its commands, beside implicit's ALS and BM25.

Run it as `python -m tests.benchmarks.accuracy DATA`, the folder of the reference data. Whatever is
tuned is tuned on the validation rows that `reco tune` holds out of the train file.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from reco.config.options import flag
from tests.benchmarks.figures import markdown, seconds
from tests.benchmarks.measure import measure as run_peer


@dataclass(frozen=True)
class DataSet:
    folder: str
    at: int = 20
    split: tuple[str, ...] | None = None
    """The flags that split memberships.parquet. None where the folder has train and test files."""
    reading: tuple[str, ...] = ()


DATA_SETS = {
    "online-retail": DataSet("online-retail", split=()),
    "online-retail-by-time": DataSet(
        "online-retail", 10, ("--test-since", "2011-11-01"), ("--time-column", "time")
    ),
    "gowalla": DataSet("gowalla"),
    "citeulike-a": DataSet("citeulike-a"),
}
AT_DEFAULTS = ["common", "cosine", "learned"]
PEERS = {"als": "implicit's ALS, tuned", "bm25": "implicit's BM25, tuned"}


@dataclass(frozen=True)
class Outcome:
    recall: float
    known_recall: float
    """Of the test users who have train rows."""
    seconds: float | None = None
    tuning_seconds: float | None = None
    chosen: str = ""

    @classmethod
    def of(cls, figures: dict, *rest) -> "Outcome":
        return cls(figures["recall"], figures["known_users"]["recall"], *rest)

    def cell(self) -> str:
        times = " + ".join(seconds(t) for t in (self.tuning_seconds, self.seconds) if t is not None)
        return f"{self.recall:.4f}" + (f" ({times})" if times else "")


def reco(*arguments) -> str:
    command = [sys.executable, "-m", "reco", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def flags(keywords: dict) -> list[str]:
    pairs = ((flag(name), value) for name, value in keywords.items())
    return [str(word) for pair in pairs for word in pair if word is not True]


def measure(folder: Path, similar: list[str], recommend: list[str], at: int) -> tuple[dict, float]:
    """What `reco evaluate` gives, and the seconds that the two commands before it took."""
    train, test = folder / "train.parquet", folder / "test.parquet"
    with tempfile.TemporaryDirectory() as work:
        lists, out, started = Path(work, "lists"), Path(work, "out"), time.perf_counter()
        reco("similar", train, "-o", lists, *similar)
        reco("recommend", train, "--lists", lists, "-o", out, "--top", at, *recommend)
        took = time.perf_counter() - started
        return json.loads(reco("evaluate", out, "--test", test, "--at", at, "--json")), took


def compare(data: Path, chosen: DataSet, work: Path) -> dict[str, Outcome]:
    folder, at, reading = data / chosen.folder, chosen.at, chosen.reading
    if chosen.split is not None:
        reco("split", folder / "memberships.parquet", "-o", work / "split", *chosen.split, *reading)
        folder = work / "split"
    outcomes = {
        f"`{name}`": Outcome.of(*measure(folder, ["--measure", name], [], at))
        for name in AT_DEFAULTS
    }

    train, started = folder / "train.parquet", time.perf_counter()
    tuned = json.loads(reco("tune", train, "--at", at, "--json", *reading))
    tuning, winner = time.perf_counter() - started, tuned["table"][0]
    figures, took = measure(folder, flags(tuned["best"]), flags(tuned["recommend"]), at)
    settings = " ".join(flags(winner["similar"] | winner["recommend"]))
    outcomes["After `reco tune`"] = Outcome.of(figures, took, tuning, settings)

    validation, answer = work / "validation", work / "peer.json"
    reco("split", train, "-o", validation, *flags(tuned["split"]), *reading)
    for name, title in PEERS.items():
        peer = [sys.executable, "-m", "tests.benchmarks.peers.tuned_implicit", name, at]
        # implicit runs threads of its own, and warns that those of BLAS then slow it down.
        run_peer([*peer, validation, folder, answer], environment={"OPENBLAS_NUM_THREADS": "1"})
        outcomes[title] = Outcome(**json.loads(answer.read_text()))
    popular = Outcome(figures["baseline"]["recall"], figures["known_users"]["baseline"]["recall"])
    return {"Most popular": popular, **outcomes}


def table(by_set: dict[str, dict[str, Outcome]]) -> str:
    """A split by time has many new users, so it gets a second column without them."""
    methods, columns = list(next(iter(by_set.values()))), {}
    for name, outcomes in by_set.items():
        columns[f"{name}, Recall@{DATA_SETS[name].at}"] = [outcomes[m].cell() for m in methods]
        if "--time-column" in DATA_SETS[name].reading:
            columns[f"{name}, known users"] = [f"{outcomes[m].known_recall:.4f}" for m in methods]
    settings = [
        f"- {name}, {method}: `{outcome.chosen}`"
        for name, outcomes in by_set.items()
        for method, outcome in outcomes.items()
        if outcome.chosen
    ]
    rows = zip(methods, *columns.values(), strict=True)
    return "\n".join([markdown(["Method", *columns], rows), *settings])


def main(arguments=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=DATA_SETS, action="append", help="May be repeated.")
    options, by_set = parser.parse_args(arguments), {}
    for name in options.only or DATA_SETS:
        with tempfile.TemporaryDirectory() as work:
            by_set[name] = compare(options.data.resolve(), DATA_SETS[name], Path(work))
        print(table({name: by_set[name]}), end="\n\n", file=sys.stderr, flush=True)
    print(table(by_set))


if __name__ == "__main__":
    main()
