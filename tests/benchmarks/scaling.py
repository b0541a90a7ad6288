"""Time and memory as the reference workload grows, stage by stage: cosine, top 100.

A case is SCALE:MEMORY:WORKERS. The first case of each scale has a sample of its lists checked by
direct intersection, and the others must give the very same rows. A run of over a minute is not
repeated, so its time includes the watching of its memory.
"""

import time
from functools import partial

import numpy as np

from reco.progress import say
from reco.units import parse_bytes
from tests.benchmarks import contest, figures
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.intersections import check_sample
from tests.benchmarks.workloads import Workloads

CASES = ["0.01:8GB:1", "0.01:8GB:2", "0.1:8GB:1", "0.1:8GB:2", "1:8GB:2", "1:3GB:2"]
_LONGEST_REPEATED_SECONDS = 60
_SORTED_BLOCK = 1 << 18


def run_cases(cases: list[str], runs: int, workloads: Workloads):
    """Yield each case with its figures as soon as it is done."""
    checked = {}
    for case in cases:
        scale, memory, workers = case.split(":")
        source = workloads.path(f"scale-{scale}")
        flags = ["--memory", memory, "--workers", workers]
        ours = contest.reco_similar(case, source, "cosine", *flags)
        is_first = checked.setdefault(scale, ours) is ours
        check = partial(_check, source) if is_first else None
        ours.run(workloads.folder, watch_memory=True, check=check)
        if ours.seconds < _LONGEST_REPEATED_SECONDS:
            contest.alternate([ours], runs, workloads.folder)
        contest.require_same([checked[scale], ours])
        yield case, ours.figures() | {"sort_ns": sort_nanoseconds()}


def _check(source, out) -> None:
    sizes = check_sample(source, out, contest.TOP).values()
    say(f"  {len(sizes)} lists are right, of causes with {min(sizes)} to {max(sizes):,} members")


def sort_nanoseconds() -> float:
    """What one core takes per key merely to sort random `uint32` keys in cache-sized blocks."""
    blocks = np.random.default_rng(0).integers(1 << 32, size=(64, _SORTED_BLOCK), dtype=np.uint32)
    started = time.thread_time()
    blocks.sort(axis=1)
    return (time.thread_time() - started) * 1e9 / blocks.size


def tables(cases: dict) -> str:
    stages = list(dict.fromkeys(stage for result in cases.values() for stage in result["stages"]))
    totals, by_stage, per_key = [], [], []
    for case, result in cases.items():
        scale, memory, workers = case.split(":")
        label = [scale, memory, workers]
        counts, peak = result["counts"], result["peak_bytes"]
        totals.append(
            [
                *label,
                f"{counts['rows_read']:,}",
                seconds(result["seconds"]),
                result["timed_runs"],
                gigabytes(peak) + " (over budget)" * (peak > parse_bytes(memory)),
                result["answer"]["checksum"],
            ]
        )
        spent = [result["stages"].get(stage, 0) for stage in stages]
        by_stage.append([*label, *map(seconds, [*spent, result["seconds"] - sum(spent)])])
        nanoseconds = [
            result["seconds"] * int(workers) * 1e9 / counts["work"],
            max(spent) * int(workers) * 1e9 / counts["work"],
            result["sort_ns"],
        ]
        per_key.append([*label, f"{counts['work']:.3g}", *(f"{ns:.1f} ns" for ns in nanoseconds)])
    label = ["Scale", "Budget", "Workers"]
    return "\n".join(
        [
            markdown([*label, "Rows", "Time", "Runs", "Peak", "Checksum of the lists"], totals),
            markdown([*label, *stages, "start and end"], by_stage),
            "Time per co-membership, times the number of workers:\n",
            markdown([*label, "Work", "Whole run", "Longest stage", "Sorting alone"], per_key),
        ]
    )


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, help=f"default: {' '.join(CASES)}")
    options = parser.parse_args(arguments)
    workloads = Workloads(options.data, options.fraction)
    for case, result in run_cases(options.cases, options.runs, workloads):
        cases = figures.save(options.data, options.fraction, "scaling", case, result)
    print(tables(cases))


if __name__ == "__main__":
    main()
