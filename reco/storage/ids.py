"""Ids of any type, and the two forms that reco computes with.

An *id type* is the Arrow type in which ids go back to the user: an integer, a decimal of scale 0,
text, bytes or a UUID. A *key* is an id as `int64` or `large_binary`, and keys sort as their ids do.
"""

import re
import uuid
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.storage import buffers
from reco.types import IdType, Key, Keys

_SIGN_BIT = np.uint64(1 << 63)
_INT64_DIGITS = 18
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,37})(\.0*)?")
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def is_numeric(id_type: IdType) -> bool:
    return bool(pa.types.is_integer(id_type) or pa.types.is_decimal(id_type))


def is_text(id_type: IdType) -> bool:
    return id_type in (pa.string(), pa.large_string(), pa.string_view())


def _is_wide(id_type: IdType) -> bool:
    """Whether these are numbers that 64 bits may not hold."""
    return bool(pa.types.is_decimal(id_type) and id_type.precision > _INT64_DIGITS)


def key_type(id_type: IdType) -> pa.DataType:
    return pa.int64() if is_numeric(id_type) and not _is_wide(id_type) else pa.large_binary()


def common_type(id_types: Iterable[IdType]) -> IdType:
    """The one type of a column whose pieces were read as these types. It holds all their ids."""
    distinct = set(id_types) - {pa.null()}
    if len(distinct) == 1:
        return distinct.pop()
    if all(map(is_numeric, distinct)):
        return _common_number(distinct)
    if distinct == {pa.uuid(), pa.binary(16)}:
        return pa.uuid()
    if all(is_numeric(each) or is_text(each) or each == pa.uuid() for each in distinct):
        return pa.string()
    return pa.binary()


def _common_number(distinct: set[IdType]) -> IdType:
    if any(map(_is_wide, distinct)):
        return pa.decimal128(38, 0)
    if pa.uint64() not in distinct:
        return pa.int64()
    unsigned = all(map(pa.types.is_unsigned_integer, distinct))
    return pa.uint64() if unsigned else pa.decimal128(20, 0)


def to_keys(ids: pa.Array | pa.ChunkedArray, id_type: IdType) -> Keys:
    """Keys of an array without nulls, whose own type went into `common_type` to give `id_type`."""
    if len(ids) == 0:
        return pa.nulls(0, key_type(id_type))
    ids = buffers.whole(ids)
    if pa.types.is_dictionary(ids.type):
        ids = ids.dictionary_decode()
    if id_type == pa.uint64():
        return buffers.from_numpy((buffers.to_numpy(ids.cast(id_type)) ^ _SIGN_BIT).view(np.int64))
    if _is_wide(id_type):
        # Most significant byte first, and the sign flipped: then bytes sort as the numbers do.
        rows = buffers.to_rows(ids.cast(pa.decimal128(38, 0)))[:, ::-1].copy()
        rows[:, 0] ^= 0x80
        ids = buffers.from_rows(rows, pa.binary(16))
    elif ids.type == pa.uuid():
        ids = to_text(ids) if is_text(id_type) else ids.storage
    elif is_numeric(ids.type) and not is_numeric(id_type):
        ids = ids.cast(pa.large_string())
    return ids if ids.type == key_type(id_type) else ids.cast(key_type(id_type))


def from_keys(keys: Keys, id_type: IdType) -> pa.Array:
    """The ids of these keys. A null stays null."""
    keys = buffers.whole(keys)
    if id_type == pa.uint64():
        flipped = buffers.from_numpy(buffers.to_numpy(keys).view(np.uint64) ^ _SIGN_BIT)
        return _with_nulls_of(keys, flipped)
    if _is_wide(id_type):
        rows = buffers.to_rows(keys.cast(pa.binary(16)))[:, ::-1].copy()
        rows[:, -1] ^= 0x80
        return _with_nulls_of(keys, buffers.from_rows(rows, id_type))
    if pa.types.is_decimal(id_type):
        keys = keys.cast(pa.decimal128(38, 0))  # Arrow casts int64 only to 19 digits or more.
    if id_type == pa.uuid():
        return pa.ExtensionArray.from_storage(id_type, keys.cast(pa.binary(16)))
    return keys if keys.type == id_type else keys.cast(id_type)


def _with_nulls_of(original: pa.Array, converted: pa.Array) -> pa.Array:
    if not original.null_count:
        return converted
    validity = original.is_valid().buffers()[1]
    return pa.Array.from_buffers(converted.type, len(converted), [validity, converted.buffers()[1]])


def to_text(ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Ids as people type them: numbers in decimal, UUIDs with hyphens, other bytes in hex."""
    ids = buffers.whole(ids)
    if is_numeric(ids.type) or is_text(ids.type):
        return ids.cast(pa.string())
    if ids.type == pa.uuid():
        rows = buffers.to_rows(ids.storage)
        digits = _HEX_DIGITS[np.stack([rows >> 4, rows & 15], axis=2).reshape(-1, 32)]
        spelled = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
        return _with_nulls_of(ids, buffers.from_rows(spelled, pa.binary(36))).cast(pa.string())
    return pa.array([v if v is None else v.hex() for v in ids.to_pylist()], pa.string())


def spelled(ids: pa.Array | pa.ChunkedArray) -> list[str]:
    """`to_text` for a few ids. Integers do without Arrow's functions, which are slow to load."""
    return list(map(str, (ids if pa.types.is_integer(ids.type) else to_text(ids)).to_pylist()))


def parse_key(value: object, id_type: IdType) -> Key:
    """The key of one id, given as a Python value or as `to_text` writes it."""
    try:
        if is_numeric(id_type):
            return _number_key(value, id_type)
        if isinstance(value, bytes):
            return value
        if id_type == pa.uuid():
            return uuid.UUID(str(value)).bytes
        if is_text(id_type):
            return str(value).encode()
        return value.bytes if isinstance(value, uuid.UUID) else bytes.fromhex(_hex_digits(value))
    except ValueError:
        raise InputError(f"{value!r} cannot be an id here: the ids are {id_type}.") from None


def in_order(first: Key, second: Key) -> bool:
    """Whether `first <= second`, for two keys of one id type."""
    return first <= second  # type: ignore[operator]


def _hex_digits(value: object) -> str:
    return str(value).replace("-", "")


def _number_key(value: object, id_type: IdType) -> Key:
    # Not int(value): that would take 007, 1_000 and 7.5 for other ids.
    found = _WHOLE_NUMBER.fullmatch(str(value).strip())
    if not found or (found[2] and abs(int(found[1])) >= 1 << 53):
        raise ValueError
    if _is_wide(id_type):
        return (int(found[1]) + (1 << 127)).to_bytes(16, "big")
    key = int(found[1]) - (1 << 63) * bool(id_type == pa.uint64())
    if not -(1 << 63) <= key < 1 << 63:
        raise ValueError
    return key


def type_name(id_type: IdType) -> str:
    """A name for the manifest, which `type_named` reads back."""
    return "uuid" if id_type == pa.uuid() else str(id_type)


def type_named(name: str) -> IdType:
    if name == "uuid":
        return pa.uuid()
    if found := re.fullmatch(r"decimal128\((\d+), (\d+)\)", name):
        return pa.decimal128(*map(int, found.groups()))
    if found := re.fullmatch(r"fixed_size_binary\[(\d+)\]", name):
        return pa.binary(int(found[1]))
    return pa.type_for_alias(name)
