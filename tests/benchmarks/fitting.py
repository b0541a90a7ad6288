"""`reco fit` with default settings on public hold-outs: recall, time, memory and live answers.

Set RECO_REFERENCE_DATA to the folder of the data sets. The test rows are read only by `evaluate`.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

import reco
from tests.benchmarks import figures
from tests.benchmarks.accuracy import reco as command
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.measure import measure

_USERS_ASKED = 500
_ORDERED = "--order-column position"


@dataclass(frozen=True)
class DataSet:
    folder: str
    at: int
    fit: str = ""
    split: str | None = None
    """The flags that split memberships.parquet. None where the folder has train and test files."""
    histories: str = "train"


DATA_SETS = {
    "beauty": DataSet("beauty", 10, _ORDERED + " --items {}/items.parquet --features attributes"),
    "diginetica": DataSet("diginetica", 20, _ORDERED + " --seen none", histories="history"),
    "tafeng": DataSet("tafeng", 10, _ORDERED + " --seen none"),
    "gowalla": DataSet("gowalla", 20),
    "online-retail": DataSet("online-retail", 20, split=""),
    "online-retail-by-time": DataSet(
        "online-retail", 10, "--time-column time", "--time-column time --test-since 2011-11-01"
    ),
}


def run_case(data: Path, chosen: DataSet, work: Path) -> dict:
    folder, model, out = data / chosen.folder, work / "model", work / "out"
    flags = [word.format(folder) for word in chosen.fit.split()]
    if chosen.split is not None:
        command("split", folder / "memberships.parquet", "-o", work, *chosen.split.split())
        folder = work
    histories, run = folder / f"{chosen.histories}.parquet", [sys.executable, "-m", "reco"]
    fit = measure([*run, "fit", folder / "train.parquet", "-o", model, *flags], watch_memory=True)
    batch = measure([*run, "recommend", histories, "--model", model, "-o", out, "--top", chosen.at])
    found = json.loads(command("evaluate", out, "--test", folder / "test.parquet", "--json"))
    found, result = found["known_users"] if chosen.split else found, reco.open(out)
    return {
        "at": chosen.at,
        "recall": found["recall"],
        "mrr": found["mrr"],
        "baseline": (found.get("recent_baseline") or found["baseline"])["recall"],
        "fit_seconds": fit.seconds,
        "peak_bytes": fit.peak_bytes,
        "users_a_second": result.counts["lists"] / batch.cpu_seconds,
        "live_seconds": _time_live(reco.Recommender(model), histories, result, chosen.at),
    }


def _time_live(live, histories: Path, batch, top: int) -> list[float]:
    """The median and the 99th percentile. Where each row is its own step, it checks the answer."""
    rows, times = pq.read_table(histories).to_pandas(), []
    order = next((name for name in ("position", "time") if name in rows), "cause_id")
    is_ordered = batch.settings["time_column"] or batch.settings["order_column"]
    users = rows["user_id"].drop_duplicates()
    asked = rows[rows["user_id"].isin(users.sample(min(_USERS_ASKED, len(users)), random_state=0))]
    for user, own in asked.sort_values(order).groupby("user_id"):
        ids, started = own["cause_id"].tolist(), time.perf_counter()
        answer = live.recommend(ids, top)
        times.append(time.perf_counter() - started)
        if (own[order].is_unique or not is_ordered) and len(times) % 25 == 1:
            assert answer.to_pylist() == batch.show(user).drop_columns("user_id").to_pylist(), user
    return [statistics.median(times), statistics.quantiles(times, n=100)[-1]]


def table(cases: dict) -> str:
    rows = [
        [
            f"{name}, @{found['at']}",
            *(f"{found[figure]:.4f}" for figure in ("recall", "mrr", "baseline")),
            f"{seconds(found['fit_seconds'])}, {gigabytes(found['peak_bytes'])}",
            f"{found['users_a_second']:,.0f}",
            "{:.1f} ms, {:.1f} ms".format(*(1000 * each for each in found["live_seconds"])),
        ]
        for name, found in cases.items()
    ]
    heads = ["Data", "Recall", "MRR", "Best sellers", "`fit`", "Users per CPU second", "Live"]
    return markdown(heads, rows)


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=list(DATA_SETS), choices=DATA_SETS)
    given = parser.parse_args(arguments)
    given.data.mkdir(parents=True, exist_ok=True)
    for name in given.cases:
        with tempfile.TemporaryDirectory(dir=given.data) as work:
            found = run_case(Path(os.environ["RECO_REFERENCE_DATA"]), DATA_SETS[name], Path(work))
        cases = figures.save(given.data, 1, "fitting", name, found)
    print(table(cases))


if __name__ == "__main__":
    main()
