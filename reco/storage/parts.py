"""The Parquet parts of a result."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from reco.storage import files, ids
from reco.storage.manifest import Part

_ROW_GROUP_ROWS = 1 << 19


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def write_part(uri: str, table: Any, lists: int) -> Part:
    """Write rows that are in their final order, with the id in the first column."""
    buffer = pa.BufferOutputStream()
    pq.write_table(
        table,
        buffer,
        row_group_size=_ROW_GROUP_ROWS,
        use_dictionary=False,
        write_statistics=table.column_names[:1],
    )
    stored = files.write(uri, [buffer.getvalue()])
    first_id = last_id = None
    if len(table):
        column = table.column(0)
        first_id, last_id = (ids.to_text(end)[0].as_py() for end in (column[:1], column[-1:]))
    return Part(files.name_of(uri), first_id, last_id, lists, len(table), stored.size, stored.crc32)
