"""The server's memory for each published list, its key and its entry in the ledger included.

python -m tests.benchmarks.redis_memory [--lists 2000]
"""

import argparse
import tempfile

import numpy as np
import pyarrow as pa

import reco
from tests.benchmarks import figures
from tests.benchmarks.workloads import uuid_texts
from tests.redis_server import running_redis
from tests.results.folders import write_folder

IDS = {"Six-digit integers": pa.array, "UUIDs": uuid_texts}
SCORES = {
    "counts": lambda ranks: 300.0 - ranks,
    "fractions": lambda ranks: 1 / (ranks + np.pi),
}
LENGTHS = (10, 100, 200)


def bytes_per_list(lists, length, as_ids, as_scores):
    owners, ranks = np.divmod(np.arange(lists * length), length)
    ids = {"a": as_ids(100_000 + owners), "b": as_ids(100_001 + owners + ranks)}
    table = pa.table({**ids, "rank": ranks + 1, "score": as_scores(ranks)})
    with tempfile.TemporaryDirectory() as scratch, running_redis() as server:
        reco.publish(write_folder(scratch, [table]), redis=server.url, name="similar")
        # By what deleting them frees, which leaves out the scripts and the clients' buffers.
        before = _data_bytes(server.client)
        server.client.flushall()
        return (before - _data_bytes(server.client)) / lists


def _data_bytes(client):
    memory = client.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    figures.add_optional_data(parser)
    parser.add_argument("--lists", type=int, default=2000)
    options, rows = parser.parse_args(arguments), []
    for ids, as_ids in IDS.items():
        for scores, as_scores in SCORES.items():
            sizes = [bytes_per_list(options.lists, length, as_ids, as_scores) for length in LENGTHS]
            rows.append([ids, scores, *(f"{size / 1000:.2f} kB" for size in sizes)])
    table = figures.markdown(["Ids", "Scores", *(f"Top {length}" for length in LENGTHS)], rows)
    figures.show(options.data, "redis_memory", "all", table)


if __name__ == "__main__":
    main()
