"""A batch is bounded by its decoded bytes, however small the file is."""

import uuid

import numpy as np
import pyarrow as pa
import pytest

from reco.config.reading import MembershipFormat
from reco.errors import InputError
from reco.inputs import batches as sizes
from reco.inputs import parquet
from reco.inputs.columns import columns_of
from reco.inputs.source import open_input
from reco.matrix.side_files import id_batches

LIMIT = 1 << 20
ROWS = 20_000


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sizes, "BATCH_BYTES", LIMIT)
    monkeypatch.setattr("reco.inputs.batches.BATCH_BYTES", LIMIT)


@pytest.fixture(params=[0, 1 << 30], ids=["large chunks", "small chunks"])
def chunk_sizes(request, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_DICTIONARY_CHUNK_BYTES", request.param)


def batches_of(source, **options):
    settings = MembershipFormat(**options)
    pieces = open_input(source, columns_of(settings), settings).pieces
    return (batch for piece in pieces for batch in piece.read(1 << 17))


def assert_bounded(source, **options):
    before, rows = pa.total_allocated_bytes(), 0
    for batch in batches_of(source, **options):
        rows += batch.rows
        assert sum(array.nbytes for array in batch.arrays.values()) < 1.1 * LIMIT
        assert pa.total_allocated_bytes() - before < 8 * LIMIT
    assert rows == ROWS


def long_ids(kind=pa.string()):  # noqa: B008
    """20 MB once decoded. The first rows are short, and so say nothing of the rest."""
    codes = np.where(np.arange(ROWS) < 100, 0, np.arange(ROWS) % 2 + 1)
    return pa.DictionaryArray.from_arrays(codes, pa.array(["a", "b" * 1000, "c" * 1000], kind))


@pytest.mark.parametrize(
    "options",
    [{}, {"use_dictionary": False, "column_encoding": {"cause_id": "DELTA_BYTE_ARRAY"}}],
    ids=["dictionary", "prefixes"],
)
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()], ids=str)
def test_parquet(save, chunk_sizes, options, kind):
    causes = long_ids(kind).dictionary_decode()
    path = save({"user_id": np.arange(ROWS), "cause_id": causes}, **options)
    assert_bounded(path)
    assert pa.concat_arrays([batch.arrays["item"] for batch in batches_of(path)]) == causes


def test_frames_and_categories(save):
    plain = long_ids().dictionary_decode()
    for causes in (long_ids(), plain, plain.cast(pa.string_view())):
        assert_bounded(pa.table({"user_id": np.arange(ROWS), "cause_id": causes}))
    assert_bounded(save({"user_id": np.arange(ROWS), "cause_id": long_ids()}))


def test_an_id_that_is_written_once_for_many_rows(save):
    assert_bounded(save("u" * 1000 + " 7" * ROWS), layout="adjacency")
    assert_bounded(save({"user_id": np.arange(ROWS)}, f"cause_id={'c' * 200}/part.parquet"))


def test_a_huge_id_is_refused_before_it_is_expanded(save, chunk_sizes):
    huge = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 2**20])
    path = save({"user_id": np.arange(50_000), "cause_id": huge}, store_schema=False)
    for batches in (batches_of(path), id_batches(path, pa.string(), heading="cause_id")):
        with pytest.raises(InputError, match="1,048,576 bytes, and the limit is 4,096"):
            next(batches)


def test_a_file_of_ids_is_streamed(save):
    listed = [uuid.UUID(int=number * 3**60) for number in range(60_000)]
    batches = list(id_batches(save("\n".join(map(str, listed))), pa.uuid()))
    assert len(batches) > 1
    assert [key for keys in batches for key in keys.to_pylist()] == [each.bytes for each in listed]
