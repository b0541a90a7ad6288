import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.benchmarks import serve


@pytest.mark.slow
def test_both_routes_are_measured(capsys, tmp_path):
    rows = [(user, (user * user + n) % 12) for user in range(30) for n in range(4)]
    table = pa.table(list(zip(*rows, strict=True)), names=["user_id", "cause_id"])
    pq.write_table(table, log := tmp_path / "log.parquet")
    serve.main([str(log), "--requests", "41", "--visitors", "17"])
    stored, live = capsys.readouterr().out.splitlines()[2:4]
    assert "| 41 |" in stored and "| 17 |" in live
