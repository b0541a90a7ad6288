"""Columns of rows, where some are Arrow arrays of keys and the others NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.types import Array


def taken(columns: Mapping[str, Any], rows: Array) -> dict[str, Any]:
    return {
        name: column.take(rows, axis=0)
        if isinstance(column, np.ndarray)
        else keys.take(column, rows)
        for name, column in columns.items()
    }


def joined(arrays: Sequence[Any]) -> Any:
    return np.concatenate(arrays) if isinstance(arrays[0], np.ndarray) else pa.concat_arrays(arrays)


def joined_columns(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: joined([part[name] for part in parts]) for name in parts[0]}
