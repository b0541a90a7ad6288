"""The script in docs/redis.md gives a basket the rows that `reco recommend` gives its holder."""

import random
import re
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco

MANUAL = (Path(__file__).parents[2] / "docs/redis.md").read_text()
SCRIPT = re.search(r"basket\.lua <<'END'\n(.*?)^END", MANUAL, re.S | re.M)[1]
IDS = {
    "integer": [-(2**63), -10, -9, *range(5, 20), 2**53, 2**53 + 1, 2**63 - 1],
    "text": ["10", "9", "a", "B", "a:b", "ab", "é", "z", "%", *(f"n{n}" for n in range(5, 17))],
}
TOP = 4


def ask(client, kind, basket, top, exclude=()):
    keys = [f"s:{id}" for id in basket]
    reply = client.eval(SCRIPT, len(keys), *keys, top, kind, *basket.values(), *exclude)
    found = map(int if kind == "integer" else bytes.decode, reply[::2])
    return list(zip(found, map(float, reply[1::2]), strict=True))


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize(("measure", "weights"), [("common", [1]), ("cosine", [0, 0.1, 0.7, 3])])
def test_a_basket_gets_the_batch_jobs_rows(redis_server, tmp_path, kind, measure, weights):
    generator, ids = random.Random(1), IDS[kind]
    baskets = [
        {id: generator.choice(weights) for id in generator.sample(ids, generator.randint(1, 7))}
        for _ in range(80)
    ]
    rows = pa.Table.from_pylist(
        [
            {"user_id": user, "cause_id": id, "weight": float(weight)}
            for user, basket in enumerate(baskets)
            for id, weight in basket.items()
        ]
    )
    lists = tmp_path / "lists"
    # From a few of the users, so that some ids have no list.
    reco.similar(rows[:30], lists, measure=measure, top=8)
    reco.publish(lists, redis=redis_server.url, name="s")
    assert not all(redis_server.client.exists(f"s:{id}") for id in ids)
    options = {"weight_column": "weight"} if len(weights) > 1 else {}
    reco.recommend(rows, tmp_path / "out", lists=lists, top=len(ids), **options)
    expected = defaultdict(list)
    for row in pq.read_table(tmp_path / "out/lists").to_pylist():
        expected[row["user_id"]].append((row["cause_id"], row["score"]))
    assert any(len(each) > TOP and each[TOP - 1][1] == each[TOP][1] for each in expected.values())

    for user, basket in enumerate(baskets):
        assert ask(redis_server.client, kind, basket, TOP) == expected[user][:TOP]
        excluded = generator.sample(ids, 5)
        allowed = [(id, score) for id, score in expected[user] if id not in excluded]
        assert ask(redis_server.client, kind, basket, TOP, excluded) == allowed[:TOP]


def test_an_empty_basket_gets_nothing(redis_server):
    assert ask(redis_server.client, "text", {}, TOP) == []
