"""The folder `0.2.0` holds what that release wrote and read. Never change it or make it again."""

import shutil
from pathlib import Path

import pytest

import reco
from tests.oracle import listed

STORED = Path(__file__).with_name("0.2.0")
LEARNED = [
    ("A", "B", 1, 0.0414764, 2),
    ("A", "D", 2, 0.0234519, 1),
    ("B", "A", 1, 0.0523901, 2),
    ("B", "C", 2, 0.0228935, 1),
    ("C", "B", 1, 0.0206339, 1),
    ("C", "A", 2, 0.0201083, 1),
    ("D", "A", 1, 0.0377051, 1),
]
EXPECTED = {
    "learned": [(*row[:3], pytest.approx(row[3], abs=1e-7), row[4]) for row in LEARNED],
    "viewed-then-bought": [("A", "B", 1, 2, 2), ("D", "A", 1, 1, 1)],
    "imported": [("A", "B", 1, 0.5), ("A", "C", 2, 0.25)],
    "recommend": [
        (user, cause, rank, weight * score, "A")
        for user, weight in [(1, 1), (2, 1), (3, 4)]
        for cause, rank, score in [("B", 1, 0.5), ("C", 2, 0.25)]
    ],
}


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_result_opens_whole(name):
    result = reco.open(name)
    assert listed(result) == EXPECTED[name]
    assert result.counts["rows_written"] == len(EXPECTED[name])


def test_its_settings_are_understood():
    assert reco.open("learned").explain("A", "D", source="log.csv").rank == 2
    assert reco.open("viewed-then-bought").settings["different"] == ["category"]
    assert reco.open("imported").recommend(["A"])["cause_id"].to_pylist() == ["B", "C"]


def test_the_job_file_runs():
    for name in EXPECTED:
        shutil.rmtree(name)
    reco.run("job.toml")
    assert {name: listed(reco.open(name)) for name in EXPECTED} == EXPECTED
    assert Path("top-2.csv").read_text().splitlines()[-1] == "3,C,2,1,A"


@pytest.mark.parametrize(
    ("job", "out", "settings"),
    [
        ("similar", "learned", {"measure": "learned", "top": 2}),  # It recorded a derived ridge.
        (
            "recommend",  # It recorded another path for the lists, and not their settings.
            "recommend",
            {
                "lists": "imported",
                "event_column": "event",
                "event_weights": "view=1,purchase=4",
                "seen": "none",
            },
        ),
    ],
)
def test_a_result_is_guarded(job, out, settings):
    Path("cut.csv").write_text("".join(Path("log.csv").read_text().splitlines(True)[:4]))
    with pytest.raises(reco.InputError, match="--max-drop 40% refuses"):
        getattr(reco, job)("cut.csv", out, overwrite=True, **settings)
    assert listed(reco.open(out)) == EXPECTED[out]
