"""`OUT/lists` opens as it is in the tools that people already use."""

import dask.dataframe
import duckdb
import pandas
import polars
import pyarrow as pa
import pytest

import reco

READERS = {
    "pandas": lambda folder: pandas.read_parquet(folder).to_dict("records"),
    "polars": lambda folder: polars.read_parquet(folder).to_dicts(),
    "duckdb": lambda folder: duckdb.read_parquet(folder).df().to_dict("records"),
    "dask": lambda folder: dask.dataframe.read_parquet(folder).compute().to_dict("records"),
}


@pytest.mark.parametrize("tool", READERS)
@pytest.mark.parametrize("causes", [[-1, 2**53 + 1, -1, 5], ["007", "NA", "007", "é"]])
def test_lists_open_as_they_are(tmp_path, tool, causes):
    source = pa.table({"user_id": [1, 1, 2, 2], "cause_id": causes})
    expected = reco.similar(source, tmp_path / "out", text_ids=True).to_arrow().to_pylist()
    assert len(expected) == 4
    assert READERS[tool](str(tmp_path / "out" / "lists")) == expected
