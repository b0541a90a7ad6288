"""Full disks, `--scratch`, and folders that a run must keep out of."""

import os
import shutil
import subprocess
from functools import partial

import pytest

import reco
from reco.engine.node_cache import once_each
from tests.faults.disk import contents

pytestmark = pytest.mark.slow


@pytest.fixture
def disk(tmp_path, need):
    (folder := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]
    is_root = os.geteuid() == 0
    need(is_root and subprocess.run(command).returncode == 0, "mounting a tmpfs takes root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fail_in(scene, stage, fault, **options):
    scene.script.faults.append((stage, 2, fault, 1))
    with pytest.raises(reco.RunError, match="is full") as failure:
        scene.run(**options)
    return str(failure.value), scene.script.clear()


@pytest.mark.parametrize("stage", ["shuffle", "filter"])
def test_a_write_that_finds_no_space(scene, stage):
    message, finished = fail_in(scene, stage, "no_space")
    assert str(scene.out) in message and "--scratch DIR" in message
    scene.assert_unfinished()
    scene.assert_resumes(finished)


@pytest.mark.parametrize("stage", ["scan", "index", "compare"])
def test_a_disk_that_really_fills_up(scene, disk, stage):
    scene.out = disk / "out"
    finished = scene.stop_in(stage)
    message, more = fail_in(scene, stage, "fill_disk")
    assert str(scene.out) in message and "--scratch DIR" in message
    scene.assert_unfinished()
    (disk / "ballast").unlink()
    scene.assert_resumes(finished | more)


def test_the_remedy_works_although_the_disk_is_still_full(scene, disk, tmp_path, capsys):
    scene.out = disk / "out"
    fail_in(scene, "index", "fill_disk")
    scene.script.fill_disk()
    scene.run(scratch=tmp_path / "roomy")
    scene.assert_finished()
    assert "another --scratch" in capsys.readouterr().err


def test_a_full_scratch_disk_is_named(scene, disk):
    message, _ = fail_in(scene, "index", "fill_disk", scratch=disk)
    assert f"holds {disk}/" in message and "give --scratch" in message


def test_a_full_node_cache_is_not_blamed_on_scratch(scene, disk):
    def write_to_the_cache():
        fill = partial((disk / "table").write_bytes, bytes(3_000_000))
        once_each(str(disk), [("table", fill)])

    scene.script.write_to_the_cache = write_to_the_cache
    message, _ = fail_in(scene, "index", "write_to_the_cache")
    assert f"holds {disk} is full" in message and "TMPDIR" in message


def test_a_full_output_disk_is_not_blamed_on_scratch(scene, disk, tmp_path):
    scene.out = disk / "out"
    scene.run(top=9)
    scene.script.clear()
    options = {"scratch": tmp_path / "roomy", "overwrite": True}
    message, finished = fail_in(scene, "index", "fill_disk", **options)
    assert f"holds {scene.out} is full" in message and "--scratch" not in message
    scene.assert_holds(top=9)
    (disk / "ballast").unlink()
    scene.assert_resumes(finished, **options)


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    (folder / "mine.txt").write_text("mine")
    return folder


@pytest.mark.parametrize("stage", ["scan", "compare"])
def test_scratch_holds_the_intermediate_files_until_success(scene, scratch, stage):
    finished = scene.stop_in(stage, scratch=scratch)
    assert list(scratch.rglob("checkpoints"))
    assert {path.suffix for path in scene.out.glob("*/*/*")} <= {".parquet"}
    scene.assert_resumes(finished, scratch=scratch)
    assert os.listdir(scratch) == ["mine.txt"]


@pytest.mark.parametrize("then", [None, "other"])
def test_a_scratch_that_is_given_up_is_emptied(scene, scratch, tmp_path, then):
    scene.stop_in("compare", scratch=scratch)
    scene.run(scratch=then and tmp_path / then)
    scene.assert_finished()
    assert os.listdir(scratch) == ["mine.txt"]


def test_a_lost_scratch_costs_only_time(scene, scratch):
    scene.stop_in("compare", scratch=scratch)
    shutil.rmtree(scratch)
    scene.run(scratch=scratch)
    scene.assert_finished()


def test_two_outputs_share_a_scratch_even_if_one_is_a_copy(scene, scratch, tmp_path):
    finished, first = scene.stop_in("compare", scratch=scratch), scene.out
    scene.out = shutil.copytree(first, tmp_path / "copy")
    scene.run(scratch=scratch, top=2)
    scene.assert_finished(top=2)
    scene.script.clear()
    scene.out = first
    scene.assert_resumes(finished, scratch=scratch)


def test_a_file_is_no_scratch(scene, scratch):
    with pytest.raises(reco.InputError, match=r"mine\.txt.*must be folders"):
        scene.run(scratch=scratch / "mine.txt")
    assert not scene.out.exists()
    assert contents(scratch) == {"mine.txt": b"mine"}


@pytest.mark.parametrize("source", ["data", "data/*", "link"])
@pytest.mark.parametrize("place", ["out", "scratch"])
def test_nothing_is_written_inside_the_input(scene, tmp_path, source, place):
    (data := tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to(data)
    scene.source.rename(data / "all.parquet")
    folders = {"out": scene.out, place: data / "inner"}
    with pytest.raises(reco.InputError, match="is inside the input"):
        reco.similar(tmp_path / source, **folders)
    assert os.listdir(data) == ["all.parquet"]


def test_a_result_may_lie_beside_the_files_of_a_glob(scene, tmp_path):
    scene.source = tmp_path / "*.parquet"
    scene.run()
    scene.assert_finished()


def test_a_run_does_not_replace_its_own_input(scene):
    scene.run()
    columns = {"user_column": "cause_id", "item_column": "similar_cause_id"}
    with pytest.raises(reco.InputError, match="would be replaced"):
        reco.similar(scene.out / "lists", scene.out, overwrite=True, **columns)
    scene.assert_finished()


def test_bad_input_leaves_no_folder(scene, scratch):
    with pytest.raises(reco.InputError, match="comes after"):
        scene.run(begin_at="9", end_at="1", scratch=scratch)
    assert not scene.out.exists()
    assert os.listdir(scratch) == ["mine.txt"]
