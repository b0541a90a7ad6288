import reco
from reco.synthetic.demo import demo_data
from tests.benchmarks import accuracy


def test_the_table_shows_lists_beating_popularity_on_data_with_topics(
    tmp_path, capsys, monkeypatch
):
    reco.split(demo_data()[0], tmp_path)
    monkeypatch.setattr(accuracy, "METHODS", accuracy.METHODS[-1:])
    accuracy.main([str(tmp_path), "--at", "5"])
    walk, popular = (row.split("|") for row in capsys.readouterr().out.strip().splitlines()[-2:])
    assert "rp3beta" in walk[1]
    assert float(walk[3]) > 2 * float(popular[3]) > 0


def test_the_published_recall_on_citeulike(reference_data):
    flags = "--measure jaccard --shrink 93 --top 612"
    figures = accuracy.measure(reference_data / "citeulike-a", flags, "", at=50)
    assert abs(figures["recall"] - 0.0917) < 0.001
