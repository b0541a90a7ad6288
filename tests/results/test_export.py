import csv
import json
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest

import reco
from tests.results.folders import recommend_part, similar_part, write_folder

# It counts what is allocated through it, and must outlive all of that.
POOL = pa.proxy_memory_pool(pa.default_memory_pool())
AWKWARD = sorted(
    ["=1+1", "-5", "007", 'say "hi"', "a,b", "a\\b", "two\nlines", "NULL", " é", "\x01"]
)


@pytest.fixture
def out(tmp_path):
    parts = [{-5: [(3, 2.0), (9, 1 / 3)]}, {}, {9: [(-5, 1e6)]}]
    return write_folder(tmp_path / "out", [similar_part(part) for part in parts])


@pytest.fixture
def awkward(tmp_path):
    part = similar_part({id: [("x", 1.0)] for id in AWKWARD})
    return reco.open(write_folder(tmp_path / "awkward", [part]))


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_csv_and_pairs(out, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("reco.results.export._SLICE_BYTES", 1)
    reco.open(out, pa.table({"id": [3], "name": ["Bees"]})).export(tmp_path / "all.csv")
    assert (tmp_path / "all.csv").read_text().splitlines() == [
        "cause_id,similar_cause_id,rank,score,common,cause_name,similar_cause_name",
        "-5,3,1,2,1,,Bees",
        "-5,9,2,0.3333333333333333,1,,",
        "9,-5,1,1000000,1,,",
    ]
    cli("export", out, tmp_path / "pairs.csv", "--pairs")
    assert (tmp_path / "pairs.csv").read_text() == "-5,3,2\n-5,9,0.3333333333333333\n9,-5,1000000\n"


@pytest.mark.parametrize("name", ["=SUM(A1)", "+1", "-2+3", "@x", "\t=1", "\r=1", " =1", '=",'])
def test_a_name_that_is_a_formula_stays_text(out, tmp_path, name):
    reco.open(out, pa.table({"id": [3, 9], "name": [name, "a=b"]})).export(tmp_path / "all.csv")
    first, second = (row[-1] for row in read_csv(tmp_path / "all.csv")[1:3])
    assert first in ("'" + name, "'" + name.strip())
    assert second == "a=b"


def test_ids_and_headings_that_are_formulas_stay_text(tmp_path):
    part = similar_part({"-5": [("=1+1", 1.0)]}).rename_columns({"cause_id": "=id"})
    reco.open(write_folder(tmp_path / "out", [part])).export(tmp_path / "all.csv")
    heading, row = read_csv(tmp_path / "all.csv")
    assert [heading[0], *row[:2]] == ["'=id", "-5", "'=1+1"]


def test_pairs_and_jsonl_give_text_ids_exactly(awkward, tmp_path):
    awkward.export(tmp_path / "pairs.csv", pairs=True)
    assert read_csv(tmp_path / "pairs.csv") == [[id, "x", "1"] for id in AWKWARD]
    assert '\n"NULL",x,1\n' in (tmp_path / "pairs.csv").read_text(encoding="utf-8")
    awkward.export(tmp_path / "all.jsonl")
    assert read_jsonl(tmp_path / "all.jsonl") == awkward.to_arrow().to_pylist()


@pytest.mark.parametrize(
    ("far", "written"), [(2**53 - 1, int), (2**53 + 1, str), (-(2**53) - 1, str)]
)
def test_jsonl_ids_survive_a_reader_that_has_only_doubles(tmp_path, far, written):
    parts = [similar_part({1: [(2, 1.0)]}), similar_part({2: [(far, 1.0)]})]
    reco.open(write_folder(tmp_path / "out", parts)).export(tmp_path / "all.jsonl")
    lines = (tmp_path / "all.jsonl").read_text().splitlines()
    rows = [json.loads(line, parse_int=lambda digits: int(float(digits))) for line in lines]
    assert [row["similar_cause_id"] for row in rows] == [written(2), written(far)]


def test_gaps_uuids_and_times(tmp_path):
    user = uuid.UUID(int=5)
    part = recommend_part({0: [7, 8]}, because=pa.array([3, None]))
    part = part.set_column(0, "user_id", pa.array([user, user], pa.uuid()))
    part = part.append_column("recommended_at", pa.array([datetime(2024, 3, 1, tzinfo=UTC)] * 2))
    result = reco.open(write_folder(tmp_path / "out", [part], "recommend"))
    result.export(tmp_path / "all.jsonl")
    result.export(tmp_path / "all.csv")
    time = "2024-03-01 00:00:00.000000Z"
    assert list(read_jsonl(tmp_path / "all.jsonl")[1].values()) == [
        str(user),
        8,
        2,
        0.5,
        None,
        time,
    ]
    assert read_csv(tmp_path / "all.csv")[2] == [str(user), "8", "2", "0.5", "", time]


def test_an_empty_result(tmp_path):
    result = reco.open(write_folder(tmp_path / "out", [similar_part({})]))
    result.export(tmp_path / "all.csv")
    result.export(tmp_path / "all.jsonl")
    assert (tmp_path / "all.csv").read_text() == "cause_id,similar_cause_id,rank,score,common\n"
    assert (tmp_path / "all.jsonl").read_text() == ""


def test_an_existing_file_outlives_a_refusal_and_a_failure(out, tmp_path):
    target = tmp_path / "exports" / "all.csv"
    reco.open(out).export(target, pairs=True)
    before = target.read_bytes()
    with pytest.raises(reco.InputError, match="add --overwrite"):
        reco.open(out).export(target)

    last = Path(out, "lists", "part-00002.parquet")
    intact = last.read_bytes()
    last.write_bytes(intact[:20] + bytes([intact[20] ^ 1]) + intact[21:])
    with pytest.raises(reco.InputError, match="checksum"):
        reco.open(out).export(target, overwrite=True)
    assert list(target.parent.iterdir()) == [target]
    assert target.read_bytes() == before

    last.write_bytes(intact)
    reco.open(out).export(target, overwrite=True)
    assert read_csv(target)[0][0] == "cause_id"


@pytest.mark.parametrize(
    ("name", "pairs", "message"),
    [
        ("all.xlsx", False, "End it in .csv or .jsonl"),
        ("all.jsonl", True, "--pairs writes CSV"),
        ("out/lists/all.csv", False, "part of the result"),
        ("folder.csv", False, "not a regular file"),
        ("file/all.csv", False, "not a folder"),
    ],
)
def test_a_senseless_target_is_refused(out, tmp_path, name, pairs, message):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(reco.InputError, match=message):
        reco.open(out).export(tmp_path / name, pairs=pairs, overwrite=True)


def test_long_names_are_written_a_slice_at_a_time(tmp_path):
    """Named all at once, the part's 40,000 rows would take 160 MB."""
    part = similar_part({id: [(n, 1.0) for n in range(200)] for id in range(200)})
    names = pa.table({"id": range(200), "name": ["n" * 2000] * 200})
    result = reco.open(write_folder(tmp_path / "out", [part]), names)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(POOL)
    try:
        result.export(tmp_path / "all.csv")
    finally:
        pa.set_memory_pool(usual)
    assert POOL.max_memory() < 60e6 < 160e6 < (tmp_path / "all.csv").stat().st_size
    (tmp_path / "all.csv").unlink()
