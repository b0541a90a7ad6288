"""Columns of one length, where some are Arrow arrays of keys and the others NumPy arrays."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from reco.storage import keys
from reco.types import Array, Keys

Columns: TypeAlias = dict[str, Keys | Array]


def take(columns: Columns, rows: Array) -> Columns:
    return {
        name: array.take(rows, axis=0) if isinstance(array, np.ndarray) else keys.take(array, rows)
        for name, array in columns.items()
    }


def concatenate(parts: Sequence[Columns]) -> Columns:
    return {
        name: (np.concatenate if isinstance(array, np.ndarray) else pa.concat_arrays)(
            [part[name] for part in parts]
        )
        for name, array in parts[0].items()
    }
