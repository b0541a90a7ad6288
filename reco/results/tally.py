"""Counting how often each id occurs in a stream."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_LEAST_ROWS_TO_MERGE = 1 << 20


class Tally:
    """Memory follows the number of distinct keys, not the length of the stream."""

    def __init__(self, key_type: Any) -> None:
        self._tables = [pa.table({"key": pa.array([], key_type), "count": pa.array([], "int64")})]

    def add(self, keys: Any) -> None:
        self._tables.append(pa.table(pc.value_counts(keys).flatten(), names=["key", "count"]))
        if sum(map(len, self._tables)) > 2 * len(self._tables[0]) + _LEAST_ROWS_TO_MERGE:
            self._tables = [self._merged()]

    def ranking(self) -> tuple[Any, NDArray[np.int64]]:
        """The keys and their counts: most frequent first, then in key order."""
        table = self._merged().sort_by([("count", "descending"), ("key", "ascending")])
        return table["key"].combine_chunks(), table["count"].to_numpy()

    def _merged(self) -> Any:
        groups = pa.concat_tables(self._tables).group_by("key", use_threads=False)
        return groups.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})
