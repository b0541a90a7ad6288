"""The commands that write plain files never mix them with an input or a result."""

import os
import resource
import signal
from pathlib import Path

import pytest

import reco

ROWS = "user_id,cause_id\n" + "".join(f"{n % 20},{n % 17}\n" for n in range(100))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/in.csv").write_text(ROWS)
    Path("names.csv").write_text("id,name\n1,Owls\n")
    reco.similar("data", "L")


def content():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reco.split("data", "data/split"), "would be read as input"),
        (lambda: reco.split("data/**/*", "data/split"), "would be read as input"),
        (lambda: reco.split("data", "L/lists/sub"), "part of the result"),
        (lambda: reco.generate("L/lists/sub", scale=0.00001), "part of the result"),
        (
            lambda: reco.pull("L/lists/x.parquet", redis="unix:///absent", match="*"),
            "part of the result",
        ),
        (lambda: reco.open("L").export("data/lists.csv"), "would be read as input"),
        (lambda: reco.open("L").export("data/in.csv", overwrite=True), "input"),
        (lambda: reco.open("L", "names.csv").export("names.csv", overwrite=True), "be replaced"),
        (lambda: reco.open("L").report("data/page.html"), "would be read as input"),
        (lambda: reco.open("L").report("L/manifest.json", overwrite=True), "part of the result"),
    ],
)
def test_it_is_refused_and_nothing_changes(call, message):
    before = content()
    with pytest.raises(reco.InputError, match=message):
        call()
    assert content() == before


def test_a_place_that_a_glob_does_not_match_is_fine():
    assert all(map(os.path.isfile, reco.split("data/*.csv", "data/split")))


def allow_no_file_past_500_bytes():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ("export L all.csv", "all.csv"),
        ("split data -o parts", "parts/"),
        ("generate made --scale 0.00001", "made/part-"),
    ],
)
def test_a_failed_write_names_the_path(cli, arguments, path):
    done = cli(*arguments.split(), status=1, preexec_fn=allow_no_file_past_500_bytes)
    assert f"File too large: '{Path.cwd()}/{path}" in done.stderr
    assert not list(Path().rglob(".*"))
