"""A crash at every single change to the disk, those of the commit and the clean-up included."""

import errno
import itertools

import pytest

import reco
from reco.cluster import budget
from reco.storage.output import Output
from tests.faults.disk import before_each_change, contents, restore
from tests.faults.scene import expected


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
    """What a reader finds: whole lists or none, and no manifest that describes others."""
    if not (scene.out / "lists").exists():
        scene.assert_unfinished()
        return "nothing"
    top = max(row[2] for row in scene.rows_in_lists())
    assert len(scene.rows_in_lists()) == len(expected(top=top))
    if (scene.out / "manifest.json").exists():
        scene.assert_holds(top=top)
        return f"top {top}"
    with pytest.raises(reco.InputError, match="is unfinished"):
        reco.open(scene.out)
    return f"lists of top {top}"


def test_every_state_of_a_first_run_resumes(scene, monkeypatch):
    states, seen = states_of(scene, monkeypatch), []
    # Of the states in which a file is being written, which all look alike, a few are enough.
    for state in states:
        is_writing = any(name.endswith(".tmp") for name in state)
        if is_writing and states.index(state) % 8 != 0:
            continue
        restore(scene.out, state)
        seen.append(visible(scene))
        scene.run()
        scene.assert_finished()
    assert len(seen) > 60
    assert [name for name, _ in itertools.groupby(seen)] == ["nothing", "lists of top 5", "top 5"]


@pytest.fixture
def commit_states(scene, monkeypatch):
    """From the last state before the commit of an overwrite to the first after it."""
    scene.run(top=9)
    staged, replaced = scene.out / "_reco_work/lists", scene.out / "_reco_work/replaced"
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
    assert seen == ["top 9", "top 9", "lists of top 9", "nothing", "lists of top 5", "top 5"]


@pytest.mark.parametrize("victim", ["manifest.json", "lists/part-00001.parquet"])
def test_a_commit_that_was_damaged_while_it_waited_is_withdrawn(scene, commit_states, victim):
    for state in commit_states[1:-1]:
        name = f"_reco_work/{victim}" if f"_reco_work/{victim}" in state else victim
        restore(scene.out, state | {name: state[name][:-9]})
        Output(str(scene.out)).finish_commit()
        assert visible(scene) == ("top 9" if "manifest.json" in state else "nothing")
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
    assert seen == {"top 9", "lists of top 9", "nothing", "lists of top 5"}
