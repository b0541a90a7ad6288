"""Logs as shops and other systems write them: nested, in workbooks, in tables and in folders."""

import json
from datetime import UTC, date, datetime

import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import reco
from reco.errors import InputError
from reco.inputs import json_lines
from reco.inputs.csv import workbooks
from reco.storage import files
from tests.inputs.reading import Read, rows_of
from tests.oracle import listed
from tests.s3_server import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.slow

H = "user_id,cause_id"
ORDERS = [(1, "A"), (1, "B"), (2, "B"), (2, "C")]
SESSIONS = [
    {"session": 1, "events": [{"aid": 5, "type": "buy"}, {"aid": 6, "type": "view"}]},
    {"session": 2, "events": []},
    {"session": 3, "events": [{"aid": 7, "type": "Buy"}, {"aid": None, "type": "buy"}]},
]


def as_lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


def microseconds(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp()) * 10**6


def test_an_order_on_one_line(save):
    path = save(f'{H},w\n1,"A,B",2\n2,"B, C",3\n')
    assert rows_of(path, item_separator=",") == ORDERS
    assert Read(path, item_separator=",", weight_column="w").values("weight") == [2, 2, 3, 3]
    assert rows_of(path, item_separator=",", where="cause_id!=B") == [(1, "A"), (2, "C")]
    assert rows_of(save(f"{H}\n1,7|8\n2,9\n"), item_separator="|") == [(1, 7), (1, 8), (2, 9)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f'{H},w\n1,"A,B","1,2"\n', {"item_separator": ",", "weight_column": "w"}, "own weights"),
        ({"user_id": [[1, 2]], "cause_id": [[3, 4]]}, {}, "two lists of ids"),
        ('{"user_id":1,"cause_id":' + "[" * 100 + "]" * 100 + "}", {}, "nested over 60 deep"),
    ],
)
def test_lists_that_are_unclear(save, content, options, message):
    with pytest.raises(InputError, match=message):
        Read(save(content), **options)


def test_a_list_column(save):
    lists = {"user_id": [1, 2], "cause_id": [["A", "B"], ["B", "C"]], "w": [[1, 2], [3, 4]]}
    lines = as_lines(pa.table(lists).to_pylist())
    for source in (save(lists), save(lines), pd.DataFrame(lists), pl.DataFrame(lists)):
        assert rows_of(source) == ORDERS
        assert Read(source, weight_column="w").values("weight") == [1, 2, 3, 4]


@pytest.mark.parametrize("form", ["lines", "array", "indented", "parquet", "polars"])
def test_nested_fields_by_dotted_names(save, form):
    source = {
        "lines": lambda: save(as_lines(SESSIONS)),
        "array": lambda: save(json.dumps(SESSIONS)),
        "indented": lambda: save("".join(json.dumps(each, indent=2) for each in SESSIONS)),
        "parquet": lambda: save(pa.Table.from_pylist(SESSIONS)),
        "polars": lambda: pl.DataFrame(SESSIONS),
    }[form]()
    columns = {"user_column": "session", "item_column": "events.aid"}
    assert rows_of(source, **columns) == [(1, 5), (1, 6), (3, 7)]
    assert rows_of(source, **columns, where="events.type=buy") == [(1, 5), (3, 7)]
    with pytest.raises(InputError, match="In place of 'kind', there is 'aid', 'type'"):
        Read(source, **columns, where="events.kind=buy")


def test_a_key_that_first_occurs_far_down(save):
    objects = [{"user_id": 1, "note": "x" * 150}] * 8999 + [{"user_id": 2, "Cause_ID": "A"}]
    read = Read(save(as_lines(objects)), piece_rows=3000, batch_rows=9000)
    assert (read.rows, read.skipped, len(read.input.pieces)) == ([(2, "A")], 8999, 3)


def test_json_values_of_mixed_types_are_read_as_written(save):
    items = [7] * 1000 + ["007", 8.0, 2**70, 'a "1" b', "2024-01-01", None]
    read = Read(save(as_lines({"user_id": 1, "x": [1, "a"], "cause_id": each} for each in items)))
    assert read.items[999:] == ["7", "007", "8", str(2**70), 'a "1" b', "2024-01-01"]


def test_a_json_array_is_whole_and_within_its_limit(save, monkeypatch):
    text = json.dumps([{"user_id": user, "cause_id": item} for user, item in ORDERS], indent=1)
    assert rows_of(save(text)) == ORDERS
    for cut in (text[:-1], text[:-9]):
        with pytest.raises(InputError, match="is not JSON"):
            Read(save(cut))
    monkeypatch.setattr(json_lines, "MOST_DOCUMENT_BYTES", 50)
    with pytest.raises(InputError, match="the limit"):
        Read(save(text))


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.create_sheet().append(["other", "sheet"])
    book.save(path)
    return path


def test_workbooks(tmp_path):
    rows = [
        ["Orders"],
        [],
        ["user_id", "cause_id", "day", "w"],
        [17850.0, "007", date(2024, 3, 4), 1.234],
    ]
    log = workbook(tmp_path / "log.xlsx", [*rows, [17850, 'a,\t"b"', datetime(2024, 3, 5, 6), 2]])
    read = Read(log, time_column="day", weight_column="w", encoding="cp1252")
    assert (read.rows, read.values("weight")) == ([(17850, "007"), (17850, 'a,\t"b"')], [1.234, 2])
    assert read.values("time") == [microseconds(2024, 3, 4), microseconds(2024, 3, 5, 6)]
    items = workbook(tmp_path / "items.xlsx", [["id", "live"], ["007", True], ['a,\t"b"', False]])
    assert [row[1] for row in listed(reco.similar(log, items=items, only="live"))] == ["007"]
    with pytest.raises(InputError, match="cannot be an id"):
        Read(workbook(tmp_path / "long.xlsx", [[1, 1.2345678901234567e17], [1, 2]]))


def test_a_workbook_with_a_cell_in_its_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(path := tmp_path / "far.xlsx")
    with pytest.raises(InputError, match=f"{workbooks.MOST_CELLS:,} cells"):
        Read(path)


def test_a_quote_that_swallows_rows(save):
    path = save(f'{H},note\n1,A,"big\n1,B,x\n2,B,x\n2,C,12"\n3,C,x\n')
    with pytest.raises(InputError, match=r"line 2, .*look like rows.*--no-quotes"):
        Read(path)
    assert rows_of(path, no_quotes=True) == [*ORDERS, (3, "C")]
    for note in ("two\nlines", "12 High St\nLeeds, West Yorkshire, UK", "a\nb,c,d"):
        assert rows_of(save(f'{H},note\n1,A,"{note}"\n2,B,x\n')) == [(1, "A"), (2, "B")]


@pytest.mark.parametrize(
    ("field", "item"),
    [
        (r'"say \"hi\", twice"', 'say "hi", twice'),
        (r'"12\""', '12"'),
        (r'"a\",b"', 'a",b'),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"{""a"": ""\""""}"', r'{"a": "\""}'),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_nothing_else_fits(save, field, item):
    assert rows_of(save(f"{H}\n1,{field}\n2,{field}\n")) == [(1, item), (2, item)]


def test_postgres_numerics_as_adbc_gives_them():
    numeric = pa.opaque(pa.string(), "numeric", "PostgreSQL")
    weights = pa.ExtensionArray.from_storage(numeric, pa.array(["1.500", "2.250"]))
    table = pa.table({"user_id": [1, 2], "cause_id": [1, 1], "w": weights})
    read = Read(table, weight_column="w", where="w<2")
    assert read.values("weight") == [1.5]


def test_a_spelling_is_settled_for_the_whole_column(save):
    unclear = save(f"{H},t,w\n" + "1,A,03/04/2024,1.200\n" * 20_000, "a.csv")
    clear = save(f'{H},t,w\n2,A,25/03/2024,"2,5"\n', "b.csv")
    read = Read([unclear, clear], 5000, 5000, time_column="t", weight_column="w")
    assert set(read.values("time")) == {microseconds(2024, 4, 3), microseconds(2024, 3, 25)}
    assert set(read.values("weight")) == {1200, 2.5}
    with pytest.raises(InputError, match=r"line 2, .*'03/04/2024' may have.*--time-format"):
        Read(unclear, time_column="t")
    assert (
        Read(unclear, 50_000, 50_000, weight_column="w", decimal_mark=".").values("weight")[0]
        == 1.2
    )
    other = save(f"{H},t,w\n2,A,03/25/2024,2.5\n", "c.csv")
    for column in ({"time_column": "t"}, {"weight_column": "w"}):
        with pytest.raises(InputError, match="differ in their"):
            Read([clear, other, unclear], 5000, 5000, **column)


def test_folder_keys_are_never_compared_as_text(save, tmp_path):
    for user, day in enumerate(["25-12-2023", "03-02-2024", "15-01-2024"]):
        save(f"{H}\n{user},A\n", f"log/day={day}/n={10**user}/part.csv")
    assert Read(tmp_path / "log", where="day>=2024-02-01").users == [1]
    assert sorted(Read(tmp_path / "log", where="n>9").users) == [1, 2]


def test_folder_keys_as_dask_writes_them(tmp_path):
    import dask.dataframe as dd

    items = ["a b", "50%", "a%20b", "a%2Fb", "é=1"]
    frame = dd.from_pandas(pd.DataFrame({"user_id": range(5), "cause_id": items}))
    frame.to_parquet(
        tmp_path / "log",
        partition_on=["cause_id"],
        write_index=False,
        compute_kwargs={"scheduler": "sync"},
    )
    assert sorted(Read(tmp_path / "log").rows) == list(enumerate(items))


def test_a_null_partition_is_read(save, tmp_path):
    save(f"{H}\n1,A\n", "log/2024/part.csv")
    save(f"{H}\n2,B\n", "log/_NULL_/part.csv")
    assert Read(tmp_path / "log").rows == [(1, "A"), (2, "B")]


@pytest.mark.parametrize("text", [True, False])
def test_columns_that_swap_between_files(save, text):
    if text:
        paths = [save("customer,product\n1,7\n", "a"), save("product,customer\n8,2\n", "b")]
    else:
        paths = [
            save({"customer": [1], "product": [7]}, "a"),
            save({"product": [8], "customer": [2]}, "b"),
        ]
    with pytest.raises(InputError, match=r"'customer' in .*a, and 'product' in .*b\. Choose"):
        Read(paths, user_column=1, item_column=2)
    assert Read(paths, user_column="customer", item_column="product").rows == [(1, 7), (2, 8)]


@pytest.mark.parametrize("kinds", ["'cart', 'buy'", "'view', 'buy'", "'buy', 'gift'"])
def test_an_enum_with_unused_values(tmp_path, kinds):
    duckdb.connect().sql(f"""
        create type kind as enum ('a', 'b', 'view', 'c', 'cart', 'd', 'buy', 'gift');
        copy (select n as user_id, 1 as cause_id, [{kinds}][n % 2 + 1]::kind as e
              from range(6) rows(n)) to '{tmp_path}/log.parquet'
    """)
    expected = [0, 2, 4] if kinds.startswith("'buy'") else [1, 3, 5]
    assert Read(tmp_path / "log.parquet", where="e=buy").users == expected


def test_since_names_the_times_that_do_occur(save):
    days = [date(2020, 1, 2), date(2020, 3, 4)]
    columns = {"user_id": [1, 1], "cause_id": ["A", "B"], "t": days}
    lists = reco.similar(pa.table(columns))
    for path in (save(columns, row_group_size=1), save(f"{H},t\n1,A,{days[0]}\n1,B,{days[1]}\n")):
        for job, options in ((reco.similar, {}), (reco.recommend, {"lists": lists})):
            with pytest.raises(InputError, match=r"--since 2024-01-01.*2020-01-02.* to 2020-03-04"):
                job(path, time_column="t", since="2024-01-01", **options)


def test_deleted_rows_of_a_table_are_never_read(tmp_path):
    table = pa.table({"user_id": [1] * 3, "cause_id": list("ABC"), "day": [1] * 3})
    write_deltalake(lake := tmp_path / "table", table, partition_by="day")
    DeltaTable(lake).delete("cause_id = 'B'")
    with pytest.raises(InputError, match="Give the table's own folder"):
        Read(f"{lake}/*/*.parquet")
    assert Read(lake, where="day=1").items == ["A", "C"]
    DeltaTable(lake).delete()
    with pytest.raises(InputError, match="has no rows"):
        Read(lake)


def test_a_delta_table_is_read_as_its_log_describes_it(tmp_path):
    first = pa.table({"user_id": [1], "cause_id": ["a b/%"]})
    write_deltalake(lake := tmp_path / "table", first, partition_by="cause_id")
    log = lake / f"_delta_log/{0:020d}.json"
    [part] = lake.glob("cause_id=*/*.parquet")
    part.parent.rename(lake / "Xy")  # As with random prefixes: only the log has the value.
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        action.get("add", {})["path"] = f"Xy/{part.name}"
    log.write_text(as_lines(actions))
    more = pa.table({"user_id": [2], "cause_id": ["c d"], "kind": ["gift"]})
    write_deltalake(lake, more, mode="append", schema_mode="merge")
    assert Read(lake).rows == [(1, "a b/%"), (2, "c d")]
    assert Read(lake, where="kind!=gift").users == [1]


def test_a_delta_table_may_be_appended_to_during_the_run(tmp_path, monkeypatch):
    write_deltalake(lake := tmp_path / "table", pa.table({"user_id": [1, 1], "cause_id": [1, 2]}))
    open_file, appended = files.open_file, []

    def append_and_open(uri):
        if uri.startswith(str(lake)) and not appended:
            appended.append(pa.table({"user_id": [1], "cause_id": [3]}))
            write_deltalake(lake, appended[0], mode="append")
        return open_file(uri)

    monkeypatch.setattr(files, "open_file", append_and_open)
    assert [row[:2] for row in listed(reco.similar(lake))] == [(1, 2), (2, 1)]
    assert len(listed(reco.similar(lake))) == 6


def test_a_delta_table_on_s3_over_plain_http(s3, tmp_path):  # noqa: F811
    write_deltalake(lake := tmp_path / "table", pa.table({"user_id": [1], "cause_id": [2]}))
    for path in filter(lambda path: path.is_file(), lake.rglob("*")):
        files.write(files.join(s3, str(path.relative_to(lake))), [path.read_bytes()])
    assert Read(s3).rows == [(1, 2)]
