import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from reco.config.reading import MembershipFormat
from reco.errors import InputError
from reco.inputs.columns import columns_of
from reco.inputs.source import open_input
from tests.inputs.reading import Read, rows_of

COLUMNS = {"user_id": [1, 2, 3], "cause_id": [10, 10, 20]}
ROWS = [(1, 10), (2, 10), (3, 20)]


def opened(source, piece_rows=1000):
    return open_input(source, columns_of(MembershipFormat()), MembershipFormat(), piece_rows)


def test_a_folder_as_spark_writes_it(save, tmp_path):
    save(COLUMNS, "_data/part-0.snappy.parquet")
    save(COLUMNS, "_data/day=1/000000_0")
    save({"user_id": pa.nulls(0), "cause_id": pa.nulls(0)}, "_data/part-1.parquet")
    for name in ("_SUCCESS", ".part-0.crc", "part-0.crc", "_metadata", "_temporary/0/part-2"):
        save("not data", f"_data/{name}")
    save("", "_data/000001_0")
    assert rows_of(tmp_path / "_data") == ROWS * 2
    assert rows_of(tmp_path / "_data/*") == ROWS * 2
    assert rows_of(f"{tmp_path}/_data/**/0*") == ROWS
    assert rows_of(f"file://{tmp_path}/_data/part-?.*parquet") == ROWS


def test_a_file_counts_once_and_may_have_brackets_in_its_name(save, tmp_path):
    assert rows_of([save(COLUMNS, "export [1].parquet"), tmp_path]) == ROWS


@pytest.mark.parametrize("content", [{"user_id": [1, 2]}, "user_id\n1\n2\n", "1\n2\n"])
def test_the_id_may_be_the_folder_key(save, tmp_path, content):
    for key in ("007", "7", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"):
        save(content, f"data/cause_id={key}/year=2024/part")
    expected = [(user, item) for item in ("007", "7", "a/b") for user in (1, 2)]
    assert rows_of(tmp_path / "data") == expected
    assert Read(tmp_path / "data").skipped == 2
    assert rows_of(tmp_path / "data/cause_id=7") == [(1, 7), (2, 7)]


@pytest.mark.parametrize("keys", [["user_id"], ["user_id", "cause_id"]])
def test_partitions_as_pandas_writes_them(tmp_path, keys):
    pd.DataFrame({**COLUMNS, "other": 0}).to_parquet(tmp_path / "data", partition_cols=keys)
    assert rows_of(tmp_path / "data") == ROWS


def test_columns_by_name_in_any_case_or_by_position(save):
    path = save({"x": [{"a": 1}], "Product.ID": [10], "Buyer": [1]})
    read = Read(path, user_column="buyer", item_column=2)
    assert (read.rows, read.input.names) == ([(1, 10)], {"user": "Buyer", "item": "Product.ID"})
    with pytest.raises(InputError, match=r"no column 'user_id' or 'cause_id'.*'Buyer'"):
        Read(path)


def test_pieces_follow_row_groups_and_gather_tiny_files(save, tmp_path):
    numbers = list(range(100))
    read = Read(save({"user_id": numbers, "cause_id": numbers}, row_group_size=10), piece_rows=20)
    assert [piece.estimated_rows for piece in read.input.pieces] == [20] * 5
    assert read.users == numbers and not read.input.pieces[0].parses_text
    for at in range(40):
        save(COLUMNS, f"tiny/{at}.parquet")
    read = Read(tmp_path / "tiny", piece_rows=60)
    assert [len(piece.uris) for piece in read.input.pieces] == [20, 20]
    assert [batch.rows for batch in read.batches] == [60, 60]


def test_one_huge_row_group_is_streamed(save):
    numbers = np.arange(4_000_000)
    options = {"row_group_size": len(numbers), "compression": None, "use_dictionary": False}
    (piece,) = opened(save({"user_id": numbers, "cause_id": numbers}, **options)).pieces
    before, held, total = pa.total_allocated_bytes(), 0, 0
    for batch in piece.read(50_000):
        held = max(held, pa.total_allocated_bytes() - before)
        total += batch.rows
    assert total == len(numbers)
    assert 0 < held < numbers.nbytes / 2


def test_what_is_not_there(save, tmp_path):
    save("", "empty/_SUCCESS")
    save("{}", "table/_delta_log/0.json")
    os.mkfifo(tmp_path / "pipe")
    for source, message in [
        (tmp_path / "nope.csv", "no file or folder .*nope.csv"),
        (tmp_path / "*.nope", r"No data file matches .*\*.nope"),
        (tmp_path / "empty", "holds no data files"),
        (tmp_path / "table", "Delta table"),
        (tmp_path / "pipe", "pipe or a device"),
        (save({"user_id": pa.nulls(0), "cause_id": pa.nulls(0)}), "input is empty"),
        (pa.table(COLUMNS)[:0], "input is empty"),
        ("nope://bucket/data", "nope://bucket/data"),
        ([], "No input"),
        ("", "empty path"),
        (COLUMNS, "not dict"),
    ]:
        with pytest.raises(InputError, match=message):
            Read(source)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-20],
        lambda data: b"user_id,cause_id\n1,2\n",
        lambda data: data[:4] + b"\xff" * 30 + data[34:],
        lambda data: data[:3000] + bytes([data[3000] ^ 1]) + data[3001:],
    ],
)
def test_damaged_parquet(save, damage):
    numbers = list(range(1000))
    options = {"write_page_checksum": True, "compression": None}
    path = save({"user_id": numbers, "cause_id": numbers}, **options)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"Cannot read .*input.parquet as Parquet"):
        Read(path)


def test_the_fingerprint_follows_the_content_and_not_the_cut(save):
    path = save("1,2\n3,4\n")
    first, stat = opened(path), path.stat()
    assert (first.sources, first.fingerprint) == ([str(path)], opened(path, 1).fingerprint)
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_text("1,2\n3,5\n")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert opened(path).fingerprint != first.fingerprint


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_frames(make):
    columns = {"cause_id": ["a", "b", None, "c"], "User_ID": [17850.0, None, 2.0, 3.0]}
    assert rows_of(make(columns)) == [(17850, "a"), (3, "c")]
    whole, cut = opened(make(columns)), opened(make(columns), 3)
    assert ([piece.estimated_rows for piece in cut.pieces], cut.sources) == ([3, 1], [])
    other = opened(make({**columns, "cause_id": ["a", "b", None, "d"]}))
    assert whole.fingerprint == cut.fingerprint != other.fingerprint


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COLUMNS).set_index("user_id"),
        pd.DataFrame(COLUMNS).set_index(["cause_id", "user_id"]),
        pd.DataFrame(COLUMNS).astype({"user_id": "Int16", "cause_id": "category"}),
        pd.DataFrame({**COLUMNS, "other": [object(), 1, "a"]}),
    ],
)
def test_frames_as_they_are_kept(frame):
    assert rows_of(frame) == ROWS


def test_text_ids_in_frames():
    mixed = pd.DataFrame({"user_id": 1, "cause_id": [7, "007", None, 8.0, 2**70]})
    assert Read(mixed).items == ["7", "007", "8", str(2**70)]
    categories = pl.DataFrame({"user_id": 1, "cause_id": ["b", "a"]}).cast(
        {"cause_id": pl.Categorical}
    )
    assert Read(categories).items == ["b", "a"]


@pytest.mark.parametrize("dtype", [pl.Object, pl.Int128])
def test_polars_types_that_arrow_lacks(dtype):
    frame = pl.DataFrame({"user_id": [1, 2], "cause_id": pl.Series([2**70, None], dtype=dtype)})
    assert Read(frame).rows == [(1, str(2**70))]


def test_reading_imports_neither_pandas_nor_datasets(save, tmp_path):
    save(COLUMNS, "a.parquet")
    save({"user_id": [1.0, None]}, "cause_id=x/b.parquet")
    save('user_id,cause_id\n1.0,"a"\n,007\nuser_id,cause_id\n', "c.csv")
    script = (
        "import sys; from tests.inputs.reading import Read;"
        "print(len(Read(sys.argv[1]).rows), {'pandas', 'pyarrow.dataset'} & set(sys.modules))"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, cwd=root)
    assert output == "5 set()\n"
