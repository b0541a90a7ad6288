import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.errors import InputError
from reco.inputs.id_values import MAX_ID_BYTES, typed_ids
from tests.inputs.reading import Read, rows_of

pytestmark = pytest.mark.slow

SOME_UUID = uuid.UUID("0b1f4c1e-9a77-4c0e-8d53-2f6a1c9e7b10")


@pytest.fixture
def typed(save):
    return lambda *items: save("user_id;cause_id\n" + "".join(f"1;{item}\n" for item in items))


@pytest.fixture
def stored(save):
    def write(*arrays):
        tables = [{"user_id": [1] * len(array), "cause_id": array} for array in arrays]
        return [save(table, f"{at}.parquet") for at, table in enumerate(tables)]

    return write


def items_of(source):
    return [item for _, item in rows_of(source)]


@pytest.mark.parametrize(
    "odd",
    [
        *[
            "007",
            "00",
            "-0",
            "-007",
            "+7",
            "0x10",
            "0X7",
            "true",
            "1_000",
            "٧",
        ],
        *["18446744073709551623", "9223372036854775808", "-9223372036854775809", "1,000"],
    ],
)
def test_what_only_looks_like_a_number_stays_as_typed(typed, odd):
    assert items_of(typed(7, 0, odd, -7, 16)) == ["7", "0", odd, "-7", "16"]


def test_the_whole_range_of_integers(typed):
    numbers = [0, -1, 2**53 + 1, 2**63 - 1, -(2**63)]
    assert items_of(typed(*numbers)) == numbers


def test_whole_floats_are_integers(typed):
    assert items_of(typed("17850.0", "-100.00", "0.0", 5)) == [17850, -100, 0, 5]
    assert items_of(typed(f"{2**53 - 1}.0")) == [2**53 - 1]
    assert items_of(typed("17850.0", "a.0", 17850)) == ["17850", "a.0", "17850"]


@pytest.mark.parametrize("piece_rows", [1, 1000])
@pytest.mark.parametrize(
    "bad", ["1.5", "07.0", ".5", "1e3", "1.23457E+11", "1,23457E+11", f"{2**53}.0"]
)
def test_fractions_are_refused_unless_the_column_is_text(typed, bad, piece_rows):
    with pytest.raises(
        InputError, match=r"input.csv, column 'cause_id': .* is a fraction"
    ) as error:
        Read(typed(*[7] * 70, "", bad, 8), piece_rows)
    assert bad in str(error.value)
    assert items_of(typed(7, bad, "word")) == ["7", bad, "word"]
    assert Read(typed(*[bad] * 70, "word"), piece_rows).items == [bad] * 70 + ["word"]


def test_a_fraction_in_a_skipped_row_does_no_harm(save):
    assert rows_of(save("user_id,cause_id\n1,2\n,2.5\n3,4\n")) == [(1, 2), (3, 4)]


def test_text_in_a_skipped_row_does_not_turn_the_column_to_text(save):
    assert rows_of(save("user_id,cause_id\n1,2\n3,4\nTotal,\n")) == [(1, 2), (3, 4)]


@given(st.lists(st.text("-+0179xe", min_size=1, max_size=4), min_size=1, max_size=4))
def test_no_id_turns_into_another(texts):
    assert typed_ids(pa.array(texts)).array.cast(pa.string()).to_pylist() == texts


@pytest.mark.parametrize("other", [7, "a"])
def test_missing_text(typed, other):
    read = Read(typed("", "\\N", other, '""', "  "), piece_rows=2)
    assert (read.items, read.skipped) == ([other], 4)


def test_numbers_that_turn_to_text_after_a_million_rows(save):
    read = Read(save("1,7\n" * 1_000_000 + "1,007\n"), 400_000, 100_000)
    assert (read.item_type, set(read.items), read.items[-1]) == (pa.string(), {"7", "007"}, "007")


def test_the_limit_on_an_id(typed, stored):
    assert items_of(typed("x" * MAX_ID_BYTES)) == ["x" * MAX_ID_BYTES]
    long = "x" * (MAX_ID_BYTES + 1)
    for source in (typed(long), stored(pa.array(["a", long]))):
        with pytest.raises(InputError, match="4,097 bytes, and the limit is 4,096"):
            Read(source)


@pytest.mark.parametrize(
    "array",
    [
        pa.array([-5, 7], pa.int8()),
        pa.array([-5, 7], pa.int32()),
        pa.array([2**32 - 1, 7], pa.uint32()),
        pa.array([5, 7], pa.uint64()),
        pa.array([2**64 - 1, 7], pa.uint64()),
        pa.array([Decimal(-5), Decimal(7)], pa.decimal128(10, 0)),
        pa.array([Decimal(-(10**37)), Decimal(7)], pa.decimal128(38, 0)),
        pa.array(["007", " 7 ", "7.0", "1.5", "NZ"]),
        pa.array(["a", "b"], pa.large_string()),
        pa.array([b"\xff\0", b"b"]),
        pa.array([b"\xff\0", b"ab"], pa.binary(2)),
        pa.array([SOME_UUID.bytes, bytes(16)], pa.uuid()),
    ],
    ids=lambda array: str(array.type),
)
def test_stored_ids_keep_their_type(stored, array):
    read = Read(stored(array, pa.concat_arrays([pa.nulls(1, array.type), array])), batch_rows=2)
    assert (read.item_type, read.items, read.skipped) == (array.type, array.to_pylist() * 2, 1)


@pytest.mark.parametrize(
    ("arrays", "items", "id_type"),
    [
        ([pa.array(["a", None, "", "\\N", "a"]).dictionary_encode()], ["a", "a"], pa.string()),
        ([pa.array(["a", None], pa.string_view())], ["a"], pa.large_string()),
        ([pa.array([17850.0, float("nan"), None, -0.0])], [17850, 0], pa.int64()),
        ([pa.array([Decimal("7.00")], pa.decimal128(9, 2))], [7], pa.decimal128(7, 0)),
        ([pa.array([1], pa.int16()), pa.array([2**40])], [1, 2**40], pa.int64()),
        ([pa.array([1], pa.uint64()), pa.array([-2], pa.int8())], [1, -2], pa.int64()),
        ([pa.array([2**63], pa.uint64()), pa.array([2], pa.uint8())], [2**63, 2], pa.uint64()),
        ([pa.array([2**63], pa.uint64()), pa.array([-2])], [2**63, -2], pa.decimal128(20, 0)),
        ([pa.array([7]), pa.array(["007"])], ["7", "007"], pa.string()),
        ([pa.array([7], pa.int32()), pa.nulls(2), pa.nulls(1, pa.string())], [7], pa.int32()),
        (
            [pa.array([SOME_UUID.bytes], pa.uuid()), pa.array([str(SOME_UUID)])],
            [str(SOME_UUID)] * 2,
            pa.string(),
        ),
    ],
)
def test_stored_ids_that_change_type(stored, arrays, items, id_type):
    paths = stored(*arrays)
    assert (Read(paths).item_type, items_of(paths)) == (id_type, items)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (pa.array([1.0, 1.5]), "1.5 is a fraction"),
        (pa.array([2.0**53]), "too large to be exact"),
        (pa.array([2.0**24], pa.float32()), "limit is 16,777,215"),
        (pa.array([float("inf")]), "inf is"),
        (pa.array([Decimal("1.00"), Decimal("1.50")]), "1.50 is not a whole number"),
        (pa.array([True]), "holds bool"),
        (pa.array([{"a": 1}]), "holds struct"),
    ],
)
def test_stored_values_that_are_no_ids(stored, array, message):
    with pytest.raises(InputError, match=f"0.parquet, row ., column 'cause_id'.*{message}"):
        Read(stored(array))
