"""`reco publish` beside `redis-cli --pipe`, which is fed commands prepared beforehand.

    python -m tests.benchmarks.publish [WORKLOAD] [--top 100] [--runs 3]

reco's time is the whole process: starting, reading Parquet, encoding, and removing old lists.
"""

import argparse
import hashlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import reco
from reco.serving.redis import publish, wire
from reco.serving.redis.keys import Keys
from reco.serving.redis.server import connected
from reco.storage.result_folder import ResultFolder
from tests.benchmarks import figures
from tests.benchmarks.measure import measure
from tests.benchmarks.workloads import Workloads
from tests.redis_server import running_redis

NAME = "similar"


def with_reco(server, folder):
    arguments = ["publish", folder.uri, "--redis", server.url, "--name", NAME]
    return measure([sys.executable, "-m", "reco", *arguments]).seconds


def with_the_same_commands(server, folder):
    with connected(server.url) as connection:
        run = publish.begin(connection, Keys.named(NAME), None)
    return piped(server, (b"".join(batch.commands) for batch in publish.commands(run, folder)))


def with_bare_commands(server, folder):
    """The least that writes the lists. It is not atomic, and overwrites any key."""

    def commands():
        keys, previous, manifest = Keys.named(NAME), None, folder.manifest
        for table in folder.tables([manifest.id_column, manifest.neighbour_column, "score"]):
            for sets in wire.chunk_batches(table):
                for members in sets:
                    if members.owner != previous:
                        yield b"*2\r\n$3\r\nDEL\r\n" + wire.bulk(keys.list(members.owner))
                    yield members.zadd(keys.list(members.owner))
                    previous = members.owner

    return piped(server, commands())


def piped(server, commands):
    with tempfile.TemporaryFile() as file:
        file.writelines(commands)
        file.seek(0)
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(server.port), "--pipe"]
        started = time.perf_counter()
        subprocess.run(command, stdin=file, check=True, capture_output=True)
        return time.perf_counter() - started


WAYS = {
    "`reco publish`": with_reco,
    "`redis-cli --pipe`, the same commands": with_the_same_commands,
    "`redis-cli --pipe`, bare `DEL` and `ZADD`": with_bare_commands,
}


def digest_of_lists(client):
    keys = sorted(set(client.scan_iter(f"{NAME}:*", 10_000)))
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.dump(key)
    return len(keys), hashlib.sha256(b"".join(keys + pipeline.execute())).digest()


def compare(folder, runs):
    """{way: (median seconds into an empty server, median seconds over the same lists)}."""
    seconds, digests = {way: [] for way in WAYS}, set()
    for _ in range(runs):
        for way, write in WAYS.items():
            with running_redis() as server:
                seconds[way].append([write(server, folder), write(server, folder)])
                digests.add(digest_of_lists(server.client))
    if [count for count, _ in digests] != [folder.manifest.counts["lists"]]:
        raise AssertionError("The ways of publishing left different lists.")
    return {way: list(map(statistics.median, zip(*seconds[way], strict=True))) for way in WAYS}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    figures.add_optional_data(parser)
    parser.add_argument("workload", nargs="?", default="gowalla")
    parser.add_argument("--top", type=int, default=100)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        source = Workloads(Path(scratch)).path(options.workload)
        reco.similar(source, f"{scratch}/lists", measure="cosine", top=options.top)
        folder = ResultFolder.open(f"{scratch}/lists")
        medians = compare(folder, options.runs)
    counts, ours = folder.manifest.counts, next(iter(medians.values()))
    title = f"{options.workload}: {counts['lists']:,} lists, {counts['rows_written']:,} entries"
    share = "reco's share of this rate"
    rows = [
        [way, *(f"{them:.2f} s | {them / us:.0%}" for them, us in zip(theirs, ours, strict=True))]
        for way, theirs in medians.items()
    ]
    table = figures.markdown(["", "First publish", share, "Republish", share], rows)
    figures.show(options.data, "publish", options.workload, f"{title}\n\n{table}")


if __name__ == "__main__":
    main()
