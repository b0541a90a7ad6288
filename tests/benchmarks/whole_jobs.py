"""The time and memory of lists, and then of recommendations for every user, in one run each.

A case is `rp3beta`, `learned`, or `recommend`, which adds up the lists of the case before it. Some
users' recommendations are checked against `Result.recommend`, whose time for a basket of five
causes is measured too.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import reco
from tests.benchmarks import contest, figures
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.measure import measure
from tests.benchmarks.workloads import Workloads, parquet_files

CASES = ["rp3beta", "recommend", "learned"]
_USERS_CHECKED, _BASKETS, _BASKET_SIZE = 20, 2000, 5


def run_cases(cases: list[str], source: Path, memory: str, top: int, folder: Path):
    """Yield each case with its figures as soon as it is done."""
    lists = folder / "lists"
    for case in cases:
        if case == "recommend":
            out = folder / "recommended"
            command = [sys.executable, "-m", "reco", "recommend", source, "--lists", lists]
            command += ["--top", top, "--memory", memory, "-o", out]
        else:
            shutil.rmtree(out := lists, ignore_errors=True)
            command = contest.reco_similar(case, source, case, "--memory", memory).command(out)
        usage, result = measure(command, watch_memory=True), reco.open(out)
        found = {"seconds": usage.seconds, "peak_bytes": usage.peak_bytes, "counts": result.counts}
        found |= {"top": result.settings["top"], "stages": result._folder.manifest.seconds}
        if case == "recommend":
            found["basket_seconds"] = _check_and_time_baskets(source, reco.open(lists), result)
            shutil.rmtree(out)
        yield case, found


def _check_and_time_baskets(source: Path, lists, recommended) -> list[float]:
    """The median and the 99th percentile. The generator keeps each user's rows in one file."""
    rows = pq.read_table(parquet_files(source)[0])
    users, causes = rows["user_id"].to_numpy(), rows["cause_id"].to_numpy()
    chance, top = np.random.default_rng(0), recommended.settings["top"]
    for user in chance.choice(users, _USERS_CHECKED).tolist():
        live = lists.recommend(causes[users == user].tolist(), top).to_pylist()
        if live and live != recommended.show(user).drop_columns("user_id").to_pylist():
            raise AssertionError(f"The batch job and Result.recommend differ for user {user}.")
    times = []
    for basket in chance.choice(causes, (_BASKETS, _BASKET_SIZE)).tolist():
        started = time.perf_counter()
        lists.recommend(basket)
        times.append(time.perf_counter() - started)
    return [statistics.median(times), float(np.percentile(times, 99))]


def tables(cases: dict) -> str:
    rows, baskets = [], ""
    for case, found in cases.items():
        written = f"{found['counts']['lists']:,}", f"{found['counts']['rows_written']:,}"
        usage = seconds(found["seconds"]), gigabytes(found["peak_bytes"])
        rows.append([case, found["top"], *written, *usage])
        if times := found.get("basket_seconds"):
            median, slow = (f"{each * 1000:.2f} ms" for each in times)
            baskets += f"\n{case}: a basket takes a median of {median}, and 99% under {slow}.\n"
    return markdown(["Case", "Top", "Lists", "Rows", "Time", "Peak"], rows) + baskets


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--scale", default="1")
    parser.add_argument("--memory", default="8GB")
    parser.add_argument("--top", type=int, default=5, help="of the recommendations")
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    given = parser.parse_args(arguments)
    source = Workloads(given.data, given.fraction).path(f"scale-{given.scale}")
    with tempfile.TemporaryDirectory(dir=given.data, prefix="run-") as folder:
        for case, found in run_cases(given.cases, source, given.memory, given.top, Path(folder)):
            name = f"{case}:scale-{given.scale}:{given.memory}"
            cases = figures.save(given.data, given.fraction, "whole_jobs", name, found)
    print(tables(cases))


if __name__ == "__main__":
    main()
