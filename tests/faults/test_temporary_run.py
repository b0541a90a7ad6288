"""Runs with throw-away scratch, and the limits that a run hands to its tasks."""

import os

import pytest

from reco.config.execution import Execution
from reco.engine.runner import temporary_run
from reco.inputs.source import Input
from reco.limits import Limits, limits, use_limits
from reco.storage import files

NO_INPUT = Input(pieces=[], names={}, sources=[], fingerprint="", estimated_rows=0)


def write_note(_share, uri) -> dict[str, int]:
    files.write(uri, [b"note"])
    return {"batch_rows": limits().batch_rows, "process": os.getpid()}


def facts_of_a_task(run):
    return run.map("notes", write_note, [0])[0]


@pytest.mark.parametrize("workers", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_tasks_run_under_the_limits_of_the_driver(workers):
    record = Limits(batch_rows=7, least_rows=5, task_memory=1000, workers=64)
    with use_limits(record), temporary_run(NO_INPUT, Execution(workers=workers)) as run:
        assert (run.plan.memory, run.plan.workers, run.plan.least_rows) == (1000, 64, 5)
        assert facts_of_a_task(run)["batch_rows"] == 7
    assert limits() == Limits()
    assert not os.path.exists(run.scratch)


@pytest.mark.slow
def test_a_stage_says_where_its_tasks_are_worth_running(monkeypatch):
    monkeypatch.setattr("reco.cluster.budget.cores", lambda: 2)

    def is_here(name, **options):
        notes = run.map(name, write_note, [0, 1], **options)
        return {note["process"] for note in notes} == {os.getpid()}

    with temporary_run(NO_INPUT, Execution(memory=2 * 10**9)) as run:
        assert is_here("quick", seconds=1)
        assert not is_here("slow", seconds=60)
        assert is_here("frame", seconds=60, on_driver=True)


@pytest.mark.parametrize("chosen", ["near", "scratch"])
def test_scratch_is_where_it_was_asked_for_and_goes_after_a_failure(tmp_path, chosen):
    execution = Execution(scratch=str(tmp_path / "scratch") if chosen == "scratch" else None)
    with (
        pytest.raises(KeyboardInterrupt),
        temporary_run(NO_INPUT, execution, near=str(tmp_path / "near")) as run,
    ):
        facts_of_a_task(run)
        assert os.listdir(tmp_path) == [chosen]
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == []
