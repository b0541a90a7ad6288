"""The Parquet parts of a result."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from reco.storage import files, ids
from reco.storage.manifest import Part

_ROW_GROUP_ROWS = 1 << 19


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def write_part(uri: str, table: pa.Table, lists: int) -> Part:
    """Write rows that are in their final order, with the id in the first column."""
    # Columns that are declared never null skip a third of the writer's work.
    schema = pa.schema([field.with_nullable(field.name == "because") for field in table.schema])
    # Not Arrow's buffer: it grows into fresh pages, where this reuses those the kernel has freed.
    buffer = io.BytesIO()
    pq.write_table(
        pa.Table.from_arrays(table.columns, schema=schema),
        buffer,
        row_group_size=_ROW_GROUP_ROWS,
        write_batch_size=1 << 14,
        use_dictionary=False,
        compression={field.name: _compression(field, schema) for field in schema},
        write_statistics=table.column_names[:1],
    )
    stored = files.write(uri, [buffer.getbuffer()])
    first_id = last_id = None
    if len(table):
        column = table.column(0)
        first_id, last_id = ids.spelled(column[:1]) + ids.spelled(column[-1:])
    return Part(files.name_of(uri), first_id, last_id, lists, len(table), stored.size, stored.crc32)


def _compression(field: pa.Field, schema: pa.Schema) -> str:
    """Scores and numeric neighbours are near random: Snappy would cost much and save little."""
    is_neighbour = field.name == schema.names[1]
    noisy = field.name == "score" or (is_neighbour and pa.types.is_integer(field.type))
    return "none" if noisy else "snappy"
