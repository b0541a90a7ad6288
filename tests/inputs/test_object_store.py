import gzip

import pytest

from reco.errors import InputError
from reco.storage import files
from tests.inputs.reading import Read, rows_of
from tests.s3_server import READER_KEY, READER_SECRET, s3, s3_server  # noqa: F401


def test_every_format_from_an_object_store(s3, save):  # noqa: F811
    for name, content in {
        "a.csv": b'user_id,cause_id,note\n1,2,"a\nb"\n3,4,c\n5,6,d\n',
        "b.csv.gz": gzip.compress(b"7,8\n"),
        "cause_id=10/part.parquet": save({"user_id": [9]}).read_bytes(),
        "_SUCCESS": b"done",
    }.items():
        files.write(files.join(s3, name), [content])

    assert rows_of(s3) == [(1, 2), (3, 4), (5, 6), (7, 8), (9, 10)]
    assert rows_of(f"{s3}/*.gz") == [(7, 8)]
    assert rows_of(f"{s3}/**/*.parquet") == [(9, 10)]
    with pytest.raises(InputError, match=f"no file or folder {s3}/nope"):
        Read(f"{s3}/nope")

    with_keys = s3.replace("://", f"://{READER_KEY}:{READER_SECRET}@")
    assert Read(f"{with_keys}/*.gz").input.sources == [f"{s3}/*.gz"]
    with pytest.raises(InputError, match=f"^{s3}/a.csv has no column 'buyer'"):
        Read(with_keys, user_column="buyer")


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_lake_table_in_an_object_store(s3, log):  # noqa: F811
    files.write(files.join(s3, log), [b"{}"])
    files.write(files.join(s3, "data/day=1/a.csv"), [b"1,2\n"])
    with pytest.raises(InputError, match="may hold rows that were deleted"):
        Read(f"{s3}/data")
