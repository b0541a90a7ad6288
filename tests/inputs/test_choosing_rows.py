"""Filters and flags, against a plain Python evaluation."""

import json
import operator
import time
from dataclasses import asdict
from datetime import UTC, date, datetime
from decimal import Decimal, InvalidOperation

import click
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from reco.cli.flags import flags
from reco.config.conditions import Condition
from reco.config.reading import RowFilter
from reco.errors import InputError
from reco.inputs.columns import flag_column, verdict_column
from tests.inputs.reading import Read, Settings

pytestmark = pytest.mark.slow

H = "user_id,cause_id"
WORDS = ["view", "cart", "Cart", "7", "07", "7.0", "10", "-2.5", "TRUE", "false", "yes", "1"]
BIG = 2**53
COLUMNS = {
    "word": (pa.string(), st.sampled_from([*WORDS, "", str(BIG + 1)])),
    "count": (pa.int64(), st.sampled_from([-3, 0, 1, 7, 10, BIG, BIG + 1])),
    "small": (pa.uint8(), st.sampled_from([0, 1, 7, 200])),
    "price": (pa.float32(), st.sampled_from([-2.5, 0.1, 1.0, 7.0, 7.5])),
    "exact": (pa.decimal128(5, 2), st.sampled_from([Decimal("0.10"), Decimal("7.00")])),
}
LITERALS = st.sampled_from([*WORDS, "0.1", "7.5", "200", "1e1", "buy", "True", str(BIG)])
TABLES = st.lists(
    st.fixed_dictionaries({name: st.none() | values for name, (_, values) in COLUMNS.items()}),
    min_size=1,
    max_size=8,
)
NAMES = st.sampled_from(list(COLUMNS))
CONDITIONS = st.one_of(
    st.tuples(NAMES, st.sampled_from(["=", "!="]), st.lists(LITERALS, min_size=1, max_size=2)),
    st.tuples(
        NAMES.filter("word".__ne__),
        st.sampled_from(["<", "<=", ">", ">="]),
        st.tuples(LITERALS.filter(lambda literal: number(literal) is not None)),
    ),
)
TRUTHS = {"true": "1", "yes": "1", "false": "0"}
OPERATORS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def number(text):
    try:
        return Decimal(text)
    except InvalidOperation:
        return None


def compares(text, sign, literal):
    text, literal = text.lower(), literal.lower()
    if literal in TRUTHS:
        text, literal = TRUTHS.get(text, text), TRUTHS[literal]
    if number(text) is None or number(literal) is None:
        return text == literal
    return OPERATORS[sign](number(text), number(literal))


def meets(row, condition):
    name, sign, literals = condition
    if sign == "!=":
        return not meets(row, (name, "=", literals))
    return row[name] not in (None, "") and any(compares(str(row[name]), sign, x) for x in literals)


def spelled(conditions):
    return [name + sign + ",".join(literals) for name, sign, literals in conditions]


def as_table(rows):
    columns = {
        name: pa.array([row[name] for row in rows], kind) for name, (kind, _) in COLUMNS.items()
    }
    return pa.table({"user_id": range(len(rows)), "cause_id": [1] * len(rows), **columns})


@settings(max_examples=40, deadline=None)
@given(TABLES, st.lists(CONDITIONS, min_size=1, max_size=2), CONDITIONS, st.integers(1, 4))
def test_every_form_of_input_agrees_with_python(tmp_path_factory, rows, where, flagged, group):
    folder, table = tmp_path_factory.mktemp("rows"), as_table(rows)
    pq.write_table(table, folder / "rows.parquet", row_group_size=group)
    lines = [",".join(table.column_names)] + [
        ",".join("" if value is None else str(value) for value in (at, 1, *map(row.get, COLUMNS)))
        for at, row in enumerate(rows)
    ]
    (folder / "rows.csv").write_text("\n".join(lines))

    verdicts = [all(meets(row, each) for each in where) for row in rows]
    kept = [at for at, verdict in enumerate(verdicts) if verdict]
    flag = flag_column("flag", spelled([flagged]), "--seen")
    for source in (folder / "rows.parquet", folder / "rows.csv", table):
        read = Read(source, more=[flag], where=spelled(where))
        assert read.users == kept
        assert read.values("flag") == [meets(rows[at], flagged) for at in kept]
        assert sum(read.observed.dropped.values()) == len(rows) - len(kept)
    read = Read(folder / "rows.parquet", more=[verdict_column("chosen")], where=spelled(where))
    assert read.values("chosen") == verdicts


@given(st.text('ab ,"=!<', max_size=10))
def test_a_condition_is_refused_or_reads_back(text):
    try:
        condition = Condition.parse(text)
    except ValueError as error:
        assert repr(text) in str(error)
    else:
        assert Condition.parse(str(condition)) == condition


def test_the_grammar():
    parsed = Condition.parse(' Main Category != "Books, used" , 12" vinyl')
    assert parsed == Condition("Main Category", "!=", ("Books, used", '12" vinyl'))
    for text in ["", "=1", "a=", "a==1", "a<>1", "a=>1", "a<1,5", "a=1,", "a>1 and b<2", 7]:
        with pytest.raises(InputError, match="--where"):
            RowFilter(where=[text])


def test_a_repeated_flag_is_a_list_that_survives_json():
    @click.command()
    @flags(RowFilter)
    def command(**options):
        print(json.dumps(asdict(RowFilter(**options))))

    def stored(*arguments):
        return json.loads(CliRunner().invoke(command, arguments).output)

    assert stored() == asdict(RowFilter()) == asdict(RowFilter(where=[]))
    assert stored("--where", "a = 1", "--where", "b") == asdict(RowFilter(where=("a=1", "b")))
    assert stored("--where", "b") == asdict(RowFilter(where="b"))
    weights = asdict(RowFilter(event_column="e", event_weights={"view": 1, "buy": 2.5}))
    assert stored("--event-column", "e", "--event-weights", "view=1, buy=2.5") == weights


@pytest.mark.parametrize(
    ("values", "condition", "users"),
    [
        (pa.array([True, False, None]), "x", [0]),
        (pa.array([True, False, None]), "x=no", [1]),
        (pa.array([True, False, None]), "x!=TRUE", [1, 2]),
        (pa.array([1.0, float("nan"), 2.0]), "x!=1", [1, 2]),
        (pa.array([2**64 - 1, 5, 2**63], pa.uint64()), "x>6", [0, 2]),
        (pa.array([date(2024, 1, 1), None, date(2024, 2, 1)]), "x>2024-01-01", [2]),
        (pa.array([0, 3600, 7200], pa.timestamp("s", "Asia/Tokyo")), "x<1970-01-01T01:30", [0, 1]),
        (pa.array(["a", "b", None], pa.string_view()), "x=b", [1]),
        (pa.array(["a", "b", None]).dictionary_encode(), "x!=a", [1, 2]),
        (pa.array([b"a", b"b", None]), "x=a", [0]),
        (pa.array(["2,5", "3,5", "\\N"]), "x<3", [0]),
        (pa.nulls(3), "x!=1", [0, 1, 2]),
        (pa.array([["a", "b"], None, ["c"]]), "x=B,c", [0, 2]),
        (pa.array([[1, 9], [], [2]]), "x>5", [0]),
        (pa.array([Decimal("1.500"), Decimal("2.250"), None]), "x<2", [0]),
        (pa.array([str(BIG), str(BIG + 1), "NULL"]), f"x>{BIG}", [1]),
    ],
)
def test_typed_columns(save, values, condition, users):
    table = pa.table({"user_id": [0, 1, 2], "cause_id": [1, 1, 1], "x": values})
    for source in (table, save(table, row_group_size=1), save(table, "2", row_group_size=2)):
        assert Read(source, where=condition).users == users


def test_any_column_may_be_tested_and_an_unknown_one_is_refused(save):
    assert Read(save("1,2,view\n3,4,buy\n5,6,buy\n"), where=["3=buy", "1<4"]).rows == [(3, 4)]
    with pytest.raises(InputError, match=r"no column 'evnt'.*'event'.*--where"):
        Read(save(f"{H},event\n1,2,view\n"), where="evnt=view")
    with pytest.raises(InputError, match="'soon' is not one"):
        Read(save({"user_id": [1], "cause_id": [1], "x": [date.today()]}), where="x>soon")


def test_dropped_rows_have_no_say(save, capsys):
    path = save(f"{H},kind,w\n1,2,buy,3\nNULL,1.5,bot,-1\n,4,buy,1\n")
    read = Read(path, where="kind=buy", weight_column="w")
    assert (read.rows, read.values("weight"), read.skipped) == ([(1, 2)], [3], 1)
    assert capsys.readouterr().err == "--where kind=buy left out 1 row.\n"


@pytest.mark.parametrize(
    "options",
    [
        {"where": "event=buy,purchse"},
        {"where": "event=purchse"},
        {"where": "event!=purchse"},
        {"event_weights": "buy=1,purchse=5"},
        {"events": ["buy", "purchse"]},
    ],
)
def test_a_misspelt_value_is_refused_with_those_that_occur(save, options):
    events = ["buy", "cart", "purchase", "buy"]
    text = f"{H},event\n" + "".join(f"1,1,{event}\n" for event in events)
    for path in (save(text), save({"user_id": [1] * 4, "cause_id": [1] * 4, "event": events})):
        message = "has 'purchse'. The column holds 'buy', 'cart', 'purchase'. Correct"
        with pytest.raises(InputError, match=message):
            Read(path, batch_rows=1, event_column="event", **options)


def test_the_values_kept_for_a_warning_are_few(capsys):
    table = pa.table({"user_id": range(5000), "cause_id": [f"c{n}" for n in range(5000)]})
    observed = Read(table, where="cause_id=x").observed
    assert len(json.dumps(observed.to_json())) < 1000
    assert ", ..." in capsys.readouterr().err
    with pytest.raises(InputError, match="no row that passes --where cause_id=x"):
        observed.refuse_empty()


def test_a_value_that_is_only_absent_today_is_not_refused(save):
    assert Read(save(f"{H},s\n1,1,active\n"), where="s!=inactive,draft").users == [1]


def test_a_condition_on_an_id_is_exact(save):
    path = save(f"{H}\n1,a\n2,A\n3,007\n4,7\n5,a|b\n")
    assert Read(path, where="cause_id=a,7").users == [1, 4]


def test_event_names_match_in_any_case(save):
    path = save(f"{H},e\n1,1,VIEW\n2,1,Café\n3,1,other\n")
    weights = Read(path, event_column="e", event_weights="view=1,cafe\u0301=5").values("weight")
    assert weights == [1, 5]
    assert Read(path, event_column="e", events=["View"]).values("event") == ["View", "", ""]


def test_a_condition_with_very_many_values(save):
    path = save(f"{H},x\n1,1,9999\n2,1,10000\n")
    assert Read(path, where="x=" + ",".join(map(str, range(10_000)))).users == [1]
    with pytest.raises(InputError, match="200,000 values, and the limit is 10,000"):
        Read(path, where="x=" + ",".join(map(str, range(200_000))))


DAYS = [datetime(2024, 1, day, tzinfo=UTC) for day in range(1, 7)]


@pytest.mark.parametrize(
    ("times", "time_format", "rows_read"),
    [
        (pa.array(DAYS, pa.timestamp("ns", "UTC")), None, 4),
        (pa.array([day.date() for day in DAYS]), None, 4),
        ([int(day.timestamp()) * 1000 for day in DAYS], "ms", 4),
        ([f"{day:%d/%m/%Y}" for day in DAYS], "%d/%m/%Y", 6),
    ],
)
def test_since_and_until(save, times, time_format, rows_read):
    path = save({"user_id": range(1, 7), "cause_id": [1] * 6, "t": times}, row_group_size=2)
    window = {"since": "2024-01-04", "until": date(2024, 1, 6)}
    read = Read(path, time_column="t", time_format=time_format, **window)
    assert (read.users, read.input.estimated_rows) == ([4, 5], rows_read)
    assert read.values("time") == [day.timestamp() * 10**6 for day in DAYS[3:5]]
    assert read.observed.dropped == {"--since 2024-01-04": 3, "--until 2024-01-06": 1}


def test_a_missing_time_is_dropped_and_a_bad_one_refused(save):
    options = {"time_column": "t", "until": "2025-01-01"}
    read = Read(save(f"{H},t\n1,1,2024-01-01\n2,1,\nTotal,,soon\n"), **options)
    assert (read.users, read.skipped, sum(read.observed.dropped.values())) == ([1], 1, 1)
    with pytest.raises(InputError, match=r"line 3, .*'soon' is not a time"):
        Read(save(f"{H},t\n1,1,2024-01-01\n2,1,soon\n"), **options)


def test_an_age_becomes_a_time_that_holds_for_a_while(monkeypatch):
    def since(age, **options):
        return Settings(time_column="t", since=age, **options).since

    for clock in (DAYS[5].timestamp() + 5400, DAYS[5].timestamp() + 7199):
        monkeypatch.setattr(time, "time", lambda clock=clock: clock)
        assert since("2d") == "2024-01-04T00:00:00+00:00" == since(since("2d"))
        assert since("1h") == "2024-01-06T00:00:00+00:00"
    assert since("1d", now="2011-05-02 10:30") == "2011-05-01T10:30:00+00:00"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "90d"}, "--since needs --time-column"),
        ({"since": "90", "time_column": 1}, "needs a unit"),
        ({"since": "2024-02-01", "until": "2024-01-01", "time_column": 1}, "is not before"),
        ({"event_weights": "a=1"}, "needs --event-column"),
        ({"event_weights": "a", "event_column": 1}, "like view=1"),
        ({"event_weights": "a=1,a=2", "event_column": 1}, "twice"),
        ({"event_weights": "a=-1", "event_column": 1}, "from 0 up"),
    ],
)
def test_bad_options(save, options, message):
    with pytest.raises(InputError, match=message):
        Read(save("1,2\n"), **options)


def test_event_weights(save):
    path = save(f"{H},e,w\n1,1,view,2\n2,1,refund,\n3,1,buy,3\n")
    options = {"event_column": "e", "event_weights": "view=0.5,buy=5"}
    read = Read(path, **options)
    assert (read.users, read.values("weight")) == ([1, 3], [0.5, 5])
    assert read.observed.dropped == {"--event-weights": 1}
    assert Read(path, weight_column="w", **options).values("weight") == [1, 15]


@pytest.mark.parametrize("batch_rows", [1, 10])
def test_a_verdict_keeps_the_rows_and_reads_only_their_ids(save, batch_rows):
    path = save(f"{H},w,t,e\n1,1,,soon,a\n2,1,8,1970-01-02,b\n3,1,3,,c\n")
    columns = {"weight_column": "w", "time_column": "t", "event_column": "e"}
    read = Read(path, 10, batch_rows, [verdict_column("chosen")], where="w>=7", **columns)
    assert (read.users, read.values("chosen")) == ([1, 2, 3], [False, True, False])
    assert (read.values("weight"), read.values("event")) == ([0, 8, 0], ["", "b", ""])
    assert read.values("time") == [0, 86400 * 10**6, 0]


def test_row_groups_that_cannot_match_are_not_read(save):
    columns = {"user_id": range(6), "cause_id": [1] * 6, "e": list("aabbcd")}
    path = save(columns, row_group_size=2)
    start = pq.read_metadata(path).row_group(0).column(0).dictionary_page_offset
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 20 + data[start + 20 :])
    with pytest.raises(InputError, match="Cannot read"):
        Read(path)
    for where, users in [("e=c", [4]), ("e!=a", [2, 3, 4, 5]), ("user_id>=3", [3, 4, 5])]:
        read = Read(path, where=where)
        assert (read.users, read.observed.dropped) == (users, {f"--where {where}": 6 - len(users)})


def test_folders_that_cannot_match_are_not_read(save, tmp_path, capsys):
    save({"user_id": [1.5, 2.5], "cause_id": [1, 1]}, "log/day=2024-01-01/a.parquet")
    save(f"{H}\n1,2\n3\n", "log/day=2024-01-01/b.csv")
    save(f"{H}\n7,8\n", "log/day=2024-01-02/c.csv")
    for options in ({"where": "day>2024-01-01"}, {"time_column": "day", "since": "2024-01-02"}):
        assert Read(tmp_path / "log", **options).rows == [(7, 8)]
        assert "left out 2 rows, and 1 text file by folder name" in capsys.readouterr().err
