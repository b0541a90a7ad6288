"""Runs with throw-away scratch, and the limits that a run hands to its tasks."""

import os
from dataclasses import dataclass

import pytest

from reco.config.execution import Execution
from reco.engine.checkpoints import Checkpoint
from reco.engine.runner import temporary_run
from reco.inputs.source import Input
from reco.limits import Limits, limits, use_limits
from reco.storage import files

NO_INPUT = Input(pieces=[], names={}, sources=[], fingerprint="", estimated_rows=0)


@dataclass(frozen=True)
class Note:
    label: str


def write_note(task):
    facts = {"batch_rows": limits().batch_rows, "process": os.getpid()}
    return Checkpoint([files.write(task.label, [b"note"])], facts)


def facts_of_a_task(run, name="notes", **options):
    tasks = [Note(run.uri(name))]
    return run.stage(name, write_note, 1, lambda: tasks, **options)[0].facts


@pytest.mark.parametrize("workers", [None, 1])
def test_tasks_run_under_the_limits_of_the_driver(workers):
    record = Limits(batch_rows=7, least_rows=5, task_memory=1000, workers=64)
    with use_limits(record), temporary_run(NO_INPUT, Execution(workers=workers)) as run:
        assert (run.plan.memory, run.plan.workers, run.plan.least_rows) == (1000, 64, 5)
        assert facts_of_a_task(run)["batch_rows"] == 7
    assert limits() == Limits()
    assert not os.path.exists(run.scratch)


def test_a_stage_says_where_its_tasks_are_worth_running(monkeypatch):
    monkeypatch.setattr("reco.cluster.budget.cores", lambda: 2)

    def is_here(name, **options):
        tasks = [Note(run.uri(name, str(number))) for number in range(2)]
        checkpoints = run.stage(name, write_note, 2, lambda: tasks, **options)
        return {each.facts["process"] for each in checkpoints} == {os.getpid()}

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
