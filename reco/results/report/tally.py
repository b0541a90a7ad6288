"""Counting how often each id occurs in a stream."""

import pyarrow as pa
import pyarrow.compute as pc

from reco.types import Array, Keys

_LEAST_BYTES_TO_MERGE = 16 << 20


class Tally:
    """Memory follows the number of distinct keys, not the length of the stream."""

    def __init__(self, key_type: pa.DataType) -> None:
        self._tables = [pa.table({"key": pa.array([], key_type), "count": pa.array([], "int64")})]

    def add(self, keys: Keys) -> None:
        self._tables.append(pa.table(pc.value_counts(keys).flatten(), names=["key", "count"]))
        merged, *waiting = (table.nbytes for table in self._tables)
        if sum(waiting) > merged + _LEAST_BYTES_TO_MERGE:
            self._tables = [self._merged()]

    def ranking(self) -> tuple[Keys, Array]:
        """The keys and their counts: most frequent first, then in key order."""
        table = self._merged().sort_by([("count", "descending"), ("key", "ascending")])
        return table["key"].combine_chunks(), table["count"].to_numpy()

    def _merged(self) -> pa.Table:
        groups = pa.concat_tables(self._tables).group_by("key", use_threads=False)
        return groups.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})
