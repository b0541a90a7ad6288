import pyarrow.parquet as pq
import pytest

from tests.benchmarks import fitting, signals
from tests.jobs.test_fit import log_of, walks

pytestmark = pytest.mark.slow


def test_the_blend_beats_best_sellers_on_ordered_data(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "tafeng").mkdir()
    users = list(walks(100, 0))
    for name, part in (("train", slice(-1)), ("test", slice(-1, None))):
        log = log_of((user, own[part]) for user, own in users)
        pq.write_table(
            log.rename_columns(["user_id", "cause_id", "position"]), folder / f"{name}.parquet"
        )
    monkeypatch.setenv("RECO_REFERENCE_DATA", str(tmp_path))
    fitting.main(["--data", str(tmp_path), "--cases", "tafeng"])
    _, _, recall, _, baseline, *_ = capsys.readouterr().out.splitlines()[2].split("|")
    assert float(recall) > 2 * float(baseline)


def test_signals_on_small_workloads(tmp_path, capsys):
    signals.main(
        ["--data", str(tmp_path), "--fraction", "0.001", "--cases", "small-after", "content"]
    )
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[2:4]]
    assert [row[1].strip() for row in rows] == ["small-after", "content"]
    assert rows[1][3].strip() == "1,000"
