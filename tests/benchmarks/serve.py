"""`reco serve` over loopback: requests a second from stored lists, and the latency of a model.

    python -m tests.benchmarks.serve [WORKLOAD] [--requests 10000] [--visitors 2000]

A model is fitted to the workload, and `reco recommend` stores ten items for each user. The stored
lists of random users are fetched over 8 connections. Then random users' histories go to the model,
one at a time. The client shares the machine. Every answer is checked against the stored result.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import aiohttp
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import reco
from tests.benchmarks import figures
from tests.benchmarks.workloads import Workloads
from tests.http_server import serving

HEADER = [
    "Route",
    "Rows",
    "Requests",
    "A second",
    "Median",
    "99th percentile",
    "CPU",
    "Memory",
]


def rows_by_user(table, users):
    rows = defaultdict(list)
    for row in table.filter(pc.is_in(table.column(0), pa.array(users))).to_pylist():
        rows[row[table.column_names[0]]].append(list(row.values())[1])
    return rows


async def ask(url, requests, connections):
    """Each (path, body or None)'s reply and seconds, and the seconds in all."""
    replies, seconds, left = {}, [], enumerate(requests)

    async def keep_asking(session):
        for number, (path, body) in left:
            started = time.perf_counter()
            async with session.request("POST" if body else "GET", path, json=body) as reply:
                replies[number] = await reply.read()
            seconds.append(time.perf_counter() - started)

    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        started = time.perf_counter()
        await asyncio.gather(*(keep_asking(session) for _ in range(connections)))
        return [replies[n] for n in sorted(replies)], seconds, time.perf_counter() - started


def measure(route, result, requests, expected, connections):
    with serving(result.path) as server:
        url = str(server.client.base_url)
        process = psutil.Process(server.process.pid)
        before = sum(process.cpu_times())
        replies, seconds, total = asyncio.run(ask(url, requests, connections))
        cpu = (sum(process.cpu_times()) - before) / len(requests)
        memory = process.memory_info().rss
        rows = server.health()["result"]["rows"]
    for request, reply, items in zip(requests, replies, expected, strict=True):
        if [item["id"] for item in json.loads(reply)["items"]] != list(map(str, items)):
            raise AssertionError(f"The server and the result differ for {request}.")
    counts = [f"{count:,.0f}" for count in (rows, len(requests), len(requests) / total)]
    latencies = [f"{value * 1000:.2f} ms" for value in (*np.percentile(seconds, [50, 99]), cpu)]
    return [route, *counts, *latencies, figures.gigabytes(memory)]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    figures.add_optional_data(parser)
    parser.add_argument("workload", nargs="?", default="gowalla", help="or a Parquet file")
    parser.add_argument("--requests", type=int, default=10_000, help="for stored lists")
    parser.add_argument("--visitors", type=int, default=2000, help="requests to the model")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(options.workload)
        if not source.is_file():
            source = Workloads(Path(scratch)).path(options.workload)
        model = reco.fit(source, quiet=True)
        batch = reco.recommend(source, model=model, top=10, quiet=True)
        stored, random = batch.to_arrow(), np.random.default_rng(0)
        users = random.choice(np.unique(stored.column(0)), options.requests).tolist()
        lists, histories = (rows_by_user(t, users) for t in (stored, pq.read_table(source)))
        visitors = [user for user in users if len(histories[user]) <= 1000][: options.visitors]
        gets = [(f"/lists/{user}", None) for user in users]
        posts = [("/recommend", {"ids": histories[user]}) for user in visitors]
        rows = [
            measure("GET /lists", batch, gets, [lists[user] for user in users], 8),
            measure("POST /recommend", model, posts, [lists[user] for user in visitors], 1),
        ]
    figures.show(options.data, "serve", options.workload, figures.markdown(HEADER, rows))


if __name__ == "__main__":
    main()
