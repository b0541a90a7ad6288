"""Long ids and large side inputs stay inside `--memory`, by the peak of the whole process tree."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests import oracle
from tests.benchmarks.measure import measure
from tests.benchmarks.workloads import uuid_texts

pytestmark = pytest.mark.slow
BUDGET = 450_000_000


@pytest.fixture
def run(tmp_path, need):
    need(sys.platform == "linux", "only Linux reports PSS")

    def within_budget(job, table, *flags):
        pq.write_table(table, source := tmp_path / "in.parquet")
        command = [sys.executable, "-m", "reco", job, source, "-o", tmp_path / "out", *flags]
        assert measure([*command, "--memory", BUDGET], watch_memory=True).peak_bytes < BUDGET
        return reco.open(tmp_path / "out")

    return within_budget


def test_long_user_ids(run):
    numbers = np.arange(300_000)
    users = pa.array([f"{n * 7919 % 100_000:06d}".ljust(1000, "x") for n in range(100_000)])
    table = pa.table({"user_id": users.take(numbers // 3), "cause_id": numbers % 999})
    assert run("similar", table).counts["users"] == 100_000


def test_millions_of_excluded_ids(run, tmp_path):
    banned = uuid_texts(np.arange(5_000_000))
    pq.write_table(pa.table({"id": banned}), tmp_path / "banned.parquet")
    table = oracle.table_of([(1, "A"), (1, "B"), (1, banned[-1].as_py())])
    result = run("similar", table, "--exclude", tmp_path / "banned.parquet")
    assert result.show("A")["similar_cause_id"].to_pylist() == ["B"]


def test_vectors_larger_than_the_budget(run, tmp_path):
    vectors = np.random.default_rng(0).random((400_000, 128), np.float32)
    for name, some in {"causes": vectors, "users": vectors[:2]}.items():
        column = pa.FixedSizeListArray.from_arrays(some.ravel(), 128)
        table = pa.table({"id": np.arange(len(some)), "vector": column})
        (tmp_path / "factors").mkdir(exist_ok=True)
        pq.write_table(table, tmp_path / f"factors/{name}.parquet", use_dictionary=False)
    result = run("recommend", oracle.table_of([(1, 1)]), "--factors", tmp_path / "factors")
    best = [n for n in np.argsort(-(vectors @ vectors[1]))[:11] if n != 1][:10]
    assert result.show(1)["cause_id"].to_pylist() == best


def test_filling_with_a_few_long_ids(run, tmp_path):
    popular = [(n, f"{n % 20:02d}".ljust(1000, "x")) for n in range(100)]
    popular.append((0, popular[1][1]))  # One pair, so that there are lists.
    table = oracle.table_of([*popular, *((n, f"c{n}") for n in range(100, 20_000))])
    lists = reco.similar(table, tmp_path / "lists")
    result = run("recommend", table, "--lists", lists.path, "--fill", "--top", 20)
    assert result.counts["rows_written"] == 400_000
