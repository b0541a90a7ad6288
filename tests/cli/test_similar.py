import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests.api.commands import run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pa.table({"user_id": [1, 1, 1, 2, None], "cause_id": [10, 20, 20, 10, 30]})
    pq.write_table(table, "in.parquet")
    pq.write_table(table[:0], "empty.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "in.parquet").read_bytes()[:-20])


def test_the_summary_goes_to_stderr(cli):
    done = cli("similar", "in.parquet", "-o", "out", "--measure", "jaccard")
    assert done.stdout == ""
    assert "Read 5 rows: 1 skipped for a missing id, 1 merged as repeats." in done.stderr
    assert "3 memberships of 2 users in 2 causes" in done.stderr
    assert "Wrote 2 lists" in done.stderr
    assert "compare" in done.stderr.splitlines()[-1]
    assert cli("show", "out", 10).stdout.splitlines()[-1].split() == ["1", "20", "0.5", "1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.parquet", "absent.parquet"),
        ("empty.parquet", "empty"),
        ("cut.parquet", "cut.parquet"),
        ("in.parquet --item-column page", "page"),
        ("in.parquet --top 0", "--top: 0 is too small"),
        ("in.parquet --min-score nan", "--min-score: expected a finite number"),
        ("in.parquet --shrink 5", "--shrink has no effect on --measure common"),
        ("in.parquet --begin-at 20 --end-at 10", "--begin-at 20 comes after --end-at 10"),
        ("in.parquet --begin-at ten", "'ten' cannot be an id"),
        ("in.parquet --exclude absent.txt", "absent.txt"),
        ("in.parquet --memory lots", "'lots' is not a size"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, arguments, message):
    assert message in run("similar", *arguments.split(), "-o", "out", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_an_unknown_keyword_is_refused():
    with pytest.raises(reco.InputError, match="Did you mean 'top'"):
        reco.similar("in.parquet", "out", topp=3)


def test_help_loads_nothing_heavy():
    heavy = "{'numpy', 'pyarrow', 'dask', 'rich'}"
    script = f"import sys, reco.cli.main; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
