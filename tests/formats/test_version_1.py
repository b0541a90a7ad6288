"""The folder `1` holds what the first release wrote and read. Never change it or make it again."""

import shutil
from pathlib import Path

import pyarrow.csv
import pytest

import reco

STORED = Path(__file__).with_name("1")
EXPECTED = {
    "similar": [
        ("cause_id", "similar_cause_id", "rank", "score", "common"),
        (10, 20, 1, 2.0, 2),
        (10, 30, 2, 1.0, 1),
        (20, 10, 1, 2.0, 2),
        (20, 30, 2, 1.0, 1),
        (30, 10, 1, 1.0, 1),
        (30, 20, 2, 1.0, 1),
        (40, 10, 1, 1.0, 1),
    ],
    "recommend": [
        ("user_id", "cause_id", "rank", "score", "because"),
        (2, 30, 1, 2.0, 10),
        (3, 20, 1, 2.0, 10),
        (3, 30, 2, 1.0, 10),
    ],
    "suggest": [
        ("node_id", "suggested_id", "rank", "score"),
        ("a", "c", 1, 2.0),
        ("a", "f", 2, 1.0),
    ],
}


def rows(table):
    return [tuple(table.column_names), *(tuple(row.values()) for row in table.to_pylist())]


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


@pytest.mark.parametrize(("job", "top"), [("similar", 2), ("recommend", 10), ("suggest", 50)])
def test_a_result_opens_whole(job, top):
    result, (header, *expected) = reco.open(STORED / job), EXPECTED[job]
    assert rows(result.to_arrow()) == [header, *expected]
    for id in {row[0] for row in expected}:
        assert rows(result.show(id))[1:] == [row for row in expected if row[0] == id]
    assert (result.settings["top"], result.counts["rows_written"]) == (top, len(expected))


def test_the_job_file_runs(copy):
    for job in EXPECTED:
        shutil.rmtree(job)
    reco.run("job.toml")
    assert {job: rows(reco.open(job).to_arrow()) for job in EXPECTED} == EXPECTED


def test_results_feed_new_jobs(copy):
    result = reco.recommend("memberships.csv", "new", lists="similar", previous="recommend")
    assert [row[:5] for row in rows(result.to_arrow())] == EXPECTED["recommend"]


def test_a_result_is_not_taken_for_this_releases(copy):
    table = pyarrow.csv.read_csv("memberships.csv")
    with pytest.raises(reco.InputError, match=r"another release of reco, 0\.1\.0. Add --overwrite"):
        reco.similar(table, "similar", top=2)
    assert (
        rows(reco.similar(table, "similar", top=2, overwrite=True).to_arrow())
        == EXPECTED["similar"]
    )


def test_a_result_is_guarded_unless_a_setting_changes(copy):
    table = pyarrow.csv.read_csv("memberships.csv")[:3]
    with pytest.raises(reco.InputError, match="fewer than the 7 in"):
        reco.similar(table, "similar", top=2, overwrite=True)
    assert reco.similar(table, "similar", top=1, overwrite=True).counts["rows_read"] == 3
