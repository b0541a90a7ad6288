import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests.results.folders import manifest_of


def pairs(source, out, **options):
    reco.similar(source, out, **options)
    lists = pq.read_table(out / "lists")
    return lists.schema.types[0], [
        tuple(row.values()) for row in lists.select([0, 1, 4]).to_pylist()
    ]


@pytest.mark.parametrize(
    "causes",
    [
        pa.array([-5, 7], pa.int32()),
        pa.array([7, 2**64 - 1], pa.uint64()),
        pa.array([Decimal(-5), Decimal(7)], pa.decimal128(10, 0)),
        pa.array([Decimal(-5), Decimal(10**37)], pa.decimal128(38, 0)),
        pa.array(["007", "7"]),
        pa.array([b"\0", b"\xff"]),
        pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2**127).bytes], pa.uuid()),
    ],
    ids=lambda array: str(array.type),
)
def test_ids_come_back_as_they_went_in(save, tmp_path, causes):
    path = save({"user_id": causes.take([0, 0, 1, 1]), "cause_id": causes.take([0, 1, 0, 1])})
    a, b = causes.to_pylist()
    assert pairs(path, tmp_path / "out") == (causes.type, [(a, b, 2), (b, a, 2)])


def test_numbers_that_turn_to_text_between_files(save, tmp_path):
    sources = [
        save({"user_id": [1, 2], "cause_id": [7, 7]}),
        save("1,007\n2,007\nann,7\nann,007\n"),
    ]
    assert pairs(sources, tmp_path / "out") == (pa.string(), [("007", "7", 3), ("7", "007", 3)])


def test_numbers_that_turn_to_text_late(save, tmp_path):
    path = save("1,7\n2,7\n" * 600_000 + "1,NB\n2.0,NB\n")
    assert pairs(path, tmp_path / "out") == (pa.string(), [("7", "NB", 2), ("NB", "7", 2)])


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,2\n3,4.5\n", "4.5 is a fraction"), ("1,2\n3\n4,5\n", "line 2, is a broken row")],
)
def test_bad_input_is_exit_status_2(cli, save, tmp_path, text, message):
    assert message in cli("similar", save(text), "-o", tmp_path / "out", status=2).stderr


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("movietweetings-ratings.dat", {}, [10_000, 3_794, 3_096, 0]),
        ("wiki-Vote.txt", {}, [20_001, 666, 1_977, 0]),
        (
            "online-retail-2010-12-01.csv",
            {"user_column": "CustomerID", "item_column": "StockCode"},
            [1_797, 98, 946, 1_140],
        ),
    ],
)
def test_files_as_saved(reference_data, tmp_path, name, options, counts):
    result = reco.similar(reference_data / "as-saved" / name, tmp_path / "out", **options)
    found = manifest_of(result).counts
    assert [found[key] for key in ("memberships", "users", "causes", "rows_skipped")] == counts


@pytest.mark.parametrize(
    ("source", "left"),
    [
        ({"user_id": [1] * 4, "cause_id": ["1", "1.0", "beta", "é"]}, {"1", "beta"}),
        ("1,1.0\n1,2\n1,beta\n1,é\n".encode("cp1252"), {"2", "beta"}),
    ],
)
def test_excluding_text_ids_that_look_like_numbers(save, tmp_path, source, left):
    exclude = save("1.0\né\n".encode("cp1252"), "exclude.txt")
    result = reco.similar(save(source), tmp_path / "out", exclude=exclude, encoding="cp1252")
    assert set(result.to_arrow()["similar_cause_id"].to_pylist()) == left


def test_a_frames_numeric_labels_win_over_positions(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame([[1, 50, 7], [1, 60, 8]])
    result = reco.similar(frame, tmp_path / "out", user_column=0, item_column=2)
    assert result.to_arrow().column(0).to_pylist() == [7, 8]
    with pytest.raises(reco.InputError, match=r"no column '3'.*by label"):
        reco.similar(frame, tmp_path / "other", user_column=1, item_column=3)


def test_a_file_does_not_mix_numeric_names_with_positions(save, tmp_path):
    path = save({"0": [1, 1], "1": [50, 60], "2": [7, 8]})
    with pytest.raises(reco.InputError, match="0 would be a name and --item-column 2 a position"):
        reco.similar(path, tmp_path / "out", user_column=0, item_column=2)


def test_a_lazy_frame_gets_a_hint(tmp_path):
    frame = pytest.importorskip("polars").LazyFrame({"user_id": [1], "cause_id": [2]})
    with pytest.raises(reco.InputError, match=r"Call \.collect\(\)"):
        reco.similar(frame, tmp_path / "out")


def test_a_word_for_missing_links_nothing_and_is_counted(save, tmp_path):
    path = save("user_id,cause_id\n#N/A,A\n#N/A,B\n1,A\n1,C\n")
    assert pairs(path, tmp_path / "out")[1] == [("A", "C", 1), ("C", "A", 1)]
    assert reco.open(tmp_path / "out").counts["rows_skipped"] == 2
    assert ("A", "B", 1) in pairs(path, tmp_path / "kept", text_ids=True)[1]


def test_warnings_are_printed_once(save, tmp_path, capsys):
    path = save("Orders\nuser_id,cause_id,kind\n1,A,buy\n1,B,buy\n1,C,view\n", "table/part.csv")
    assert pairs(path, tmp_path / "out", where="kind=buy,gift")[1] == [("A", "B", 1), ("B", "A", 1)]
    printed = capsys.readouterr().err
    for warning in ("skipped the title", "has 'gift'", "left out 1 row"):
        assert printed.count(warning) == 1
