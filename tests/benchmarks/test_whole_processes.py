"""The benchmarks of whole jobs, at toy size. Each raises if the answers differ."""

import ast
import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests.benchmarks import against_peers, contest, report, scaling, variants, whole_jobs
from tests.benchmarks.intersections import check_sample
from tests.benchmarks.workloads import Workloads, parquet_files

FRACTION = 0.001
pytestmark = pytest.mark.slow


@pytest.fixture
def benchmark(tmp_path, need):
    need(sys.platform == "linux", "only Linux reports PSS")

    def run(module, arguments):
        module.main(["--data", str(tmp_path), "--fraction", str(FRACTION), *arguments.split()])
        path = tmp_path / f"figures-x{FRACTION}.json"
        report.main([str(path)])
        return json.loads(path.read_text())

    return run


@pytest.fixture
def peers(need):
    missing = [name for name in against_peers.PEERS if not importlib.util.find_spec(name)]
    need(not missing, f"install the `peers` extra for {missing}")


def test_every_peer_agrees_and_is_drawn(benchmark, peers, tmp_path, capsys):
    everyone = " ".join(against_peers.PEERS)
    figures = benchmark(against_peers, f"--cases cosine:scale-0.01 --peers {everyone} --runs 1")
    results = figures["against_peers"]["cosine:scale-0.01"]
    assert list(results) == ["reco", *against_peers.PEERS]
    assert len(results["reco"]["runs"]) == 2
    assert all(result["peak_bytes"] > 20e6 for result in results.values())
    assert f"{results['reco']['answer']['rows']:,}" in capsys.readouterr().out
    report.main([str(tmp_path / f"figures-x{FRACTION}.json"), "--chart", str(tmp_path / "c.svg")])
    assert against_peers.fastest_peer(results) in (tmp_path / "c.svg").read_text()


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("rp3beta:scale-0.01", "similaripy implicit"),
        ("weighted-cosine:scale-0.01-weighted", "similaripy implicit"),
        ("recommend:scale-0.01", "similaripy implicit"),
        ("recommend:scale-0.01-text", "similaripy"),
        ("cosine:scale-0.01-text", "similaripy"),
        ("suggest:scale-0.01", "duckdb"),
    ],
)
def test_the_other_jobs(benchmark, peers, case, names):
    results = benchmark(against_peers, f"--peers {names} --cases {case}")["against_peers"][case]
    assert list(results) == ["reco", *names.split()]
    assert results["reco"]["answer"]["rows"] > 100


def test_the_other_shapes_of_data(benchmark, peers):
    cases = ["common:scale-0.1-uuid", "cosine:dense:no-avx512"]
    figures = benchmark(against_peers, f"--cases {' '.join(cases)}")
    uuid, dense = (figures["against_peers"][case]["reco"]["counts"] for case in cases)
    assert uuid["users"] == 15_000
    assert (dense["users"], dense["rows_merged"]) == (138, 0)


def test_variants(benchmark):
    figures = benchmark(variants, "--runs 0 --scale 0.01 --variants same csv")
    results = figures["variants"]["scale-0.01:4GB"]
    assert results["same"]["answer"]["rows"] < results["cosine"]["answer"]["rows"]
    assert results["csv"]["answer"] == results["cosine"]["answer"]


def test_whole_jobs(benchmark, capsys):
    cases = benchmark(whole_jobs, "--scale 0.01 --cases learned recommend")["whole_jobs"]
    assert cases["recommend:scale-0.01:8GB"]["counts"]["users"] == 1500
    assert "a basket takes a median" in capsys.readouterr().out


def test_scaling(benchmark, capsys):
    figures = benchmark(scaling, "--runs 0 --cases 0.1:8GB:2 0.1:3GB:1")
    assert [result["counts"]["causes"] for result in figures["scaling"].values()] == [6000, 6000]
    assert "lists are right, of causes with 1 to 350 members" in capsys.readouterr().err


def test_avx512_is_really_turned_off():
    script = "from numpy._core._multiarray_umath import __cpu_features__ as has; print(has)"
    environment = os.environ | against_peers.WITHOUT_AVX512
    shown = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    has = ast.literal_eval(shown)
    assert not has.get("X86_V4", has.get("AVX512_SKX")) and not has.get("AVX512_ICL")


@pytest.mark.parametrize("column", ["similar_cause_id", "rank", "score", "common"])
def test_one_wrong_value_in_the_largest_causes_list_is_caught(tmp_path, column):
    source, out = Workloads(tmp_path).path("scale-0.00001"), tmp_path / "out"
    reco.similar(source, out, measure="cosine", top=5)
    sizes = check_sample(source, out, 5)
    right = contest.Answer.read(out)
    for part in parquet_files(out / "lists"):
        table = pq.read_table(part)
        values = table[column].to_numpy().copy()
        values[np.flatnonzero(table["cause_id"].to_numpy() == max(sizes, key=sizes.get))[:1]] += 1
        position = table.column_names.index(column)
        pq.write_table(table.set_column(position, column, pa.array(values)), part)
    with pytest.raises(AssertionError, match="should list"):
        check_sample(source, out, 5)
    wrong = contest.Answer.read(out)
    assert wrong != right
    assert wrong.agrees_with(right) == (column not in ("rank", "score"))
