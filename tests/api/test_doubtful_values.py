from pathlib import Path

import pytest

import reco
from tests.api.commands import pairs, reported
from tests.oracle import listed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_count_is_not_taken_for_a_flag_in_silence(capsys):
    Path("items.csv").write_text("id,in_stock\n0,1\n1,7\n")
    assert [
        row[1] for row in listed(reco.similar(pairs(1), items="items.csv", only="in_stock"))
    ] == [0]
    assert "For a count, write in_stock>0" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [["--weight-column", "n"], ["--where", "n>=1"]])
@pytest.mark.parametrize(
    ("last", "warned"), [("2.000", True), ("7", True), ("0.250", False), ("2.5", False)]
)
def test_points_that_may_group_thousands_get_a_warning(flags, last, warned):
    rows = "1;2;900\n" * 300 + f"1;1;1.500\n2;1;{last}\n2;2;3\n"
    Path("rows.csv").write_text(f"user_id;cause_id;n\n{rows}")
    warnings = reported("similar", "rows.csv", "-o", "out", "--measure", "cosine", *flags)
    assert ("'1.500' was read as a fraction" in str(warnings["warnings"])) == warned
