"""The jobs that add up lists, interrupted and damaged in each of their own stages."""

import os
import random
import time
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from reco.limits import use_limits
from reco.storage.output import Output
from tests.faults.disk import alter, before_each_change, contents, damage_each_folder, restore
from tests.faults.scene import memberships
from tests.faults.scripts import FINE, PIECE_ROWS

pytestmark = pytest.mark.slow
STAGES_OF = {
    "rp3beta": "scan shuffle filter index compare",
    "weighted cosine": "scan shuffle index norms compare",
    "suggest": "scan shuffle index pad plan suggest",
    "by causes": "scan lists shuffle index pad plan recommend",
    "by users": "scan lists previous index pad plan recommend",
    "by factors": "scan factors vectors shuffle index plan recommend",
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Each job as a function of OUT."""
    folder, pick = tmp_path_factory.mktemp("inputs"), random.Random(0)

    def write(name, **columns):
        pq.write_table(pa.table(columns), folder / name, row_group_size=PIECE_ROWS)
        return folder / name

    users, causes = zip(*memberships(), strict=True)
    weights, times = ([pick.randrange(1, 10**6) for _ in users] for _ in range(2))
    times = [1_700_000_000 + seconds for seconds in times]
    source = write("in.parquet", user_id=users, cause_id=causes, weight=weights, time=times)
    edges = write("edges.parquet", source=users, target=[f"customer-{id}" for id in causes])
    for name, ids in [("users", sorted(set(users))), ("causes", sorted(set(causes)))]:
        write(f"{name}.parquet", id=ids, vector=[[pick.random(), pick.random()] for _ in ids])
    recommend = partial(reco.recommend, source, top=3)
    with use_limits(FINE):
        for of in ("causes", "users"):
            reco.similar(source, folder / of, of=of, top=5)
        recommend(folder / "earlier", lists=folder / "causes", keep=5, now="2024-01-01")
    by_causes = partial(recommend, lists=folder / "causes")
    merging = {"previous": folder / "earlier", "keep": 5, "now": "2024-01-02"}
    return {
        "rp3beta": partial(reco.similar, source, measure="rp3beta", beta=0.5, min_members=3),
        "weighted cosine": partial(reco.similar, source, measure="cosine", weight_column="weight"),
        "suggest": partial(reco.suggest, edges, top=5),
        "by causes": partial(by_causes, time_column="time", half_life="3d"),
        "by users": partial(recommend, lists=folder / "users", **merging),
        "by factors": partial(recommend, factors=folder),
    }


def interrupt(script, job, task):
    script.clear()
    script.faults.append((*task, "interrupt", 1))
    with pytest.raises(KeyboardInterrupt):
        job()
    return script.clear()


@pytest.mark.parametrize("name", STAGES_OF)
def test_each_stage_resumes_and_is_rebuilt(jobs, name, script, tmp_path):
    expected = jobs[name](tmp_path / "undisturbed").to_arrow()
    last_tasks = dict(script.tasks("started"))
    assert len(expected) and list(last_tasks) == STAGES_OF[name].split()
    for task in last_tasks.items():
        job = partial(jobs[name], out := tmp_path / task[0])
        finished, state = interrupt(script, job, task), contents(out)
        assert job().to_arrow() == expected
        assert not finished & set(script.tasks("started"))

        restore(out, state)
        damage_each_folder(out / "_reco_work", alter)
        assert job().to_arrow() == expected
        assert sorted(os.listdir(out)) == ["lists", "manifest.json"]


def test_a_resumed_run_keeps_to_the_clock_of_its_first_attempt(jobs, script, tmp_path, monkeypatch):
    job = partial(jobs["by causes"], tmp_path / "out", keep=3)
    monkeypatch.setattr(time, "time", lambda: 1_700_000_000.0)
    interrupt(script, job, ("recommend", 1))
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)
    dates = job().to_arrow()["recommended_at"].unique().to_pylist()
    assert [date.timestamp() for date in dates] == [1_700_000_000]


def test_a_merge_into_out_survives_a_crash_at_each_step_of_its_commit(
    jobs, script, tmp_path, monkeypatch
):
    out, commit, states = tmp_path / "out", Output.commit, []
    first = jobs["by causes"](out, previous=out, keep=5, now="2024-01-01").to_arrow()
    merge = partial(jobs["by users"], out, previous=out)

    def recorded(output, manifest):
        with before_each_change(lambda: states.append(contents(out))):
            commit(output, manifest)
        states.append(contents(out))

    with monkeypatch.context() as patch:
        patch.setattr(Output, "commit", recorded)
        expected = merge().to_arrow()
    assert len(expected) > len(first) and len(states) > 4
    for state in states:
        restore(out, state)
        assert merge().to_arrow() == expected


def test_lists_that_were_replaced_are_not_mixed_with_old_work(jobs, script, tmp_path):
    source, lists = jobs["by causes"].args[0], tmp_path / "lists"
    job = partial(jobs["by causes"], lists=lists)
    reco.similar(source, lists, top=5)
    interrupt(script, partial(job, tmp_path / "out"), ("recommend", 1))
    reco.similar(source, lists, top=2, overwrite=True)
    assert job(tmp_path / "out").to_arrow() == job(tmp_path / "undisturbed").to_arrow()
