from pathlib import Path

import pyarrow.parquet as pq
import pytest

import reco
from tests import oracle

JOBS = Path(__file__).parents[2] / "jobs"
STEP = '[[step]]\ncommand = "similar"\nsource = "in.parquet"\nout = "out"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(oracle.table_of(oracle.rows_of(A={1, 2}, B={2})), "in.parquet")


def test_the_original_job(cli):
    rows = oracle.rows_of(A=range(150), B=range(100), C=range(51, 150), D={0})
    Path("data/memberships").mkdir(parents=True)
    pq.write_table(oracle.table_of(rows), "data/memberships/all.parquet")
    cli("run", JOBS / "causes.toml")
    result = reco.open("out/causes")
    assert oracle.listed(result) == [("A", "B", 1, 100, 100), ("B", "A", 1, 100, 100)]
    assert result.counts["causes"] == 3


def test_a_file_saved_on_windows():
    Path("job.toml").write_bytes(("\ufeff" + STEP + "top = 1\n").replace("\n", "\r\n").encode())
    reco.run("job.toml")
    assert reco.open("out").settings["top"] == 1


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        (STEP + "min_comon = 2", "step 2: Unknown key 'min_comon'. Did you mean 'min_common'"),
        (STEP + "min-common = 2", "Did you mean 'min_common'"),
        (STEP + 'top = "ten"', "step 2: --top: expected a whole number, got 'ten'"),
        ('[[step]]\ncommand = "similiar"', "not 'similiar'"),
        ('[[step]]\ncommand = "similar"\nout = "x"', 'needs source = "PATH"'),
        ("[[steps]]", "Unknown key 'steps'"),
        ("top = ", "job.toml: Invalid value"),
    ],
)
def test_a_fault_anywhere_stops_the_file_before_its_first_step(addition, message):
    Path("job.toml").write_text(STEP + addition)
    with pytest.raises(reco.InputError, match=message):
        reco.run("job.toml")
    assert not Path("out").exists()


def test_a_missing_file():
    with pytest.raises(reco.InputError, match=r"absent\.toml"):
        reco.run("absent.toml")
