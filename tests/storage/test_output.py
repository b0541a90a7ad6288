"""Whose folder OUT is, and how a result gets into it."""

import os

import pyarrow.parquet as pq
import pytest

from reco.errors import InputError, RunError
from reco.storage import files
from reco.storage.manifest import Manifest
from reco.storage.output import Output, claim
from reco.storage.parts import part_name, write_part
from reco.storage.result_folder import ResultFolder
from tests.results.folders import similar_part
from tests.s3_server import s3, s3_server  # noqa: F401


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def output(request, tmp_path):
    root = request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path)
    return Output(files.join(root, "out"))


def stage(output, *ids):
    """One part for each id."""
    output.begin()
    parts = [
        write_part(files.join(output.staged, part_name(n)), similar_part({id: [(0, 1.0)]}), 1)
        for n, id in enumerate(ids)
    ]
    return Manifest("similar", "0", {}, [], "", "", "cause_id", "int64", "other", {}, {}, parts)


def finish(output, *ids):
    output.commit(stage(output, *ids))
    files.remove(output.work)


def ids_in(output):
    return [table[0][0].as_py() for table in ResultFolder.open(output.uri).tables()]


def names_in(uri):
    return [entry.uri.removeprefix(f"{uri}/") for entry in files.list_files(uri)]


def put(output, name):
    files.write(files.join(output.uri, name), [b'{"mine": true}'])


def test_a_smaller_result_leaves_no_old_or_half_written_part(output):
    finish(output, 1, 2, 3)
    stage(output, 4, 5, 6)
    put(output, "_reco_work/lists/.part-00000.parquet.1234.tmp")
    finish(output, 7)
    assert ids_in(output) == [7]
    assert names_in(output.uri) == ["lists/part-00000.parquet", "manifest.json"]


@pytest.mark.parametrize(
    "name", ["notes.txt", ".git/HEAD", "manifest.json", "lists/part-00000.parquet", "lists"]
)
def test_a_foreign_folder_is_refused(output, name):
    put(output, name)
    with pytest.raises(InputError, match=name.split("/")[0]):
        output.existing()
    assert names_in(output.uri) == [name]


def test_what_the_system_puts_in_a_new_folder_is_not_foreign(tmp_path):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "lists").mkdir()
    (tmp_path / ".DS_Store").touch()
    output = Output(str(tmp_path))
    assert output.existing() is None
    finish(output, 1)
    assert ids_in(output) == [1]


def test_files_beside_a_result_outlive_it(output):
    finish(output, 1)
    put(output, "notes/mine.txt")
    assert len(output.existing().parts) == 1
    finish(output, 2)
    assert "notes/mine.txt" in names_in(output.uri)


@pytest.mark.parametrize("name", ["mine.txt", "backup/part-00000.parquet"])
def test_a_file_among_the_parts_stops_their_replacement(output, name):
    finish(output, 1)
    manifest = stage(output, 2)
    put(output, f"lists/{name}")
    for step in (output.existing, lambda: output.commit(manifest)):
        with pytest.raises(InputError, match=f"holds lists/{name}, "):
            step()
    assert f"lists/{name}" in names_in(output.uri)
    files.remove(files.join(output.uri, "lists", name.split("/")[0]))
    assert ids_in(output) == [1]
    output.commit(manifest)
    assert ids_in(output) == [2]


def test_a_part_that_went_missing_stops_the_commit(output):
    finish(output, 1)
    manifest = stage(output, 2, 3)
    files.remove(files.join(output.staged, part_name(1)))
    with pytest.raises(RunError, match=r"part-00001\.parquet"):
        output.commit(manifest)
    assert ids_in(output) == [1]


@pytest.mark.parametrize("copies", range(3))
def test_a_commit_to_an_object_store_is_finished_after_any_copy(s3, copies, monkeypatch):  # noqa: F811
    finish(output := Output(s3), 1, 2, 3)
    manifest, allowed = stage(output, 4, 5), [files.copy] * copies
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(files, "copy", lambda *uris: allowed.pop()(*uris))
        output.commit(manifest)
    assert ids_in(output) == [4, 5]
    output.finish_commit()
    assert ids_in(output) == [4, 5]


def test_a_claim_holds_under_any_name_until_it_ends(tmp_path):
    out, link = tmp_path / "out", tmp_path / "link"
    link.symlink_to(out)
    with claim(str(out)) as output:
        with pytest.raises(InputError, match="Another run"), claim(str(link)):
            pass
        finish(output, 1)
    with claim(str(link)) as output:
        assert ids_in(output) == [1]


def test_an_unused_claim_removes_only_a_folder_that_it_made(tmp_path):
    (tmp_path / "old").mkdir()
    for name in ("old", "new"):
        with claim(str(tmp_path / name)):
            pass
    assert os.listdir(tmp_path) == ["old"]


@pytest.mark.parametrize("name", ["file", "file/out"])
def test_a_file_cannot_be_claimed(tmp_path, name):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="Not a directory"), claim(str(tmp_path / name)):
        pass
    assert (tmp_path / "file").read_text() == "mine"


def test_a_reader_that_a_commit_overtakes_finds_the_new_result(output, monkeypatch):
    finish(output, 1, 2, 3)
    held, list_files = ResultFolder.open(output.uri), files.list_files

    def after_a_commit(uri):
        monkeypatch.setattr(files, "list_files", list_files)
        finish(output, 4)
        return list_files(uri)

    with held.file_of(held.manifest.parts[0]).open() as part:
        monkeypatch.setattr(files, "list_files", after_a_commit)
        assert ids_in(output) == [4]
        assert pq.read_table(part)[0].to_pylist() == [1]
    with pytest.raises(InputError, match="has been replaced"):
        list(held.tables())
