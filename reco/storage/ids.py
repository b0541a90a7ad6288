"""Ids of any type, and the two forms that reco computes with.

An *id type* is the Arrow type in which ids go back to the user. A *key* is an id as `int64` or
`large_binary`, and keys sort as their ids do.
"""

import re
import uuid
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from reco.errors import InputError

_SIGN_BIT = np.uint64(1 << 63)


def is_numeric(id_type: Any) -> bool:
    return bool(pa.types.is_integer(id_type) or pa.types.is_decimal(id_type))


def key_type(id_type: Any) -> Any:
    return pa.int64() if is_numeric(id_type) else pa.large_binary()


def common_type(id_types: Iterable[Any]) -> Any:
    """The one type of a column whose pieces were read as these types."""
    distinct = set(id_types)
    if len(distinct) == 1:
        return distinct.pop()
    return pa.int64() if all(map(is_numeric, distinct)) else pa.string()


def to_keys(ids: Any, id_type: Any) -> Any:
    """Keys of an array without nulls, whose own type went into `common_type` to give `id_type`."""
    if id_type == pa.uint64():
        return pa.array((ids.cast(id_type).to_numpy() ^ _SIGN_BIT).view(np.int64))
    if isinstance(ids, pa.ExtensionArray):
        ids = ids.storage
    if is_numeric(ids.type) and not is_numeric(id_type):
        ids = ids.cast(pa.large_string())
    return ids.cast(key_type(id_type))


def from_keys(keys: Any, id_type: Any) -> Any:
    if id_type == pa.uint64():
        return pa.array(keys.to_numpy().view(np.uint64) ^ _SIGN_BIT)
    if id_type == pa.uuid():
        return pa.ExtensionArray.from_storage(id_type, keys.cast(pa.binary(16)))
    return keys.cast(id_type)


def to_text(ids: Any) -> Any:
    """Ids as people type them: numbers in decimal, UUIDs with hyphens, other bytes in hex."""
    if is_numeric(ids.type) or ids.type in (pa.string(), pa.large_string()):
        return ids.cast(pa.string())
    values = ids.to_pylist()
    texts = [v if v is None else v.hex() if isinstance(v, bytes) else str(v) for v in values]
    return pa.array(texts, pa.string())


def parse_key(value: Any, id_type: Any) -> int | bytes:
    """The key of one id, given as a Python value or as `to_text` writes it."""
    try:
        if is_numeric(id_type):
            return int(re.sub(r"\.0*$", "", str(value))) - (1 << 63) * (id_type == pa.uint64())
        if isinstance(value, bytes):
            return value
        if id_type == pa.uuid():
            return uuid.UUID(str(value)).bytes
        if id_type in (pa.string(), pa.large_string()):
            return str(value).encode()
        return bytes.fromhex(str(value))
    except ValueError:
        raise InputError(f"{value!r} cannot be an id here: the ids are {id_type}.") from None


def type_name(id_type: Any) -> str:
    """A name for the manifest, which `type_named` reads back."""
    return "uuid" if id_type == pa.uuid() else str(id_type)


def type_named(name: str) -> Any:
    if name == "uuid":
        return pa.uuid()
    if found := re.fullmatch(r"decimal128\((\d+), (\d+)\)", name):
        return pa.decimal128(*map(int, found.groups()))
    if found := re.fullmatch(r"fixed_size_binary\[(\d+)\]", name):
        return pa.binary(int(found[1]))
    return pa.type_for_alias(name)
