import pytest

import reco
from reco.storage.destination import RESULT_FILES, refuse_overlap
from tests import oracle


@pytest.mark.parametrize("root", ["/no/such", "s3://bucket"])
@pytest.mark.parametrize(
    ("source", "out", "refusal"),
    [
        ("data", "data/out", "is inside the input"),
        ("data/*", "data/out", "is inside the input"),
        ("data/**/*.parquet", "data/out", "is inside the input"),
        ("data/**/*.parquet", "data", "is inside the input"),
        ("data/*/*/*.parquet", "data/out", "is inside the input"),
        ("out/lists", "out", "would be replaced"),
        ("out/lists/*.parquet", "out", "would be replaced"),
        ("out/_reco_work/rows.csv", "out", "would be replaced"),
        ("data/*.parquet", "data/out", None),
        ("data/**/*.csv", "data/out", None),
        ("data", "data/_out", None),
        ("data", "data-out", None),
        ("out/rows.csv", "out", None),
    ],
)
def test_a_result_folder_against_an_input(root, source, out, refusal):
    arguments = f"{root}/{out}", [f"{root}/{source}"], RESULT_FILES
    if refusal:
        with pytest.raises(reco.InputError, match=refusal):
            refuse_overlap(*arguments)
    else:
        assert refuse_overlap(*arguments) is None


def test_one_file_against_an_input(tmp_path):
    (data := tmp_path / "export [1]").mkdir()
    (tmp_path / "link").symlink_to(data)
    out = f"{tmp_path}/link/lists.csv"
    refuse_overlap(out, [f"{tmp_path}/link/*.parquet"])
    for source, refusal in [(data, "inside the input"), (data / "lists.csv", "would be replaced")]:
        with pytest.raises(reco.InputError, match=refusal):
            refuse_overlap(out, [str(source)])


@pytest.mark.parametrize("inner", ["lists", "lists/sub", "lists/a/b", "_reco_work/sub"])
def test_no_job_writes_among_the_files_of_another_result(tmp_path, inner):
    rows = oracle.table_of([(1, 1), (1, 2)])
    expected = reco.similar(rows, tmp_path).to_arrow()
    with pytest.raises(reco.InputError, match="is part of the result"):
        reco.similar(rows, tmp_path / inner)
    assert reco.similar(rows, tmp_path / "beside/lists").to_arrow() == expected
    assert reco.open(tmp_path).to_arrow() == expected
