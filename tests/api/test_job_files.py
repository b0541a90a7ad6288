from pathlib import Path

import pyarrow.parquet as pq
import pytest

import reco
from tests import oracle
from tests.api.commands import reported, run

JOBS = Path(__file__).parents[2] / "jobs"
STEP = '[[step]]\ncommand = "similar"\nsource = "in.parquet"\nout = "out"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(oracle.table_of(oracle.rows_of(A={1, 2}, B={2})), "in.parquet")


def test_the_original_job():
    rows = oracle.rows_of(A=range(150), B=range(100), C=range(51, 150), D={0})
    Path("data/memberships").mkdir(parents=True)
    pq.write_table(oracle.table_of(rows), "data/memberships/all.parquet")
    run("run", JOBS / "causes.toml")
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
        (STEP + 'top = "ten"', "step 2: `top`: expected a whole number, got 'ten'"),
        ('[[step]]\ncommand = "similiar"', "not 'similiar'"),
        ('[[step]]\ncommand = "similar"\nout = "x"', 'needs source = "PATH"'),
        ("[[steps]]", "Unknown key 'steps'"),
        (STEP + "shrink = 5", "`shrink` has no effect on `measure` common"),
        pytest.param("top = " + "[" * 1000 + "]" * 1000, "nested too deeply", id="deep lists"),
        pytest.param("top = " + "{a=" * 1000 + "1" + "}" * 1000, "too deeply", id="deep tables"),
        pytest.param("top" + ".a" * 999 + " = 1", "nested too deeply", id="deep keys"),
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


JOB = """
[vars]
day = "monday"
top = 2

[[step]]
command = "similar"
source = "{day}.parquet"
out = "out/{day}-{other}"
top = "{top}"

[[step]]
command = "export"
out = "out/{day}-{other}"
file = "top-{top}.csv"
pairs = true

[[step]]
command = "evaluate"
out = "out/{day}-{other}"
test = "pairs.csv"

[[step]]
command = "report"
out = "out/{day}-{other}"
"""


def test_variables_and_steps_that_read_a_result(capsys):
    Path("job.toml").write_text(JOB)
    Path("pairs.csv").write_text("cause_id,similar_cause_id\nA,B\n")
    pq.write_table(oracle.table_of(oracle.rows_of(A={1}, B={1}, C={1})), "{top}.parquet")
    reco.run("job.toml", dry_run=True)
    assert "  source = 'monday.parquet'\n  out = 'out/monday-{other}'\n  top = 2" in (
        capsys.readouterr().out
    )
    assert not Path("out").exists()

    done = reported("run", "job.toml", "--set", "day={top}", "--set", "top=1")
    assert [step["command"] for step in done["steps"]] == [
        "similar",
        "export",
        "evaluate",
        "report",
    ]
    assert done["steps"][2]["figures"]["recall"] == 1
    assert Path("top-1.csv").read_text() == "A,B,1\nB,A,1\nC,A,1\n"
    assert Path("out/{top}-{other}.html").exists()
    for given_value, message in [("dya=x", "Did you mean 'day'"), ("top=x", "expected a number")]:
        assert message in reported("run", "job.toml", "--set", given_value, status=2)["error"]


def test_a_dry_run_shows_no_password(capsys):
    step = 'command = "publish"\nout = "o"\nname = "n"\nredis = "redis://:hunter22@127.0.0.1:9/0"'
    Path("job.toml").write_text(f"[[step]]\n{step}")
    reco.run("job.toml", dry_run=True)
    printed = capsys.readouterr().out
    assert "127.0.0.1" in printed
    assert "hunter22" not in printed


def test_tune_as_a_step(capsys):
    reco.generate("data", scale=0.00001)
    Path("job.toml").write_text('[[step]]\ncommand = "tune"\nsource = "data"\nmin_members = 20')
    reco.run("job.toml")
    assert "reco similar data" in capsys.readouterr().out


@pytest.mark.parametrize("typed", ["{dya}", "{DAY}", "{ day }", "out/{days}"])
def test_a_mistyped_variable_is_refused_and_braces_can_be_meant(typed):
    text = f'[vars]\nday = "monday"\n{STEP}' + STEP.replace('"out"', f'"{typed}"')
    Path("job.toml").write_text(text)
    with pytest.raises(reco.InputError, match=r"not in \[vars\]. Did you mean \{day\}"):
        reco.run("job.toml")
    assert not Path("out").exists()
    declared = text.replace(typed, "{braces}").replace("[vars]", f'[vars]\nbraces = "{typed}"')
    Path("job.toml").write_text(declared)
    reco.run("job.toml")
    assert reco.open(typed).counts["lists"] == 2


def test_an_error_names_its_step_and_the_key_and_what_stays():
    Path("job.toml").write_text(STEP + STEP + "top = 1")
    error = reported("run", "job.toml", status=2)["error"]
    assert error.startswith("Step 2 (similar): ")
    assert "Add overwrite = true to replace it" in error
    assert error.endswith("What earlier steps wrote stays.")
    assert reco.open("out").counts["lists"] == 2


def test_a_file_that_is_not_utf8():
    Path("job.toml").write_text(STEP, encoding="utf-16")
    with pytest.raises(reco.InputError, match="Save it as UTF-8"):
        reco.run("job.toml")
