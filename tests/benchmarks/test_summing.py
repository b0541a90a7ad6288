"""The benchmarks of `reco recommend` and `reco suggest`, at toy size."""

import importlib.util
import json
import sys

import pytest

from tests.benchmarks import summing


@pytest.mark.parametrize(
    ("job", "flags", "peers"),
    [
        ("recommend", [], ["similaripy", "implicit"]),
        ("recommend", ["--peers", "similaripy"], ["similaripy"]),
        ("suggest", [], ["duckdb"]),
    ],
)
def test_the_peers_agree(need, tmp_path, job, flags, peers):
    need(sys.platform == "linux", "only Linux reports PSS")
    need(all(map(importlib.util.find_spec, peers)), "install the `peers` extra")
    case = f"{job}:scale-0.01"
    toy_size = ["--data", str(tmp_path), "--fraction", "0.001", "--runs", "0"]
    summing.main([*toy_size, "--cases", case, *flags])
    results = json.loads((tmp_path / "figures-x0.001.json").read_text())["summing"][case]
    assert list(results) == ["reco", *peers]
    assert results["reco"]["answer"]["rows"] > 100
