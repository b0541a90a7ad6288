import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import reco
from reco.results.text import list_lines
from tests.faults.disk import alter
from tests.results.folders import recommend_part, similar_part, write_folder

NAMES = pa.table({"id": [-5, 3, 9], "name": ["Owls", "Bees", "Trees"]})


@pytest.fixture
def out(tmp_path):
    parts = [{-5: [(3, 2.0), (9, 0.5)], 3: [(-5, 2.0)]}, {}, {9: [(-5, 0.5), (12, 0.25)]}]
    return write_folder(tmp_path / "out", [similar_part(part) for part in parts])


def test_show_reads_only_the_part_that_holds_the_list(out):
    alter(Path(out, "lists/part-00000.parquet"))
    assert reco.open(out).show(9)["similar_cause_id"].to_pylist() == [-5, 12]
    with pytest.raises(reco.InputError, match="fails its checksum"):
        reco.open(out).show(3)


@pytest.mark.parametrize(
    ("id_type", "low", "high"),
    [
        (pa.int8(), -128, 127),
        (pa.int64(), 2**53, 2**53 + 1),
        (pa.uint64(), 1, 2**64 - 1),
        (pa.decimal128(30, 0), Decimal(-(10**25)), Decimal(10**25)),
        (pa.string(), "007", "7"),
        (pa.string(), "z", "é"),
        (pa.binary(), b"\x00", b"\xff\x01"),
        (pa.uuid(), uuid.UUID(int=1), uuid.UUID(int=2**127)),
    ],
)
def test_every_id_type_is_found_as_a_value_and_as_typed(tmp_path, id_type, low, high):
    part = similar_part({low: [(high, 1.0)], high: [(low, 1.0)]}, id_type)
    names = pa.table({"id": pa.array([high], id_type), "name": ["High"]})
    result = reco.open(write_folder(tmp_path, [part]), names)
    for id, other, name in [(low, high, "High"), (high, low, None)]:
        for given in (id, id.hex() if isinstance(id, bytes) else str(id)):
            [row] = result.show(given).to_pylist()
            assert (row["similar_cause_id"], row["similar_cause_name"]) == (other, name)


@pytest.mark.parametrize("id", [-6, 0, 5, 10])
def test_an_id_without_a_list_is_explained(tmp_path, id):
    parts = [similar_part({-5: [(3, 1.0)], 3: [(9, 1.0)]}), similar_part({9: [(3, 1.0)]})]
    out = write_folder(tmp_path, parts, settings={"min_common": 100, "min_score": 1.0})
    with pytest.raises(reco.InputError) as error:
        reco.open(out).show(id)
    assert f"no list for cause_id {id}. Its lists run from '-5' to '9'" in str(error.value)
    assert str(error.value).endswith("under --min-common 100, --min-score 1.0.")


def test_all_lists_settings_and_counts(out):
    result = reco.open(out, NAMES)
    assert result.to_arrow()["cause_name"].to_pylist() == ["Owls", "Owls", "Bees", "Trees", "Trees"]
    assert result.to_pandas()["similar_cause_id"].tolist() == [3, 9, -5, -5, 12]
    result.settings["top"] = 1
    assert (result.settings["top"], result.counts["lists"]) == (100, 3)
    assert "3 lists, 5 rows" in repr(result)


def test_pandas_keeps_huge_ids_in_a_column_with_gaps(tmp_path):
    part = recommend_part({1: [5, 6]}, because=pa.array([2**53 + 1, None]))
    frame = reco.open(write_folder(tmp_path, [part], "recommend")).to_pandas()
    assert frame["because"].tolist() == [2**53 + 1, None]


@pytest.mark.parametrize(("lists_of", "named"), [("causes", ["Trees", None]), ("users", None)])
def test_names_of_causes_are_not_given_to_users(tmp_path, lists_of, named):
    part = recommend_part({3: [-5, 4]}, because=pa.array([9, None]))
    out = write_folder(tmp_path, [part], "recommend", {"lists_of": lists_of})
    table = reco.open(out, NAMES).show(3)
    assert table["cause_name"].to_pylist() == ["Owls", None]
    assert table.to_pydict().get("because_name") == named
    assert "Bees" not in "".join(list_lines(table))


def test_similar_users_take_names_of_users_only(tmp_path):
    source = pa.table({"user_id": [1, 2], "cause_id": [2, 2]})
    out = reco.similar(source, tmp_path / "out", of="users").path
    names = tmp_path / "names.csv"
    for heading in ("user_id,name\n", "id,name\n", ""):
        names.write_text(heading + "2,Ann\n3,Bob\n")
        assert reco.open(out, names).show(1)["similar_user_name"].to_pylist() == ["Ann"]
    names.write_text("cause_id,name\n2,Owls\n")
    with pytest.raises(reco.InputError, match="it names causes, and this result lists users"):
        reco.open(out, names).show(1)


def test_an_empty_result(tmp_path):
    result = reco.open(write_folder(tmp_path, [similar_part({})]), NAMES)
    assert result.to_pandas().shape == (0, 7)
    assert "0 lists" in result._repr_html_()
    with pytest.raises(reco.InputError, match="no lists at all"):
        result.show(1)


def test_names_stay_text_on_a_terminal_and_in_a_notebook(out):
    names = pa.table({"id": [-5, 3], "name": ["<script>x</script>", "\x1b[2J[b]\n\u202e"]})
    result = reco.open(out, names)
    assert r"\x1b[2J[b]\n\u202e" in "".join(list_lines(result.show(-5)))
    page = result._repr_html_()
    assert "&lt;script&gt;x" in page
    assert "<script" not in page


def test_command_takes_a_negative_id_and_a_names_file(out, cli, tmp_path):
    (tmp_path / "names.csv").write_text('cause_id,name\n-5,Owls\n3,"Bees, wild"\n')
    assert cli("show", out, "-5", "--names", tmp_path / "names.csv").stdout.splitlines() == [
        "cause_id -5: Owls",
        "rank  similar_cause_id  name        score  common",
        "   1  3                 Bees, wild      2       1",
        "   2  9                               0.5       1",
    ]
    assert "cannot be an id" in cli("show", out, "owls", status=2).stderr


def test_show_imports_nothing_heavy(out):
    command = [sys.executable, "-X", "importtime", "-m", "reco", "show", out, "3"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"pandas", "matplotlib", "dask", "distributed", "pyarrow.dataset"}
