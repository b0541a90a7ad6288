"""The same job on a local disk and on an S3 server, and the bytes that each worker reads.

Each worker has a host of its own, a network namespace, so it counts what its interface received.
The server runs on this machine too, and takes its share of the cores. Needs root, and `weed`.
"""

import tempfile
import time
from pathlib import Path

from reco.cluster.supervisor import WORKER_ENVIRONMENT
from reco.progress import say
from tests.benchmarks import contest, figures
from tests.benchmarks.figures import markdown, seconds
from tests.benchmarks.workloads import Workloads, parquet_files
from tests.cluster.hosts import private_network, wait_until

WORKERS = 2
_INPUT = "s3://bucket/input"


def run_case(source: Path, runs: int, folder: Path, worker_memory: str) -> dict:
    with private_network(folder) as network:
        network.add_s3()
        driver, scheduler = network.add_host("driver"), network.add_host("scheduler")
        workers = [network.add_host(f"worker-{number}") for number in range(WORKERS)]
        address = f"tcp://{scheduler.address}:8786"
        scheduler.start("dask", "scheduler", "--no-dashboard")
        for worker in workers:
            options = ["--nthreads=1", f"--memory-limit={worker_memory}", "--no-dashboard"]
            worker.start("dask", "worker", address, *options, environment=WORKER_ENVIRONMENT)
        driver.copy(source, _INPUT)
        wait_until(lambda: all("Registered to" in worker.log() for worker in workers))

        ways = {
            "Local run, local disk": (source, folder, "--workers", WORKERS),
            "Running cluster, local disk": (source, folder, "--cluster", address),
            "Running cluster, S3": (_INPUT, "s3://bucket", "--cluster", address),
        }
        trials, answers = {name: [] for name in ways}, set()
        for run in range(max(runs, 1)):
            for number, (name, (data, place, *flags)) in enumerate(ways.items()):
                out = f"{place}/out-{run}-{number}"
                command = contest.reco_similar(name, data, "cosine", *flags).command(out)
                trials[name].append(_trial(command, driver, workers))
                say(f"  {name}: {seconds(trials[name][-1]['seconds'])}")
                answers.add(_take_answer(driver, out, folder / "fetched"))
    if len(answers) != 1:
        raise AssertionError(f"The runs gave different rows: {answers}")
    return {
        "input_bytes": sum(path.stat().st_size for path in parquet_files(source)),
        "ways": {
            name: sorted(done, key=lambda trial: trial["seconds"])[len(done) // 2]
            for name, done in trials.items()
        },
    }


def _trial(command, driver, workers) -> dict:
    hosts = [driver, *workers]
    before, started = [host.bytes_received() for host in hosts], time.perf_counter()
    done = driver.run(*command)
    elapsed = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(done.stderr)
    received = [host.bytes_received() - old for host, old in zip(hosts, before, strict=True)]
    return {"seconds": elapsed, "driver_bytes": received[0], "worker_bytes": received[1:]}


def _take_answer(driver, out: str, fetched: Path) -> contest.Answer:
    driver.copy(out, fetched)
    answer = contest.Answer.read(fetched)
    driver.python(
        "import sys, reco.storage.files as f; [*map(f.remove, sys.argv[1:])]", out, fetched
    )
    return answer


def tables(cases: dict) -> str:
    def megabytes(*sizes):
        return ", ".join(f"{size / 1e6:,.1f} MB" for size in sizes)

    header = ["Workload", "Input", "Time", "Received by each worker", "Received by the driver"]
    rows = [
        [
            f"{case}: {name}",
            megabytes(result["input_bytes"]),
            seconds(trial["seconds"]),
            megabytes(*trial["worker_bytes"]),
            megabytes(trial["driver_bytes"]),
        ]
        for case, result in cases.items()
        for name, trial in result["ways"].items()
    ]
    return markdown(header, rows)


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--case", default="scale-0.1", help="default: %(default)s")
    parser.add_argument("--worker-memory", default="4GB", help="default: %(default)s")
    options = parser.parse_args(arguments)
    source = Workloads(options.data, options.fraction).path(options.case)
    with tempfile.TemporaryDirectory(dir=options.data, prefix="hosts-") as folder:
        result = run_case(source, options.runs, Path(folder), options.worker_memory)
    cases = figures.save(options.data, options.fraction, "object_storage", options.case, result)
    print(tables(cases))


if __name__ == "__main__":
    main()
