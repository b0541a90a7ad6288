import pytest

from reco.errors import InputError
from tests.inputs.reading import Read, rows_of

BY_POSITION = {"user_column": 1, "item_column": 2}
UUIDS = ["0b1f4c1e-9a77-4c0e-8d53-2f6a1c9e7b10", "f3d2a9b8-1c44-4e6f-a0b7-95c8d7e6f5a4"]


@pytest.mark.parametrize("options", [{}, BY_POSITION, {"no_header": True}])
@pytest.mark.parametrize(
    "rows",
    [
        [(1, 2)],
        [(0, 1), (2, 3)],
        [("u1", "c1")],
        [("u1", "c1"), ("u22", "c2")],
        [("alice", 1), ("bob", 2)],
        [("alice", "cats"), ("bob", "cats")],
        [("alice", "bob"), ("bob", "carol")],
        [(UUIDS[0], "cats"), (UUIDS[1], "dogs")],
        [("#topic", 5), ("#other", 6)],
        [("#topic", 5), ("word", 6)],
        [("#topic", 5), ("7", 6)],
    ],
)
def test_a_first_line_of_data_is_kept(save, rows, options, capsys):
    assert rows_of(save("".join(f"{a},{b}\n" for a, b in rows)), **options) == rows
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("options", [{}, BY_POSITION, {"no_header": True}])
def test_a_first_line_with_a_word_for_missing_is_a_row(save, options):
    read = Read(save("NA,5\n7,6\n"), **options)
    assert (read.rows, read.skipped) == ([(7, 6)], 1)


@pytest.mark.parametrize("first", [",5", "\\N,5", "5,", "bob,", "\\N,\\N"])
def test_a_first_row_with_a_missing_id_is_counted(save, first):
    read = Read(save(f"{first}\nann,2\nbea,3\n"))
    assert (read.rows, read.skipped) == ([("ann", 2), ("bea", 3)], 1)


@pytest.mark.parametrize(
    ("head", "body", "rows"),
    [
        ("buyer,thing", "1,2\n3,4", [(1, 2), (3, 4)]),
        ("user,item", "alice,cats\nbob,dogs", [("alice", "cats"), ("bob", "dogs")]),
        ("buyer,thing", "u1,c1\nu2,c2", [("u1", "c1"), ("u2", "c2")]),
        ("buyer,thing,stars", "ann,cats,5\nbob,dogs,4", [("ann", "cats"), ("bob", "dogs")]),
        ("buyer,thing,2024", "1,2,3\n4,5,6", [(1, 2), (4, 5)]),
        ("Sales, 2024\nbuyer,thing", "1,2\n3,4", [(1, 2), (3, 4)]),
        ("Sales\nbuyer,thing", "1,2\nbuyer,thing\n3,4", [(1, 2), (3, 4)]),
    ],
)
def test_a_header_with_other_names(save, head, body, rows):
    path = save(f"{head}\n{body}\n")
    user, item = head.splitlines()[-1].split(",")[:2]
    with pytest.raises(
        InputError, match=f"columns are '{user}', '{item}'.*--user-column and --item-c"
    ):
        Read(path)
    assert rows_of(path, user_column=user.upper(), item_column=item) == rows
    assert rows_of(path, **BY_POSITION) == rows
    assert Read(path, **BY_POSITION).input.names == {"user": user, "item": item}


def test_the_header_of_an_unnamed_pandas_frame(save):
    assert rows_of(save(",0,1\n0,5,6\n1,7,8\n"), user_column=2, item_column=3) == [(5, 6), (7, 8)]


def test_one_default_name_does_not_settle_the_other_column(save):
    path = save("user_id,thing\nann,cats\n")
    with pytest.raises(InputError, match=r"no column 'cause_id'.*'thing'.*--item-column"):
        Read(path)
    assert rows_of(path, item_column=2) == [("ann", "cats")]


@pytest.mark.parametrize("options", [{}, BY_POSITION])
def test_a_first_line_that_could_be_either(save, options):
    path = save("alice,cats\nbob,dogs\n")
    with pytest.raises(InputError, match=r"'alice', 'cats'.*--no-header.*--user-column"):
        Read(path, **options)
    assert rows_of(path, no_header=True, **options) == [("alice", "cats"), ("bob", "dogs")]


def test_what_is_left_out_on_judgement_is_reported_once(save, capsys):
    paths = [save("NA,foo\n1,2\n3,4\n", f"{name}.csv") for name in "abc"]
    assert Read(paths, piece_rows=1, **BY_POSITION).rows == [(1, 2), (3, 4)] * 3
    (line,) = capsys.readouterr().err.splitlines()
    assert "took 'NA,foo' for the header" in line and "2 more files" in line
    Read(save("Our members\nuser_id,cause_id\n1,2\n"))
    assert "skipped the title line 'Our members'" in capsys.readouterr().err


@pytest.mark.parametrize("below", ["3,4\n", ""])
def test_a_row_above_the_header_is_no_title(save, below):
    with pytest.raises(InputError, match="'1,2' looks like a row but stands above the header"):
        Read(save("1,2\nuser_id,cause_id\n" + below))


def test_a_header_sorted_to_the_end_is_no_row(save):
    assert Read(save("1,2\n" * 100 + "user_id,cause_id\n")).rows == [(1, 2)] * 100


@pytest.mark.parametrize(
    ("header", "line", "is_row"),
    [
        ("a,b,rank", "A,B,2", True),
        ("a,b,rank", "a,b,2", True),
        ("a,b,rank", "b,a,first", True),
        ("a,b", "A,B", True),
        ("a,b", "a,a", True),
        ("source,target,weight", "target,source,3", True),
        ("a,b,rank", "a,b,rank", False),
        ("a,b,rank", "A,B,Rank", False),
        ("user_id,cause_id,stars", "user_id,cause_id,rating", False),
    ],
)
def test_only_a_whole_header_is_a_repeated_one(save, header, line, is_row):
    user, item, *rest = header.split(",")
    path = save(f"{header}\nx,y{',1' * len(rest)}\n{line}\n")
    rows = Read(path, user_column=user, item_column=item).rows
    assert rows == [("x", "y"), *[tuple(line.split(",")[:2])] * is_row]


@pytest.mark.parametrize("second", ["cause_id,user_id,qty", "user_id,qty,cause_id"])
@pytest.mark.parametrize("row", ["1,2,3", "ann,hat,3"])
def test_joined_files_must_agree_on_the_order(save, second, row):
    with pytest.raises(InputError, match="columns in another order"):
        Read(save(f"user_id,cause_id,qty\n{row}\n{second}\n{row}\n"))


def test_missing_ids_are_no_header_although_a_column_has_no_name(save):
    assert Read(save(",user_id,cause_id\nx,ann,hat\ny,,\n")).rows == [("ann", "hat")]


def test_no_header_is_refused_for_a_file_that_plainly_has_one(save):
    with pytest.raises(InputError, match="Leave out --no-header"):
        Read(save("user_id,cause_id\n1,2\n"), no_header=True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,2\n", {"user_column": "buyer"}, "no header, so no column 'buyer'.*position"),
        ("1,2\n", {"item_column": 3}, "2 columns, and --item-column needs column 3"),
        ("1,2\n", {"item_column": 0}, "counted from 1"),
        ("1,2\n", {"item_column": 1}, "both mean the same column"),
        ("1~2\n3~4\n", {}, "1 column.*--separator"),
        ("user_id~cause_id\n1~2\n", {}, "--separator"),
        ("a|b,c\nd|e,f\n", {}, r"',' or '\|'.*--separator"),
        ("user_id,cause_id,user_id\n1,2,3\n", {}, "2 columns named 'user_id'.*1 or 3"),
        ("user_id,cause_id\n1,2\n", {"item_column": 3}, "no column 3"),
    ],
)
def test_what_cannot_be_settled_names_the_flag(save, text, options, message):
    with pytest.raises(InputError, match=message):
        Read(save(text), **options)


@pytest.mark.parametrize(
    "row", ["{};{};2,5\n", "{}\t{}\ta, b\n", "{}::{}::a|b, c\n", "{},{},a|b\n"]
)
def test_other_separators_inside_values(save, row):
    assert rows_of(save(row.format(1, 2) + row.format(3, 4))) == [(1, 2), (3, 4)]


def test_json_is_not_taken_for_text_with_commas(save):
    assert rows_of(save('{"user_id":1,"cause_id":2}\n' * 2)) == [(1, 2), (1, 2)]
    for text in ("[[1,2],\n[3,4]]", '// events\n{"user_id":1,"cause_id":2}\n'):
        with pytest.raises(InputError, match="looks like JSON"):
            Read(save(text))


def test_each_file_has_its_own_layout(save):
    paths = [save("user_id,cause_id\n1,2\n", "a.csv"), save("Cause_ID;user_id\n4;3\n", "b.csv")]
    assert rows_of(paths) == [(1, 2), (3, 4)]
    bare = save("5,6\n", "c.csv")
    assert rows_of([paths[0], bare]) == [(1, 2), (5, 6)]
    with pytest.raises(InputError, match=r"c.csv has no header, and .*b.csv has 'user_id'"):
        Read([paths[1], bare])
