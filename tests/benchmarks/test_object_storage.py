import json

from tests.benchmarks import object_storage, report
from tests.cluster.hosts import NEEDS, can_make_hosts


def test_the_benchmark_counts_what_workers_fetch_from_s3(need, tmp_path, capsys):
    need(can_make_hosts(), NEEDS)
    object_storage.main(["--data", str(tmp_path), "--fraction", "0.001", "--runs", "0"])
    figures = json.loads((tmp_path / "figures-x0.001.json").read_text())
    case = figures["object_storage"]["scale-0.1"]
    _, on_disk, on_s3 = (sum(way["worker_bytes"]) for way in case["ways"].values())
    assert on_disk < case["input_bytes"] < on_s3
    report.main([str(tmp_path / "figures-x0.001.json")])
    assert capsys.readouterr().out.count("Running cluster, S3") == 2
