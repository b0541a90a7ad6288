"""A crash at every single change to the disk, those of the commit and the clean-up included."""

import errno
import itertools
import os
from stat import S_ISDIR

import pytest

import reco
from reco.cluster import budget
from reco.storage.output import Output
from tests import oracle
from tests.faults.disk import before_each_change, contents, restore
from tests.faults.scene import expected

pytestmark = pytest.mark.slow


def states_of(scene, monkeypatch, wanted=lambda: True, **options):
    """All that SIGKILL could leave in OUT."""
    states = []

    def record():
        if wanted() and (state := contents(scene.out)) not in states[-1:]:
            states.append(state)

    # One thread, so that nothing changes while it is being recorded.
    with monkeypatch.context() as patch, before_each_change(record):
        patch.setattr(budget, "cores", lambda: 1)
        scene.run(**options)
    return states


def visible(scene):
    """What reco finds, and a tool that reads `lists/`: each a whole result's top, or 0."""
    try:
        found = oracle.listed(reco.open(scene.out))
    except reco.InputError as error:
        assert "is unfinished" in str(error)
        found = []
    in_lists = scene.rows_in_lists() if (scene.out / "lists").exists() else []
    tops = tuple(max((row[2] for row in rows), default=0) for rows in (found, in_lists))
    for top, rows in zip(tops, (found, in_lists), strict=True):
        oracle.assert_same(rows, expected(top=top) if top else [])
    return tops


def test_a_first_run_resumes_from_wherever_it_was_killed(scene, monkeypatch):
    states, seen = states_of(scene, monkeypatch), []
    # Tasks of one stage leave states that look alike, so some are enough until the commit.
    for number, state in enumerate(states):
        if number % 7 and not {"manifest.json", "_reco_work/manifest.json"} & state.keys():
            continue
        restore(scene.out, state)
        seen.append(visible(scene))
        scene.run()
        scene.assert_finished()
    assert len(seen) > 25
    assert [tops for tops, _ in itertools.groupby(seen)] == [(0, 0), (5, 0), (5, 5)]


@pytest.fixture
def commit_states(scene, monkeypatch):
    """From the last state before the commit of an overwrite to the first after it."""
    scene.run(top=9)
    staged, replaced = scene.out / "_reco_work/lists", scene.out / "_reco_work/replaced-lists"
    states = states_of(
        scene, monkeypatch, lambda: staged.exists() or replaced.exists(), overwrite=True
    )
    decided = [n for n, state in enumerate(states) if "_reco_work/manifest.json" in state]
    return states[decided[0] - 1 : decided[-1] + 2]


def test_every_step_of_an_overwrite_is_finished_without_computing(scene, commit_states):
    seen = []
    for state in commit_states:
        restore(scene.out, state)
        seen.append(visible(scene))
        scene.script.clear()
        scene.run(overwrite=True)
        scene.assert_finished()
        assert scene.script.tasks("started") == []
    assert seen == [(9, 9), (9, 9), (5, 9), (5, 0), (5, 5), (5, 5)]


@pytest.mark.parametrize("victim", ["manifest.json", "lists/part-00001.parquet"])
def test_a_commit_that_was_damaged_while_it_waited_is_withdrawn(scene, commit_states, victim):
    for state in commit_states[1:-1]:
        name = f"_reco_work/{victim}" if f"_reco_work/{victim}" in state else victim
        restore(scene.out, state | {name: state[name][:-9]})
        Output(str(scene.out)).finish_commit()
        assert visible(scene) == ((9, 9) if "manifest.json" in state else (0, 0))
        scene.run(overwrite=True)
        scene.assert_finished()


def test_a_file_put_among_the_parts_of_a_waiting_commit_is_kept(scene, commit_states):
    restore(scene.out, commit_states[1] | {"lists/notes.txt": b"mine"})
    with pytest.raises(reco.InputError, match=r"notes\.txt"):
        scene.run(overwrite=True)
    (scene.out / "lists/notes.txt").unlink()
    scene.assert_holds(top=9)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (OSError(errno.ENOSPC, "No space left on device"), reco.RunError),
    ],
)
def test_a_failure_at_each_step_of_the_commit(scene, commit_states, fault, raised, monkeypatch):
    """Unlike SIGKILL, these unwind the stack, and must undo nothing on the way."""
    commit, seen = Output.commit, set()

    def failing(output, manifest):
        steps = itertools.count()

        def strike():
            if next(steps) == step:
                raise fault

        with before_each_change(strike):
            commit(output, manifest)

    for step in itertools.count():  # noqa: B007
        restore(scene.out, commit_states[0])
        with monkeypatch.context() as patch:
            patch.setattr(Output, "commit", failing)
            try:
                scene.run(overwrite=True)
                break
            except raised:
                seen.add(visible(scene))
        scene.run(overwrite=True)
        scene.assert_finished()
    assert seen == {(9, 9), (5, 9), (5, 0), (5, 5)}


@pytest.mark.parametrize("is_first", [True, False])
def test_a_power_cut_finds_all_on_disk_that_a_manifest_names(scene, is_first, monkeypatch):
    """Of a file or folder, a power cut leaves what it held at its last fsync."""
    flushed, checked, fsync = {}, [], os.fsync

    def held(where):
        status = os.stat(where)
        return status.st_ino, set(os.listdir(where)) if S_ISDIR(status.st_mode) else status.st_size

    def noting(descriptor):
        fsync(descriptor)
        flushed.update([held(descriptor)])

    def check():
        for holder in (scene.out, scene.out / "_reco_work"):
            if (manifest := holder / "manifest.json").exists() and (holder / "lists").exists():
                paths = [manifest, holder / "lists", *(holder / "lists").iterdir()]
                assert [path for path in paths if held(path) not in flushed.items()] == []
                checked.append(holder.name)

    monkeypatch.setattr(os, "fsync", noting)
    if not is_first:
        scene.run(top=9)
    with before_each_change(check):
        scene.run(overwrite=True)
    assert set(checked) == {"_reco_work", "out"}
    assert {"lists", "manifest.json"} <= flushed[held(scene.out)[0]]
    assert "out" in flushed[held(scene.out.parent)[0]]
