"""Latency of `LiveGraph.suggestions`, from one client over loopback, for nodes drawn at random.

    python -m tests.benchmarks.live_suggestions [WORKLOAD] [--nodes 5000]

Every answer is checked against `reco suggest`.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import reco
from tests.benchmarks import figures
from tests.benchmarks.workloads import Workloads
from tests.redis_server import running_redis


def batch_suggestions(source, out, **options):
    """{node: [(suggested, score), ...]}, as `reco suggest` has them."""
    reco.suggest(source, out, **options)
    table = pq.read_table(Path(out, "lists"))
    lists = defaultdict(list)
    columns = (table.column(column).to_pylist() for column in (0, 1, "score"))
    for node, suggested, score in zip(*columns, strict=True):
        lists[node].append((suggested, score))
    return lists


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    figures.add_optional_data(parser)
    parser.add_argument("workload", nargs="?", default="twitter")
    parser.add_argument("--nodes", type=int, default=5000, help="among those with an edge out")
    options = parser.parse_args(arguments)
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_redis() as server,
        reco.LiveGraph(server.url, "follows") as graph,
    ):
        source = Workloads(Path(scratch)).path(options.workload)
        expected = batch_suggestions(source, f"{scratch}/batch")
        sources = np.unique(pq.read_table(source).column(0))
        nodes = np.random.default_rng(0).permutation(sources)[: options.nodes].tolist()
        edges, seconds = graph.load(source), []
        for node in nodes:
            started = time.perf_counter()
            found = graph.suggestions(node)
            seconds.append(time.perf_counter() - started)
            if found != expected[node]:
                raise AssertionError(f"Live and batch suggestions differ for node {node}.")
    header = ["Graph", "Edges", "Nodes asked", "Median", "99th percentile", "Slowest"]
    cells = [f"{value * 1000:.2f} ms" for value in np.percentile(seconds, [50, 99, 100])]
    table = figures.markdown(header, [[options.workload, f"{edges:,}", f"{len(nodes):,}", *cells]])
    figures.show(options.data, "live_suggestions", options.workload, table)


if __name__ == "__main__":
    main()
