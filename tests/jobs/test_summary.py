import reco
from reco.units import format_bytes, parse_bytes
from tests.oracle import rows_of, table_of

ROWS = table_of(rows_of(A={1, 2}, B={2}))


def test_one_list_is_singular(tmp_path, capsys):
    reco.similar(ROWS, tmp_path / "out", end_at="A")
    assert "Wrote 1 list (1 row)" in capsys.readouterr().err


def test_kilobytes_are_rounded_up():
    assert format_bytes(131_325) == "132kB"
    assert parse_bytes("132kB") == 132_000
