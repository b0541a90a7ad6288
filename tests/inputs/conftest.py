import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def save(tmp_path):
    """Write text, bytes, or columns as Parquet, below a temporary folder."""

    def write(content, name=None, **parquet_options):
        is_text = isinstance(content, str | bytes)
        path = tmp_path / (name or ("input.csv" if is_text else "input.parquet"))
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_text:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            pq.write_table(pa.table(content), path, **parquet_options)
        return path

    return write
