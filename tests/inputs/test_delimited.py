import csv
import io

import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reco.errors import InputError
from reco.inputs.csv import dialect, text_files
from reco.inputs.csv.dialect import MAX_LINE_BYTES
from tests.inputs.reading import Read, rows_of

pytestmark = pytest.mark.slow

ROWS = [(1, 10), (2, 10), (2, 20), (3, 30), (40, 20), (5, 10)]
HEADER = "user_id,cause_id\n"


def lines(pattern):
    return "".join(pattern.format(*row) for row in ROWS)


BODY = lines("{},{}\n")
CLEAN = HEADER + BODY
SEPARATORS = [",", "\t", ";", "|", " ", "::"]
FORMS = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "BOM": "\ufeff" + CLEAN,
    "BOM, no header": "\ufeff" + BODY,
    "BOM, quoted header": '\ufeff"user_id","cause_id"\n' + BODY,
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "comments above": '# made by hand, "today\n#note\n#a,b\n' + CLEAN,
    "comments above, no header": "# made, today\n#note\n#from,to\n" + BODY,
    "many comments": "# a long licence text\n" * 5000 + CLEAN,
    "comments between": HEADER + lines('{},{}\n# a note,"open\n#\n'),
    "header behind #": "# cause_id,user_id\n" + lines("{1},{0}\n"),
    "header close behind #": "#cause_id,user_id\n" + lines("{1},{0}\n"),
    "comment that names the columns": "# cause_id,user_id\n" + CLEAN,
    "title": "Memberships\n\n" + CLEAN,
    "title that names the columns": "A list of user_id and cause_id\n" + CLEAN,
    "title of the same width": "Exported on 25 December, 2026\n" + CLEAN,
    "padded title": "Memberships,\n,\n" + CLEAN,
    "title, no header": "All memberships\n" + BODY,
    "Excel's separator line": "sep=,\n" + CLEAN,
    "underlined header": HEADER + "-------,--------\n" + BODY,
    "quoted": '"user_id","cause_id"\n' + lines('"{}","{}"\n'),
    "quoted, no header": lines('"{}","{}"\n'),
    "letter case": "USER_ID,Cause_Id\n" + BODY,
    "swapped": "cause_id,user_id\n" + lines("{1},{0}\n"),
    "extra columns": "a,cause_id,b,user_id\n" + lines('x,{1},"y, ""z""",{0}\n'),
    "extra columns, no header": lines("{},{},2.5,2024-01-01 08:00\n"),
    "pandas index": ",user_id,cause_id\n" + lines("0,{},{}\n"),
    "trailing separator": "user_id,cause_id,\n" + lines("{},{},\n"),
    "line breaks in quotes": "user_id,cause_id,note\n" + lines('{},{},"a\n7,8\n# 9,9,"\n'),
    "stray quotes": "user_id,cause_id,note\n" + lines('{},{},12" pizza\n'),
    "text after quotes": "user_id,cause_id,note\n" + lines('{},{},"Big" Al\n'),
    "floats": HEADER + lines("{}.0,{}.00\n"),
    "joined files": HEADER + lines("{},{}\nUser_ID,cause_id\n"),
    "joined files with BOMs": "\ufeff" + HEADER + lines("{},{}\n\ufeffuser_id,cause_id\n"),
}


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_rows(save, form, separator):
    if separator == " " and any(word in form for word in ("title", "extra", "stray", "after")):
        separator = ","  # Where blanks separate, such values would need quotes.
    if separator == " " and form in ("pandas index", "comments above, no header"):
        separator = ","
    assert rows_of(save(FORMS[form].replace(",", separator))) == ROWS


@pytest.mark.parametrize("line_end", ["\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_any_line_end(save, form, line_end):
    assert rows_of(save(FORMS[form].replace("\n", line_end))) == ROWS


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("header", [True, False])
def test_spaces_around_values(save, separator, quote, header):
    rows = [("user_id", "cause_id")] * header + ROWS
    text = "".join(f"  {quote}{a}{quote} {separator} {quote}{b}{quote} \n" for a, b in rows)
    assert rows_of(save(text)) == ROWS


@pytest.mark.parametrize("separator", SEPARATORS)
def test_a_quoted_id_may_hold_the_separator(save, separator):
    text = f'user_id{separator}cause_id\n1{separator}"a{separator}""b"""\n2{separator}c\n'
    assert rows_of(save(text)) == [(1, f'a{separator}"b"'), (2, "c")]


@pytest.mark.parametrize(("ending", "codec"), [("gz", "gzip"), ("bz2", "bz2"), ("zst", "zstd")])
def test_compressed(tmp_path, ending, codec):
    path = tmp_path / f"input.csv.{ending}"
    for text in ("# a comment\n" + CLEAN, BODY):  # Two members, as `cat` and pigz leave them.
        sink = pa.BufferOutputStream()
        with pa.CompressedOutputStream(sink, codec) as stream:
            stream.write(text.encode())
        with path.open("ab") as file:
            file.write(sink.getvalue())
    assert rows_of(path) == ROWS * 2

    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match=rf"Cannot read .*input.csv.{ending}"):
        Read(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
def test_other_encodings_are_named_not_guessed(save, encoding):
    path = save((HEADER + "1,café\n2,thé\n").encode(encoding))
    with pytest.raises(InputError, match=r"input.csv, line \d.*--encoding"):
        Read(path)
    assert rows_of(path, encoding=encoding) == [(1, "café"), (2, "thé")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
def test_characters_survive_the_edges_of_blocks(save, encoding):
    rows = [(user, "日本語" * 30 + str(user)) for user in range(9000)]
    path = save((HEADER + "".join(f"{a},{b}\n" for a, b in rows)).encode(encoding))
    assert Read(path, encoding=encoding).rows == rows


def test_a_bad_byte_far_down_is_found_with_its_line(save):
    path = save(HEADER.encode() + b"1,2\n" * 300_000 + b"3,caf\xe9\n")
    with pytest.raises(InputError, match=r"line 300,002, is not utf-8.*caf\\xe9"):
        Read(path, piece_rows=100_000, batch_rows=100_000)


@pytest.mark.parametrize(
    "options", [{"separator": ""}, {"separator": '"'}, {"encoding": "nope"}, {"encoding": "hex"}]
)
def test_senseless_options(save, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        Read(save(CLEAN), **options)


@pytest.mark.parametrize(
    ("given", "used"),
    [("tab", "\t"), ("\\t", "\t"), (", ", ", "), ("~", "~"), ("§", "§"), ("||", "||")],
)
def test_separator_option(save, given, used):
    assert rows_of(save(CLEAN.replace(",", used)), separator=given) == ROWS


@pytest.mark.parametrize("piece_rows", [1, 1000])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("7", "1 field where the file has 2"),
        ("7,8,9", "3 fields where the file has 2"),
        ("#7", "1 field"),
        ('7,"8', "quote opens here"),
        ('7,"8\n9,"x"', "quote opens here"),
    ],
)
def test_a_broken_row_is_named(save, row, reason, line_end, piece_rows):
    path = save(f"{CLEAN}{row}\n{BODY}".replace("\n", line_end))
    with pytest.raises(InputError, match=f"input.csv, line 8, is a broken row, '#?7.*{reason}"):
        Read(path, piece_rows)


@pytest.mark.parametrize("text", ["7\n" + BODY, "7,8,9\n" + BODY, BODY + "7"])
def test_a_broken_row_at_either_end_is_not_a_title_or_footer(save, text):
    with pytest.raises(InputError, match="is a broken row, '7"):
        Read(save(text))


@pytest.mark.parametrize("above", ["", CLEAN, CLEAN + BODY * 9])
def test_the_limit_on_a_line(save, above):
    with pytest.raises(InputError, match="longer than the limit of 1,048,576 bytes"):
        Read(save(above + "1," + "x" * MAX_LINE_BYTES + "\n"))


def test_a_line_just_inside_the_limit(save):
    text = "user_id,cause_id,note\n1,2,x\n3,4," + "x" * (MAX_LINE_BYTES - 5) + "\n5,6,x\n"
    assert Read(save(text), piece_rows=1).rows == [(1, 2), (3, 4), (5, 6)]


@pytest.mark.parametrize("text", ["", "\n\n", HEADER, "# nothing\n", "\ufeff", HEADER + "\n \n"])
def test_empty(save, text):
    with pytest.raises(InputError, match=r"input is empty.*input.csv"):
        Read(save(text))


@pytest.mark.parametrize("row", ["{},{}\n", '"{}","{}"\n', '{},"{}"\r\n'])
def test_a_large_file_is_cut_into_even_pieces(save, row):
    rows = [(100_000 + at, 100 + at % 900) for at in range(250_000)]
    read = Read(save("".join(row.format(*each) for each in rows)), 125_000, 200_000)
    assert read.rows == rows
    assert [batch.rows for batch in read.batches] == pytest.approx([125_000] * 2, abs=3)
    assert read.input.estimated_rows == pytest.approx(250_000, rel=0.01)
    assert all(piece.parses_text for piece in read.input.pieces)


def test_long_quoted_fields_without_a_header(save):
    note = '"' + "a line\n" * 4000 + '"'
    assert Read(save(lines("{},{}," + note + "\n")), piece_rows=5000).rows == ROWS


notes = st.lists(st.sampled_from(['"', ",", "\n", "\r\n", "7", "a", " ", "# ", '","']), max_size=8)


@settings(max_examples=80)
@given(
    notes=st.lists(st.tuples(notes.map("".join), notes.map("".join)), min_size=1, max_size=25),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    separator=st.sampled_from(",\t|"),
    piece_rows=st.integers(1, 4),
    limit=st.sampled_from([128, 1 << 20]),
)
def test_quoted_fields_are_never_cut(
    tmp_path_factory, notes, quoting, separator, piece_rows, limit
):
    text = io.StringIO()
    writer = csv.writer(text, quoting=quoting, delimiter=separator)
    writer.writerow(["user_id", "before", "cause_id", "after"])
    writer.writerows([at, before, -at, after] for at, (before, after) in enumerate(notes))
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dialect, "MAX_LINE_BYTES", limit)
        patch.setattr(text_files, "MAX_LINE_BYTES", limit)
        try:
            rows = Read(path, piece_rows).rows
        except InputError as error:
            assume("look like rows" not in str(error))
            raise
    assert rows == [(at, -at) for at in range(len(notes))]


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("movietweetings-ratings.dat", {}, (10_000, 3_794, 3_096, 0)),
        ("wiki-Vote.txt", {}, (20_001, 666, 1_977, 0)),
        ("wiki-Vote.txt", {"no_header": True}, (20_001, 666, 1_977, 0)),
        (
            "wiki-Vote.txt",
            {"user_column": "FromNodeId", "item_column": "ToNodeId"},
            (20_001, 666, 1_977, 0),
        ),
        (
            "online-retail-2010-12-01.csv",
            {"user_column": "CustomerID", "item_column": "stockcode"},
            (1_797, 98, 946, 1_140),
        ),
        (
            "online-retail-2010-12-01.csv",
            {"user_column": 7, "item_column": 2},
            (1_797, 98, 946, 1_140),
        ),
    ],
)
def test_files_as_saved(reference_data, name, options, counts):
    read = Read(reference_data / "as-saved" / name, piece_rows=500, **options)
    assert (len(set(read.rows)), len(set(read.users)), len(set(read.items)), read.skipped) == counts
