import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from reco.synthetic import workload

SCALE = 0.0001


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(workload, "PART_ROWS", 20_000)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_command_writes_plain_parquet(cli, tmp_path):
    done = cli("generate", tmp_path / "data", "--scale", SCALE, "--seed", 4)
    table = pq.read_table(tmp_path / "data")
    assert table.schema.equals(pa.schema({"user_id": pa.int64(), "cause_id": pa.int64()}))
    assert f"{len(table):,} synthetic memberships of 15,000 users in 6,000 causes" in done.stderr


def test_the_seed_decides_the_rows(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        reco.generate(tmp_path / name, scale=SCALE, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert not pq.read_table(tmp_path / "a").equals(pq.read_table(tmp_path / "c"))


def test_the_same_data_is_left_untouched_and_a_lost_part_is_noticed(tmp_path):
    reco.generate(tmp_path, scale=SCALE)
    first = tmp_path / "part-00000.parquet"
    written = first.stat().st_mtime_ns
    reco.generate(tmp_path, scale=SCALE)
    assert first.stat().st_mtime_ns == written
    first.unlink()
    with pytest.raises(reco.InputError, match="--overwrite"):
        reco.generate(tmp_path, scale=SCALE)


def test_other_generated_data_goes_only_with_overwrite_and_then_all_of_it(tmp_path):
    reco.generate(tmp_path, scale=SCALE)
    before = contents(tmp_path)
    with pytest.raises(reco.InputError, match=r"--scale 0.0001 --seed 0. Add --overwrite"):
        reco.generate(tmp_path, scale=0.00001)
    assert contents(tmp_path) == before
    reco.generate(tmp_path, scale=0.00001, overwrite=True)
    assert list(contents(tmp_path)) == ["part-00000.parquet"]


@pytest.mark.parametrize("name", ["notes.txt", "part-00000.parquet", "inner/part-00000.parquet"])
def test_a_file_from_elsewhere_is_never_touched(tmp_path, name):
    theirs = tmp_path / name
    theirs.parent.mkdir(exist_ok=True)
    if name == "notes.txt":
        theirs.write_text("mine")
    else:
        pq.write_table(pa.table({"user_id": [1], "cause_id": [2]}), theirs)
    before = theirs.read_bytes()
    for out in (tmp_path, theirs):
        with pytest.raises(reco.InputError, match="did not put it there"):
            reco.generate(out, scale=SCALE, overwrite=True)
    assert theirs.read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 1


def test_an_interrupted_run_cannot_be_read_and_can_be_run_again(tmp_path, monkeypatch):
    reco.generate(tmp_path / "whole", scale=SCALE)
    out, part = tmp_path / "interrupted", workload.Workload.part

    def interrupted(self, number):
        if number == 3:
            raise KeyboardInterrupt
        return part(self, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workload.Workload, "part", interrupted)
        reco.generate(out, scale=SCALE)
    (out / ".part-00003.parquet.0123.tmp").write_bytes(b"PAR1")
    with pytest.raises(pa.ArrowInvalid, match="UNFINISHED"):
        pq.read_table(out)
    with pytest.raises(reco.InputError, match="UNFINISHED"):
        reco.similar(out, tmp_path / "lists")
    reco.generate(out, scale=SCALE)
    assert contents(out) == contents(tmp_path / "whole")


@pytest.mark.parametrize("options", [{"scale": 0}, {"scale": 911e6}, {"seed": -1}])
def test_a_senseless_option_is_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(reco.InputError, match=f"--{next(iter(options))}"):
        reco.generate(tmp_path / "data", **options)
    assert not (tmp_path / "data").exists()
