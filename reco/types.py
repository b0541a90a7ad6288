"""Names for the arrays that all layers pass around.

Arrow's own classes (`pa.Table`, `pa.Array`) are used as they are. These aliases say more.
"""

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
