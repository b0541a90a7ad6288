import itertools
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from reco.errors import InputError
from reco.storage import ids

UUIDS = [uuid.UUID(int=5), uuid.UUID("fb1f4c1e-9a77-4c0e-8d53-2f6a1c9e7b10")]
ASCENDING = [
    pa.array([-128, 0, 127], pa.int8()),
    pa.array([-(2**63), -1, 2**63 - 1]),
    pa.array([0, 2**32 - 1], pa.uint32()),
    pa.array([0, 2**63 - 1, 2**63, 2**64 - 1], pa.uint64()),
    pa.array(map(Decimal, [-5, 0, 10**18 - 1]), pa.decimal128(18, 0)),
    pa.array(map(Decimal, [1 - 10**38, -256, -1, 0, 255, 256, 10**38 - 1]), pa.decimal128(38, 0)),
    pa.array(["007", "7", "a", "é"]),
    pa.array(["a", "b"], pa.large_string()),
    pa.array(["a", "b"], pa.string_view()),
    pa.array([b"\0", b"\0\0", b"\xff"]),
    pa.array([each.bytes for each in UUIDS], pa.binary(16)),
    pa.array([each.bytes for each in UUIDS], pa.uuid()),
]
every_type = pytest.mark.parametrize("array", ASCENDING, ids=lambda array: str(array.type))


@every_type
def test_keys_sort_as_ids_do_and_turn_back(array):
    keys = ids.to_keys(array, array.type)
    assert keys.type == ids.key_type(array.type)
    assert keys.to_pylist() == sorted(set(keys.to_pylist()))
    assert ids.from_keys(keys, array.type).equals(array)
    assert ids.to_keys(pa.chunked_array([array[:1], array[1:]]), array.type).equals(keys)
    assert ids.from_keys(ids.to_keys(array[1:], array.type), array.type).equals(array[1:])
    assert ids.from_keys(ids.to_keys(array[:0], array.type), array.type).equals(array[:0])


@every_type
def test_a_null_stays_null(array):
    keys = ids.to_keys(array, array.type).take(pa.array([0, None, 1]))[1:]
    back = ids.from_keys(keys, array.type)
    assert back.to_pylist() == [None, array[1].as_py()]
    assert ids.to_text(back).to_pylist() == [None, ids.to_text(array)[1].as_py()]


@every_type
def test_values_and_their_text_parse_to_keys(array):
    keys = ids.to_keys(array, array.type).to_pylist()
    for values in (array.to_pylist(), ids.to_text(array).to_pylist()):
        assert [ids.parse_key(value, array.type) for value in values] == keys


@every_type
def test_type_names(array):
    assert ids.type_named(ids.type_name(array.type)) == array.type


def test_any_two_types_have_a_common_one_that_loses_no_id():
    for pair in itertools.combinations(ASCENDING, 2):
        common = ids.common_type(array.type for array in pair)
        for array in pair:
            back = ids.from_keys(ids.to_keys(array, common), common).to_pylist()
            assert len(set(back)) == len(array)
            if ids.is_numeric(common):
                assert back == array.to_pylist()
            elif ids.is_text(common):
                assert back == [str(value) for value in array.to_pylist()]


def test_dictionary_arrays():
    assert ids.to_keys(pa.array([5, 5]).dictionary_encode(), pa.int64()).to_pylist() == [5, 5]


def test_a_whole_float_is_its_integer():
    assert ids.parse_key("17850.0", pa.int32()) == ids.parse_key(17850.0, pa.int32()) == 17850


@pytest.mark.parametrize(
    ("value", "id_type"),
    [
        *((v, pa.int64()) for v in ["007", "1_0", "+7", "7.5", "a", "", True, 2**63, 2.0**53]),
        (-1, pa.uint64()),
        ("word", pa.uuid()),
        ("word", pa.binary()),
    ],
)
def test_what_cannot_be_an_id(value, id_type):
    with pytest.raises(InputError, match="cannot be an id here"):
        ids.parse_key(value, id_type)
