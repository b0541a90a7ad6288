"""What a second run does with the work that a first one left."""

import errno
import os
import shutil
from itertools import cycle

import pytest

import reco
from reco.cluster import budget
from reco.limits import Limits, use_limits
from reco.storage import files
from tests import oracle
from tests.faults.disk import alter, contents, damage_each_folder, empty, truncate
from tests.faults.scene import SETTINGS, STAGES, expected, memberships, write_input
from tests.faults.scripts import PIECE_ROWS

pytestmark = pytest.mark.slow
FIRST_AND_LAST = [STAGES[0], STAGES[-1]]


def test_the_scene_has_several_tasks_in_every_stage(scene):
    scene.run()
    scene.assert_finished()
    stages = [stage for stage, _ in scene.script.tasks("started")]
    assert list(dict.fromkeys(stages)) == STAGES
    assert min(map(stages.count, STAGES)) >= 3


@pytest.mark.parametrize("stage", STAGES)
def test_an_interrupted_run_resumes_and_says_so(scene, stage, capsys):
    finished = scene.stop_in(stage)
    scene.assert_unfinished()
    scene.assert_resumes(finished)
    assert f"Resuming {stage}: " in capsys.readouterr().err


@pytest.mark.parametrize("form", ["csv", "frame", "integer ids"])
def test_other_forms_of_input_resume_through_every_stage(scene, form):
    rows, stages = memberships(), STAGES
    if form == "frame":
        scene.source = oracle.table_of(rows)
    elif form == "csv":
        stages = STAGES[2:]  # So small a text file is one piece.
        scene.source = scene.source.with_suffix(".csv")
        scene.source.write_text("user_id,cause_id\n" + "".join(f"{u},{c}\n" for u, c in rows))
    else:
        stages = [stage for stage in STAGES if stage != "shuffle"]
        write_input(scene.source, [(int(user.split("-")[1]), cause) for user, cause in rows])
    finished = set().union(*map(scene.stop_in, stages))
    scene.assert_resumes(finished)


@pytest.mark.parametrize(("stage", "damage"), list(zip(STAGES, cycle([alter, empty]))))
def test_every_kind_of_intermediate_file_is_rebuilt(scene, stage, damage):
    scene.stop_in(stage)
    damage_each_folder(scene.out / "_reco_work", damage)
    scene.run()
    scene.assert_finished()


@pytest.mark.parametrize("victim", ["output", "checkpoint"])
@pytest.mark.parametrize(
    ("stage", "damage"), list(zip(STAGES, cycle([alter, truncate, os.unlink])))
)
def test_one_damaged_file_costs_only_its_task(scene, stage, victim, damage):
    finished = scene.stop_in(stage)
    number = min(number for name, number in finished if name == stage)
    checkpoint, *_, output = scene.script.files_of(stage, number)
    damage(checkpoint if victim == "checkpoint" else output)
    scene.assert_resumes(finished - {(stage, number)})
    assert (stage, number) in scene.script.tasks("started")


def test_a_damaged_index_brings_back_the_stage_that_was_discarded(scene, capsys):
    scene.stop_in("compare")
    assert not any(path.exists() for path in scene.script.files_of(STAGES[1], 0))
    alter(scene.script.files_of("index", 1)[-1])
    scene.run()
    scene.assert_finished()
    assert "; 1 with damaged files will be rebuilt" in capsys.readouterr().err


def test_one_checkpoint_cannot_stand_for_another(scene):
    scene.stop_in("compare")
    shutil.copy(*(scene.script.files_of("index", number)[0] for number in (0, 1)))
    scene.run()
    scene.assert_finished()


@pytest.mark.parametrize("damage", [truncate, empty, alter, os.unlink])
def test_a_damaged_plan_is_made_again(scene, damage):
    scene.stop_in("compare")
    damage(*scene.out.rglob("plan.json"))
    scene.run()
    scene.assert_finished()


@pytest.mark.parametrize("stage", FIRST_AND_LAST)
def test_changed_input_is_not_mixed_with_old_work(scene, stage, capsys):
    scene.stop_in(stage)
    write_input(scene.source, memberships(seed=1))
    scene.run()
    scene.assert_finished(seed=1)
    said = capsys.readouterr().err
    assert "Starting afresh" in said and "Resuming" not in said


def test_an_edit_that_keeps_the_size_and_time_is_noticed(scene):
    scene.source = scene.source.with_suffix(".csv")
    scene.source.write_text("1,7\n1,8\n")
    before = scene.source.stat()
    scene.run(min_members=1)
    scene.source.write_text("1,7\n1,9\n")
    os.utime(scene.source, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(reco.InputError, match="input that has changed"):
        scene.run(min_members=1)


@pytest.mark.parametrize("stage", FIRST_AND_LAST)
@pytest.mark.parametrize("change", [{"top": 2}, {"min_members": 20}], ids=str)
def test_changed_settings_are_not_mixed_with_old_work(scene, stage, change):
    scene.stop_in(stage)
    scene.run(**change)
    scene.assert_finished(**change)


def test_a_changed_exclude_file_is_noticed_before_and_after_the_end(scene, tmp_path):
    (exclude := tmp_path / "exclude.txt").write_text("0\n")
    scene.stop_in("compare", exclude=exclude)
    exclude.write_text("1\n")
    scene.run(exclude=exclude)
    scene.assert_finished(exclude=(1,))
    exclude.write_text("2\n")
    with pytest.raises(reco.InputError, match="--overwrite"):
        scene.run(exclude=exclude)


@pytest.mark.parametrize("stage", FIRST_AND_LAST)
def test_the_same_files_in_another_order(scene, stage, tmp_path):
    rows, halves = memberships(), [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    write_input(halves[0], rows[:1000])
    write_input(halves[1], rows[1000:])
    scene.source = halves
    scene.stop_in(stage)
    scene.source = halves[::-1]
    scene.run()
    scene.assert_finished()


@pytest.mark.parametrize("stage", FIRST_AND_LAST)
def test_input_that_changes_during_the_run_gives_no_result(scene, stage):
    other = [(f"other-{user}", cause + 1000) for user, cause in memberships(seed=1)]
    write_input(replacement := scene.source.with_name("new"), other)
    scene.script.rewrite = lambda: os.replace(replacement, scene.source)
    scene.script.faults.append((stage, 0, "rewrite", 1))
    with pytest.raises(reco.InputError, match="changed during the run"):
        scene.run()
    assert not scene.out.exists()


@pytest.mark.parametrize("stage", FIRST_AND_LAST)
@pytest.mark.parametrize("rule", ["exclude", "items"])
def test_a_side_file_that_changes_in_mid_run_is_recorded_as_it_was_read(scene, rule, stage):
    """Before it is read the change is refused. After that, the next run sees it."""
    file = scene.source.with_name("side.csv")
    options = {"exclude": file} if rule == "exclude" else {"items": file, "only": "live"}

    def keep_out(item):
        catalogue = "id,live\n" + "".join(f"{n},{n != item}\n" for n in range(120))
        file.write_text(f"{item}\n" if rule == "exclude" else catalogue)

    keep_out(0)
    scene.script.rewrite = lambda: keep_out(1)
    scene.script.faults.append((stage, 0, "rewrite", 1))
    if stage == "scan":
        with pytest.raises(reco.InputError, match="changed during the run"):
            scene.run(**options)
        assert not scene.out.exists()
    else:
        scene.run(**options)
        scene.assert_finished(exclude=(0,))
    scene.run(overwrite=True, **options)
    scene.assert_finished(exclude=(1,))


def test_a_passing_read_error_in_the_last_check_keeps_the_finished_work(scene, monkeypatch):
    list_files = files.list_files

    def failing_at_the_end(uri):
        if uri == str(scene.source) and scene.script.tasks("finished"):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return list_files(uri)

    with monkeypatch.context() as patch:
        patch.setattr(files, "list_files", failing_at_the_end)
        with pytest.raises(reco.RunError, match=r"Input/output error.*Finished work is kept"):
            scene.run()
    scene.script.clear()
    scene.run()
    scene.assert_finished()
    assert scene.script.tasks("started") == []


@pytest.mark.parametrize("stage", ["shuffle", "index", "compare"])
def test_scratch_that_is_deleted_during_the_run_is_rebuilt_by_the_next(scene, stage):
    def sweep():
        for name, number in scene.script.tasks("finished"):
            if name == swept:
                for path in scene.script.files_of(name, number)[1:]:
                    path.unlink(missing_ok=True)

    swept = "index" if stage == "compare" else stage
    scene.script.sweep = sweep
    scene.script.faults += [(stage, number, "sweep", 1) for number in range(20)]
    with pytest.raises(reco.RunError, match="same command again"):
        scene.run()
    scene.script.clear()
    scene.run()
    scene.assert_finished()


class TestAnotherBudget:
    """With plans that follow the budget and the workers, as real ones do."""

    @pytest.fixture(autouse=True)
    def scaled_down(self, scene, monkeypatch):
        monkeypatch.setattr(budget, "cores", lambda: 2)
        # Otherwise every budget that is accepted holds the largest task of so small a job.
        monkeypatch.setattr(budget, "LEAST_TASK_MEMORY", 1_000_000)
        with use_limits(Limits(piece_rows=PIECE_ROWS, least_rows=100)):
            yield

    @pytest.mark.parametrize("stage", FIRST_AND_LAST)
    def test_more_memory_and_more_workers_keep_the_work(self, scene, stage, monkeypatch):
        finished = scene.stop_in(stage, memory="1GB")
        monkeypatch.setattr(budget, "cores", lambda: 3)
        scene.assert_resumes(finished, memory="4GB")

    def test_less_memory_starts_afresh_rather_than_break_the_budget(self, scene, capsys):
        scene.stop_in("compare", memory="600MB")
        scene.run(memory="500MB")
        scene.assert_finished()
        assert "too large for the memory" in capsys.readouterr().err

    def test_a_little_less_free_memory_keeps_the_work(self, scene, monkeypatch):
        monkeypatch.setattr(budget, "free_memory", lambda: 800_000_000)
        finished = scene.stop_in("compare")
        monkeypatch.setattr(budget, "free_memory", lambda: 760_000_000)
        scene.assert_resumes(finished)

    def test_a_refused_budget_loses_nothing(self, scene):
        finished = scene.stop_in("compare", memory="1GB")
        with pytest.raises(reco.InputError, match="at least --memory"):
            scene.run(memory="1MB")
        scene.assert_resumes(finished, memory="1GB")


def test_an_unfinished_folder_can_be_moved(scene):
    finished = scene.stop_in("compare")
    scene.out = scene.out.rename(scene.out.with_name("moved"))
    scene.assert_resumes(finished)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_complete_result_is_left_as_it_is(scene, overwrite, capsys):
    scene.run()
    before = contents(scene.out)
    scene.script.clear()
    result = scene.run(overwrite=overwrite, memory="1GB")
    assert "is already complete" in capsys.readouterr().err
    assert scene.script.tasks("started") == []
    assert contents(scene.out) == before
    oracle.assert_same(oracle.listed(result), expected())


@pytest.mark.parametrize("damage", [truncate, alter, os.unlink])
def test_a_damaged_result_is_rebuilt(scene, damage, capsys):
    scene.run()
    damage(scene.out / "lists/part-00001.parquet")
    scene.run()
    assert "is damaged, and will be rebuilt" in capsys.readouterr().err
    scene.assert_finished()


@pytest.mark.parametrize("damage", [truncate, empty, alter])
def test_a_damaged_manifest_takes_overwrite(scene, damage):
    scene.run()
    damage(scene.out / "manifest.json")
    with pytest.raises(reco.InputError, match=r"is damaged.*--overwrite"):
        scene.run()
    scene.run(overwrite=True)
    scene.assert_finished()


def test_another_result_is_named_and_kept(scene):
    scene.run()
    with pytest.raises(reco.InputError, match=rf"top = {SETTINGS['top']}, not 2\. Add --overwrite"):
        scene.run(top=2)
    scene.assert_finished()


@pytest.mark.parametrize("stage", FIRST_AND_LAST)
def test_overwrite_keeps_the_old_result_whole_until_the_end(scene, stage):
    scene.run(top=50)
    scene.script.clear()
    finished = scene.stop_in(stage, overwrite=True)
    scene.assert_holds(top=50)
    scene.assert_resumes(finished, overwrite=True)
