from importlib.util import find_spec

import pyarrow.parquet as pq

from tests.benchmarks import accuracy
from tests.jobs.test_tune import memberships


def test_every_method_beats_popularity_on_data_with_topics(tmp_path, capsys, monkeypatch, need):
    need(find_spec("implicit"), "implicit is not installed")
    (tmp_path / "online-retail").mkdir()
    pq.write_table(memberships(causes=150), tmp_path / "online-retail/memberships.parquet")
    by_time = accuracy.DATA_SETS["online-retail-by-time"]
    toy = accuracy.DataSet(by_time.folder, 5, ("--test-since", "2024-06-15"), by_time.reading)
    monkeypatch.setitem(accuracy.DATA_SETS, "online-retail-by-time", toy)
    monkeypatch.setattr(accuracy, "AT_DEFAULTS", ["learned"])
    accuracy.main([str(tmp_path), "--only", "online-retail-by-time"])

    lines = capsys.readouterr().out.splitlines()
    popular, *others = (line.split("|") for line in lines[2:] if line.startswith("|"))
    assert [row[1].split()[-2:] for row in others[-2:]] == [["ALS,", "tuned"], ["BM25,", "tuned"]]
    assert len(others) == 4
    assert all(float(row[3]) > 2 * float(popular[3]) for row in others), lines
    assert sum(line.startswith("- online-retail-by-time") for line in lines) == 3


def test_the_published_recall_on_citeulike(reference_data):
    flags = accuracy.flags({"measure": "jaccard", "shrink": 93, "top": 612})
    figures, _ = accuracy.measure(reference_data / "citeulike-a", flags, [], at=50)
    assert abs(figures["recall"] - 0.0917) < 0.001
