import os
import re
from collections import Counter

import pytest

import reco
from reco.engine import dry_run
from tests import oracle
from tests.faults.disk import before_each_change, contents
from tests.faults.scene import SETTINGS, memberships, write_input
from tests.results.folders import manifest_of

pytestmark = pytest.mark.slow


def figures(capsys):
    lines = capsys.readouterr().out.splitlines()
    return {line[:13].strip(): line[14:] for line in lines}


def test_the_figures_are_those_of_the_real_run(scene, capsys):
    assert scene.run(dry_run=True) is None
    assert not scene.out.exists()
    assert "compare" not in dict(scene.script.tasks("started"))
    printed, rows = figures(capsys), memberships()
    kept = oracle.filtered(rows, min_members=SETTINGS["min_members"])
    per_user = Counter(user for user, _ in kept)
    assert printed["rows"] == f"{len(rows):,} (0 skipped, {len(rows) - len(set(rows))} repeats)"
    assert printed["users"] == str(len(per_user))
    assert printed["causes"] == str(len({cause for _, cause in kept}))
    assert printed["work"] == f"{sum(n * n for n in per_user.values()):,} co-memberships"
    assert printed["ranges"].startswith(f"{len(manifest_of(scene.run()).parts)}, ")


def test_the_projected_scratch_is_near_the_real_peak(scene, capsys, monkeypatch):
    monkeypatch.setattr("reco.cluster.budget.cores", lambda: 1)
    monkeypatch.setattr(dry_run, "format_bytes", str)
    scene.run(dry_run=True)
    projected, sizes = int(figures(capsys)["scratch disk"].split()[1]), []

    def measure():
        sizes.append(sum(map(len, contents(scene.out / "_reco_work/scratch").values())))

    with before_each_change(measure):
        scene.run()
    assert projected == pytest.approx(max(sizes), rel=0.1)


def test_a_bot_comes_first(scene, capsys):
    write_input(scene.source, memberships() + [("bot", cause) for cause in range(1000)])
    scene.run(dry_run=True, min_members=1)
    lines = capsys.readouterr().out.splitlines()
    first = lines[lines.index("Most work comes from these users (see --max-memberships):") + 1]
    assert re.fullmatch(r"  'bot': 1,000 memberships, 9\d\.\d% of the work", first)


def test_filters_that_leave_nothing(scene, capsys):
    scene.run(dry_run=True, min_members=10_000)
    assert figures(capsys)["work"] == "0 co-memberships"


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_result_and_unfinished_work_are_left_as_they_were(scene, tmp_path, outside, interrupted):
    (scratch := tmp_path / "scratch").mkdir()
    place = {"scratch": scratch if outside else None}
    scene.run(top=9)
    scene.script.clear()
    finished = scene.stop_in("compare", overwrite=True, **place)
    before = contents(scene.out), contents(scratch)
    if interrupted:
        scene.stop_in("index", dry_run=True, top=1, **place)
    else:
        scene.run(dry_run=True, top=1, **place)
    assert (contents(scene.out), contents(scratch)) == before
    scene.script.clear()
    scene.assert_resumes(finished, overwrite=True, **place)


def test_an_interrupted_dry_run_leaves_nothing(scene, tmp_path):
    scene.stop_in("index", dry_run=True, scratch=tmp_path / "scratch")
    assert not scene.out.exists()
    assert os.listdir(tmp_path / "scratch") == []


def test_a_dry_run_refuses_what_the_real_one_would(scene):
    with pytest.raises(reco.InputError, match="at least --memory"):
        scene.run(dry_run=True, memory="1MB")
    scene.out = scene.source.parent
    with pytest.raises(reco.InputError, match="did not write"):
        scene.run(dry_run=True)
