from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs.columns import Column
from reco.inputs.times import parse_time
from reco.matrix.side_files import read_table

MOMENT = datetime(2015, 6, 9, 19, 39, 37, tzinfo=UTC)
SECONDS = 1433878777
MICROSECONDS = SECONDS * 10**6
MIDNIGHT = 1433808000 * 10**6


@pytest.fixture
def read(save):
    """Read one column beside an id: a list of strings from text, an array from Parquet."""

    def values(kind, given, time_format=None):
        if isinstance(given, list):
            path = save("id;value\n" + "".join(f"1;{value}\n" for value in given))
        else:
            path = save({"id": [1] * len(given), "value": given})
        columns = [
            Column("id", "id", None, "id", 1, "--id-column"),
            Column("value", kind, "value", None, None, f"--{kind}-column", time_format),
        ]
        return read_table(path, columns, TextFormat())["value"].to_pylist()

    return values


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["1", " 2.5 ", "1e2", "0", "2,5", "0,125", "+3"], [1, 2.5, 100, 0, 2.5, 0.125, 3]),
        (["1.200", "2,5"], [1200, 2.5]),
        (["1.200", "2.5", "1,200"], [1.2, 2.5, 1200]),
        (["$1,299.00", "$ .5", "$12,34,567"], [1299, 0.5, 1234567]),
        (["1 299,50 €", "1.299 €", "€7"], [1299.5, 1299, 7]),
        (["CHF 1'299.50"], [1299.5]),
        (pa.array([3, 2**60]), [3, 2.0**60]),
        (pa.array([0.5], pa.float32()), [0.5]),
        (pa.array([Decimal("2.50")]), [2.5]),
        (pa.array([True, False]), [1, 0]),
    ],
)
def test_weights(read, given, expected):
    assert read("weight", given) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["1", "-2.5"], "-2.5 is negative"),
        (["1", "inf"], "inf is not finite"),
        (["1", "nan"], "missing"),
        (["1", ""], "missing"),
        (["1", "2", "many", "4"], "'many' is not a number"),
        (["2,5", "2.5", "1.200"], "'1.200' is unclear"),
        (["1.200", "7"], "'1.200' could be a fraction.*--decimal-mark"),
        (["$5", "5 €"], "differ in their currency"),
        (["1,234"], "--decimal-mark"),
        (pa.array([1, None]), "missing"),
        (pa.array([1, -1]), "-1 is negative"),
        (pa.array([MOMENT]), "numbers are needed"),
    ],
)
def test_bad_weights_are_refused_by_name(read, given, message):
    with pytest.raises(InputError, match=rf"column 'value' \(--weight-column\).*{message}"):
        read("weight", given)


def test_the_weight_of_a_skipped_row_is_not_checked(save):
    columns = [Column("id", "id", "1", None, 1, "-i"), Column("w", "weight", "2", None, 2, "-w")]
    table = read_table(save("1,2\n,-5\n"), columns, TextFormat())
    assert table.to_pydict() == {"id": [1], "w": [2.0]}


SPELLINGS = {
    "2015-06-09T19:39:37": MICROSECONDS,
    "2015-06-09 19:39:37": MICROSECONDS,
    "2015-06-09T19:39:37Z": MICROSECONDS,
    "2015-06-09T21:39:37+02:00": MICROSECONDS,
    "2015-06-09 14:39:37 -0500": MICROSECONDS,
    "2015-06-09 19:39:37+00": MICROSECONDS,
    "2015-06-09 19:39:37 UTC": MICROSECONDS,
    "2015-06-09T19:39:37.25": MICROSECONDS + 250_000,
    "2015-06-09T19:39:37.123456789Z": MICROSECONDS + 123_456,
    "2015/06/09T19:39:37": MICROSECONDS,
    "2015/6/9 19:39": MICROSECONDS - 37 * 10**6,
    "2015/06/09": MIDNIGHT,
    "9 Jun 2015": MIDNIGHT,
    "09-JUN-2015 12:00 AM": MIDNIGHT,
    "June 9, 2015 7:39:37 PM": MICROSECONDS,
    "Tue, 09 Jun 2015 19:39:37 GMT": MICROSECONDS,
    "19/06/2015": MIDNIGHT + 10 * 86400 * 10**6,
    "6/19/2015 0:00": MIDNIGHT + 10 * 86400 * 10**6,
    "2015-06-09": MIDNIGHT,
    "1433878777": MICROSECONDS,
    "1433878777.5": MICROSECONDS + 500_000,
    "0": 0,
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_times_as_text(read, text):
    assert read("time", [text]) == [parse_time(text, "--now")] == [SPELLINGS[text]]


@pytest.mark.parametrize("order", [1, -1])
def test_one_column_may_mix_spellings(read, order):
    assert read("time", list(SPELLINGS)[::order]) == list(SPELLINGS.values())[::order]


@pytest.mark.parametrize(
    "kind", [pa.timestamp("ms"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo")]
)
def test_timestamps(read, kind):
    assert read("time", pa.array([MOMENT], kind)) == [MICROSECONDS]


def test_other_stored_times(read):
    assert read("time", pa.array([date(2015, 6, 9)])) == [MIDNIGHT]
    assert read("time", pa.array([SECONDS], pa.int32())) == [MICROSECONDS]
    assert read("time", pa.array(["2015/06/09"]).dictionary_encode()) == [MIDNIGHT]
    assert parse_time(MOMENT, "--now") == MICROSECONDS


@pytest.mark.parametrize(
    ("given", "pattern", "expected"),
    [
        (["09/06/2015", "9/6/2015"], "%d/%m/%Y", [MIDNIGHT] * 2),
        (["6/9/15 7:39:37 PM"], "%m/%d/%y %I:%M:%S %p", [MICROSECONDS]),
        (["09.06.2015 02:00 +0200"], "%d.%m.%Y %H:%M %z", [MIDNIGHT]),
        (pa.array([20150609]), "%Y%m%d", [MIDNIGHT]),
        (["20150609"], "s", [20150609 * 10**6]),
    ],
)
def test_time_format(read, given, pattern, expected):
    assert read("time", given, pattern) == expected


@pytest.mark.parametrize(
    ("given", "pattern", "message"),
    [
        (["01/02/2024 8:26"], None, "--time-format '%d/%m/%Y %H:%M' or --time-format '%m/%d/%Y"),
        (["01/02/03"], None, "day or the month"),
        (["2015-06-09", "2015/02/31"], None, "'2015/02/31' is not a time"),
        (["31/02/2015"], "%d/%m/%Y", "'31/02/2015' does not fit --time-format"),
        (["2015"], "%Q", "does not fit --time-format"),
        (["yesterday"], None, "--time-format"),
        (["20150609"], None, "could be a date or seconds"),
        (["45294.35"], None, "spreadsheet's count of days"),
        (["1433878777000"], None, "milliseconds"),
        (["2015-06-09", ""], None, "missing"),
        (pa.array([MOMENT, None]), None, "missing"),
        (pa.array([float("nan")]), None, "missing"),
    ],
)
def test_unclear_times_are_refused(read, given, pattern, message):
    with pytest.raises(InputError, match=rf"column 'value' \(--time-column\).*{message}"):
        read("time", given, pattern)


@pytest.mark.parametrize("text", ["", "soon", "01/02/2024", "2024-13-01"])
def test_a_typed_time_that_is_none(text):
    with pytest.raises(InputError, match=f"--now: '{text}' is not a time"):
        parse_time(text, "--now")


def test_text(read):
    assert read("text", [" buy ", "007", ""]) == ["buy", "007", ""]
    assert read("text", pa.array([1, None])) == ["1", ""]


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 2)]
)
def test_vectors(read, kind):
    assert read("vector", pa.array([[1, 2.5], [-3, 4]], kind)) == [[1, 2.5], [-3, 4]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pa.array([[1.0], [1.0, 2.0]]), "from 1 to 2 values"),
        (pa.array([[1.0], None]), "missing"),
        (pa.array([[1.0, None]]), "missing"),
        (pa.array([[float("nan")]]), "not finite"),
        (["1 2"], "a vector is a list of floats"),
    ],
)
def test_bad_vectors(read, given, message):
    with pytest.raises(InputError, match=message):
        read("vector", given)
