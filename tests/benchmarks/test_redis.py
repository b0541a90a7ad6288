import pytest

from tests.benchmarks import live_suggestions, publish, redis_memory, report
from tests.redis_server import redis_server  # noqa: F401

pytestmark = pytest.mark.usefixtures("redis_server")


def test_publish(capsys):
    publish.main(["scale-0.00001", "--top", "5", "--runs", "1"])
    assert capsys.readouterr().out.count("% |") == 6


def test_publish_notices_different_lists(monkeypatch):
    monkeypatch.setattr(publish, "WAYS", {"nothing": lambda server, folder: 1.0})
    with pytest.raises(AssertionError, match="different lists"):
        publish.main(["scale-0.00001", "--top", "5", "--runs", "1"])


def test_live_suggestions(capsys, tmp_path):
    live_suggestions.main(["scale-0.00001", "--nodes", "50", "--data", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "| 50 |" in printed
    report.main([str(tmp_path / "figures.json")])
    assert printed in capsys.readouterr().out


def test_memory(capsys):
    redis_memory.main(["--lists", "20"])
    assert capsys.readouterr().out.count(" kB") == 12
