from pathlib import Path

import pytest
from click.testing import CliRunner

import reco
from reco.cli.main import reco as command
from tests.api.commands import pairs, reported, run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_json_is_one_object_however_the_command_ends():
    Path("in.csv").write_text("user_id,cause_id,event\n1,A,view\n1,B,view\n")
    flags = ["similar", "in.csv", "-o", "out", "--where", "event=view,by"]
    assert reported(*flags, "--dry-run")["outcome"] == "dry run"
    first = reported(*flags)
    assert (first["command"], first["outcome"], first["counts"]["lists"]) == (
        "similar",
        "written",
        2,
    )
    assert "has 'by'" in first["warnings"][0]
    again = reported(*flags)
    assert (again["outcome"], again["counts"]) == ("unchanged", first["counts"])
    refused = reported(*flags, "--top", 1, status=2)
    assert (refused["outcome"], "--overwrite" in refused["error"]) == ("refused", True)


def test_a_quiet_export_prints_nothing():
    reco.similar(pairs(2), "out")
    assert CliRunner().invoke(command, ["export", "out", "out.csv", "--quiet"]).output == ""
    assert len(Path("out.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize(
    ("arguments", "name", "message"),
    [
        ("similar in.csv", "similar", "--out"),
        ("similar in.csv -o out --top ten", "similar", "'ten'"),
        ("run job.toml --sett a=b", "run", "--sett"),
        ("simlar in.csv", "", "simlar"),
    ],
)
def test_a_usage_error_prints_the_object_too(arguments, name, message):
    found = reported(*arguments.split(), status=2)
    assert (found["command"], found["outcome"]) == (name, "refused")
    assert message in found["error"]


def test_evaluate_prints_the_same_object_with_its_figures():
    reco.similar(pairs(1), "out")
    Path("test.csv").write_text("cause_id,similar_cause_id\n0,1\n")
    found = reported("evaluate", "out", "--test", "test.csv")
    assert (found["command"], found["outcome"], found["recall"]) == ("evaluate", "done", 1)
    assert reported("evaluate", "out", "--test", "absent.csv", status=2)["outcome"] == "refused"


def test_a_command_starts_again_on_a_result_that_is_replaced_under_it(monkeypatch):
    reco.similar(pairs(2), "out")
    opened = [reco.open("out"), reco.similar(pairs(3), "out", overwrite=True)]
    monkeypatch.setattr(reco, "open", lambda *_: opened.pop(0), raising=False)
    run("export", "out", "out.csv")
    assert len(Path("out.csv").read_text().splitlines()) == 7
