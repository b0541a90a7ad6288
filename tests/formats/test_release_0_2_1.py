"""The folder `0.2.1` holds what that release made of `LOG`. Never change it or make it again.

It read `#N/A` as a user. A frame is known by its content, so only the release differs here.
"""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import reco
from tests.oracle import listed

LOG = pa.table({"user_id": ["#N/A", "#N/A", "1", "1"], "cause_id": ["A", "B", "A", "C"]})


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("0.2.1"), tmp_path / "copy"))


def test_its_results_open_and_serve_as_side_inputs():
    pairs = [row[:2] for row in listed(reco.open("similar"))]
    assert pairs == [("A", "B"), ("A", "C"), ("B", "A"), ("C", "A")]
    assert listed(reco.open("recommend")) == [("#N/A", "C", 1, 1, "A"), ("1", "B", 1, 1, "A")]
    merged = reco.recommend(LOG, lists="similar", previous="recommend")
    assert [row[:2] for row in listed(merged)] == [("#N/A", "C"), ("1", "B")]


def test_its_result_is_not_taken_for_complete_and_is_guarded():
    with pytest.raises(
        reco.InputError, match=r"another release of reco, 0\.2\.1\. Add --overwrite"
    ):
        reco.similar(LOG, "similar")
    with pytest.raises(reco.InputError, match="--max-drop 40% refuses"):
        reco.similar(LOG[2:], "similar", overwrite=True)
    again = reco.similar(LOG, "similar", overwrite=True, max_drop="off")
    assert listed(again) == listed(reco.similar(LOG))
