"""Files that other tools write, and the warning or flag that each needs."""

import gzip
import io
import os
import zipfile

import pyarrow as pa
import pyarrow.orc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reco.errors import InputError
from reco.inputs.csv import text_files
from reco.matrix.side_files import read_ids, read_names
from tests.inputs.reading import Read, rows_of

H = "user_id,cause_id"
ROWS = {"user_id": [1, 1], "cause_id": ["A", "B"]}
LOGS = {
    "Delta": "_delta_log/0.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/v1.metadata.json",
}


@pytest.mark.parametrize("kind", LOGS)
def test_a_lake_table_is_never_read_in_silence(save, tmp_path, kind):
    save("{}", f"table/{LOGS[kind]}")
    part = save(ROWS, "table/data/day=1/part.parquet")
    (link := tmp_path / "link.parquet").symlink_to(part)
    for source in (part, link, part.parents[1], f"{tmp_path}/table/**/*.parquet"):
        with pytest.raises(InputError, match=f"{kind} table, and may hold rows that were deleted"):
            Read(source)
    with pytest.raises(InputError, match=f"{kind} table") as refusal:
        Read(tmp_path / "table")
    assert "glob" not in str(refusal.value)


def test_a_plain_folder_called_data_is_no_table(save, tmp_path, capsys):
    save("{}", "metadata/notes.json")
    assert len(Read(save(ROWS, "data/part.parquet")).rows) == 2
    assert capsys.readouterr().err == ""


def test_a_date_that_looks_like_seconds(save, capsys):
    path = save(f"{H},t\n1,A,202401\n1,B,202406\n")
    with pytest.raises(InputError, match=r"line 2.*202401 is a time in 1970.*--time-format"):
        Read(path, time_column="t")
    months = Read(path, time_column="t", time_format="%Y%m").values("time")
    assert months == [1704067200 * 10**6, 1717200000 * 10**6]
    Read(path, time_column="t", time_format="s")
    Read(save(f"{H},t\n1,A,1970-02-01\n1,B,0\n"), time_column="t")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("unit", "number", "microseconds"),
    [
        ("ms", 1704067200123, 1704067200123000),
        ("us", 1704067200123456, 1704067200123456),
        ("ns", 1704067200123456999, 1704067200123456),
    ],
)
def test_finer_epoch_times(save, unit, number, microseconds):
    for path in (save(f"{H},t\n1,A,{number}\n"), save({**ROWS, "t": [number] * 2})):
        with pytest.raises(InputError, match=f"give --time-format {unit}"):
            Read(path, time_column="t")
        assert Read(path, time_column="t", time_format=unit).values("time")[0] == microseconds


@pytest.mark.parametrize(
    "word", ["#N/A", "NULL", "null", "nan", "None", "<NA>", "(Not Set)", "Guest"]
)
@pytest.mark.parametrize("other", ["1", "ann"])
def test_a_word_for_missing_is_missing(save, word, other):
    users = [word, word, other, other]
    text = save(f"{H}\n" + "".join(f"{user},A\n" for user in users))
    for path in (text, save({"user_id": users, "cause_id": ["A"] * 4})):
        read = Read(path)
        assert (list(map(str, read.users)), read.skipped) == ([other] * 2, 2)
        assert Read(path, text_ids=True).users == users


def test_padded_baskets(save, capsys):
    path = save("milk,bread,eggs\nmilk,eggs,\nbread,eggs,\n")
    with pytest.raises(InputError, match=r"--layout baskets.*--user-column 1 --item-column 2"):
        Read(path)
    assert Read(path, user_column=1, item_column=2).users == ["milk", "milk", "bread"]
    read = Read(path, layout="baskets")
    assert read.users == [1, 1, 1, 2, 2, 3, 3] and read.skipped == 0
    assert read.items == ["milk", "bread", "eggs", "milk", "eggs", "bread", "eggs"]
    Read(save("1,2,3\n2,3,1\n3,1,2\n"))  # Ratings.
    assert capsys.readouterr().err == ""


def test_adjacency(save):
    path = save("0 10 20 30\n1 10 20\n")
    with pytest.raises(InputError, match="--layout adjacency"):
        Read(path)
    assert rows_of(path, layout="adjacency") == [(0, 10), (0, 20), (0, 30), (1, 10), (1, 20)]
    read = Read(save("\ufeffsep=,\n# users\nann, 7 ,8,\nbob\n,9\n"), layout="adjacency")
    assert (read.rows, read.skipped) == ([("ann", 7), ("ann", 8)], 1)


@settings(max_examples=60, deadline=None)
@given(
    baskets=st.lists(st.lists(st.sampled_from(["a", "bc", "d e", "f,g"]), max_size=3), max_size=12),
    separator=st.sampled_from([",", "\t", " ", "::"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    block_bytes=st.integers(30, 50),
)
def test_a_baskets_user_is_its_line(tmp_path_factory, baskets, separator, line_end, block_bytes):
    baskets = [["a", "bc"], *baskets]
    lines = (separator.join(f'"{c}"' if separator in c else c for c in each) for each in baskets)
    path = tmp_path_factory.mktemp("baskets") / "lines.txt"
    path.write_bytes(line_end.join(lines).encode())
    expected = [(line, cause) for line, each in enumerate(baskets, 1) for cause in each]
    with pytest.MonkeyPatch.context() as patch:
        read = Read(path, batch_rows=2, layout="baskets", separator=separator)
        patch.setattr(text_files, "MAX_LINE_BYTES", block_bytes)
        in_blocks = [b.arrays["user"].to_pylist() for b in read.input.pieces[0].read(100)]
    assert read.rows == expected
    assert [user for users in in_blocks for user in users] == read.users


def test_baskets_of_several_files_differ_whatever_their_order(save):
    first, second = save("a,b\n", "1.csv"), save(gzip.compress(b"# note\nc\n"), "2.csv.gz")
    expected = [(1, "a"), (1, "b"), (10**10 + 2, "c")]
    assert rows_of([first, second], layout="baskets") == expected
    assert sorted(rows_of([second, first], layout="baskets")) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (ROWS, {}, "is not text"),
        ("a,b\n", {"item_column": 2}, "Leave out --item-column"),
        ("a,b\n", {"weight_column": 3}, "Leave out --weight-column"),
        ("products\na,b\n", {}, "begins with the header 'products'"),
        ("a,b\tc\n", {}, "Say which with --separator"),
        ("a,b;c\n", {}, "',' or ';'. Say which with --separator"),
        (f"a,b\nc,{'x' * 5000}\n", {}, "line 2, .*the limit is 4,096"),
    ],
)
def test_what_baskets_cannot_be(save, content, options, message):
    with pytest.raises(InputError, match=message):
        Read(save(content), layout="baskets", **options)


@pytest.mark.parametrize("separator", ["\t", "::"])
def test_a_quote_that_is_only_a_character(save, capsys, separator):
    rows = [(1, '"Open'), (1, "B"), (2, "B"), (2, 'mix 12"'), (3, "B"), (3, "C")]
    path = save("".join(f"{user}{separator}{cause}\n" for user, cause in rows))
    with pytest.raises(InputError, match=r"line 1, .*--no-quotes"):
        Read(path)
    assert rows_of(path, no_quotes=True) == rows
    assert capsys.readouterr().err == ""


def test_a_quote_that_never_closes(save):
    path = save(f'{H}\n1,"Open\n# a comment\n2,"B\n2,"C\n')
    with pytest.raises(InputError, match="--no-quotes"):
        Read(path)
    assert rows_of(path, no_quotes=True) == [(1, '"Open'), (2, '"B'), (2, '"C')]


def test_ids_that_look_like_fractions(save):
    path = save(f"{H}\n123.170,A\n123.17,B\n1.0,C\n1,C\n")
    with pytest.raises(InputError, match="--text-ids"):
        Read(path)
    assert Read(path, text_ids=True).users == ["123.170", "123.17", "1.0", "1"]


@pytest.mark.parametrize(
    "header", ["User ID,cause-id", "userId,CauseID", "a title\nUser-Id,causeid"]
)
def test_names_match_across_spaces_hyphens_and_underscores(save, header):
    assert rows_of(save(f"{header}\nann,cats\n")) == [("ann", "cats")]


def test_the_closest_name_wins(save):
    assert rows_of(save("userid,User_ID,cause_id,cause id\n1,2,3,4\n")) == [(2, 3)]
    assert rows_of(save("userid,causeid\n"), no_header=True) == [("userid", "causeid")]


def test_a_path_that_is_not_utf8(save, tmp_path):
    path = save("1,2\n", os.fsdecode(b"caf\xe9.csv"))
    for source in (path, tmp_path):
        with pytest.raises(InputError, match=r"is not UTF-8\. Rename it") as refusal:
            Read(source)
        assert "caf" in str(refusal.value).encode().decode()


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_a_bad_weight_names_its_place(save, batch_rows):
    text = f'# note\n{H},w\n1,"A\nB",1\n\n,B,x\n# more\n{H},w\n2,B,-1\n3,B,many\n'
    columns = {"user_id": [1] * 5, "cause_id": [2] * 5, "w": [1, 1, 1, -1, None]}
    for source, place in [
        (save(text), "line 9"),
        (save(columns, row_group_size=2), "row 4"),
        (pa.table(columns), "row 4"),
    ]:
        with pytest.raises(InputError, match=f"{place}, column 'w' .* -1 is negative"):
            Read(source, 2, batch_rows, weight_column="w")


def test_other_formats_are_called_by_their_names(save):
    pyarrow.orc.write_table(pa.table(ROWS), orc := io.BytesIO())
    with zipfile.ZipFile(workbook := io.BytesIO(), "w") as archive:
        archive.writestr("sheet.xml", "<a/>")
    for content, message in [
        (orc.getvalue(), "is an ORC file. Convert it"),
        (workbook.getvalue(), "is a zip archive, but no workbook"),
        ("ORCID,thé\n".encode("cp1252"), "--encoding"),
    ]:
        with pytest.raises(InputError, match=message):
            Read(save(content))


@pytest.mark.parametrize(
    "content",
    [
        "1,café\n".encode("cp1252"),
        "1,a\n".encode("utf-16-le"),
        "1,a\n2,b\n3,c,d\n4,e\n",
        "1\n2\n",
        "1,5;a\n2;b,c\n",
    ],
)
def test_a_side_file_is_never_advised_a_flag_that_it_lacks(save, content):
    with pytest.raises(InputError) as refusal:
        read_names(save(content), pa.int64())
    assert "--" not in str(refusal.value).replace("--names", "")


def test_a_side_file_is_told_the_encoding_in_force(save):
    with pytest.raises(InputError, match="Save it as ASCII"):
        read_ids(save("café\n"), pa.string(), encoding="ascii")
