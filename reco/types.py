"""Names for the arrays that all layers pass around.

Arrow's own classes (`pa.Table`, `pa.Array`) are used as they are. These aliases say more.
"""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array whose dtype varies. Docstrings give its shape and dtypes."""
Mask: TypeAlias = NDArray[np.bool_]

IdType: TypeAlias = pa.DataType
"""The Arrow type in which ids go back to the user."""
Keys: TypeAlias = pa.Array
"""Ids as `int64` or `large_binary`, which sort as the ids do. See `storage.ids`."""
Key: TypeAlias = int | bytes

Location: TypeAlias = str | os.PathLike[str]
"""A path or a URI, as the user gives it."""
Source: TypeAlias = Location | Sequence[Location] | pa.Table
"""An input: a path, URI or glob, a list of those, an Arrow table, or a pandas or Polars frame."""
