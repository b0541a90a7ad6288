import reco
from reco.storage import files
from tests.oracle import listed, rows_of, table_of
from tests.s3_server import s3, s3_server  # noqa: F401


def test_lists_and_previous_in_a_bucket(s3):  # noqa: F811
    shop, out = table_of(rows_of(A={1, 2}, B={1, 2}, C={2})), f"{s3}/nightly"
    for of, because in (("users", 2), ("causes", "A")):
        lists = f"{s3}/{of}"
        reco.similar(shop, lists, of=of, measure="rp3beta")
        result = reco.recommend(shop, out, lists=lists, previous=out, workers=2)
        assert [(row[0], row[1], row[4]) for row in listed(result)] == [(1, "C", because)]
    result = reco.recommend(table_of([(7, "C")]), out, lists=lists, previous=out, top=1)
    assert [row[:2] for row in listed(result)] == [(1, "C"), (7, "A")]
    assert not files.list_files(f"{out}/_reco_work")
