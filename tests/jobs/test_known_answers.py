"""Published and independently computed figures, and another library's own answers."""

import csv
import importlib.util

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests.oracle import listed
from tests.small_limits import squeezed


def accuracy(data, folder, at, similar, **options):
    reco.similar(data / "train.parquet", folder / "lists", **similar)
    result = reco.recommend(
        data / "train.parquet", folder / "out", lists=folder / "lists", top=at, **options
    )
    return result.evaluate(data / "test.parquet", at=at)


def test_citeulike_recall(reference_data, tmp_path):
    similar = {"measure": "jaccard", "top": 612, "shrink": 93}
    figures = accuracy(reference_data / "citeulike-a", tmp_path, 50, similar)
    assert figures["recall"] == pytest.approx(0.0917, abs=0.001)


def test_gowalla_by_rp3beta(reference_data, tmp_path):
    similar = {"measure": "rp3beta", "alpha": 0.566, "beta": 0.001, "top": 777}
    figures = accuracy(reference_data / "gowalla", tmp_path, 20, similar, normalize=True)
    assert (figures["recall"], figures["ndcg"]) == pytest.approx((0.1785, 0.1491), abs=0.002)


@pytest.mark.parametrize(
    ("name", "measure", "scale"),
    [("count", "common", 1), ("jac", "jaccard", 1), ("lift", "lift", 2343)],
)
def test_sar_top_ten(reference_data, tmp_path, name, measure, scale):
    log = reference_data / "sar" / "demoUsage.csv"
    with open(log.with_name(f"userpred_{name}3_userid_only.csv")) as file:
        user, *answers = list(csv.reader(file))[1]
    columns = {"user_column": "userId", "item_column": "productId"}
    reco.similar(log, tmp_path / "lists", measure=measure, min_common=3, top=101, **columns)
    options = {"lists": tmp_path / "lists", "time_column": "timestamp", "half_life": "30d"}
    result = reco.recommend(log, tmp_path / "out", **options, **columns)
    found = [row for row in listed(result) if row[0] == user]
    assert [row[1] for row in found] == answers[:10]
    assert [row[3] / scale for row in found] == pytest.approx(list(map(float, answers[10:])), 1e-6)


@pytest.mark.filterwarnings("ignore:OpenBLAS is configured")
def test_als_vectors_give_implicits_own_answers(need, tmp_path):
    need(importlib.util.find_spec("implicit"), "install the `peers` extra")
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    random = np.random.default_rng(3)
    matrix = csr_matrix(random.random((200, 90)) < np.linspace(0.3, 0.05, 90), dtype=np.float32)
    model = AlternatingLeastSquares(12, iterations=5, num_threads=1, random_state=1)
    model.fit(matrix, show_progress=False)
    for name, vectors in (("users", model.user_factors), ("causes", model.item_factors)):
        order = random.permutation(len(vectors))
        table = pa.table({"id": order, "vector": list(vectors[order])})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    memberships = pa.table(matrix.nonzero(), names=["user_id", "cause_id"])

    found = listed(reco.recommend(memberships, tmp_path / "out", factors=tmp_path))
    causes, scores = model.recommend(np.arange(200), matrix, N=10)
    assert [row[1] for row in found] == causes.ravel().tolist()
    assert [row[3] for row in found] == pytest.approx(scores.ravel(), abs=1e-5)
    with squeezed(30_000):
        assert listed(reco.recommend(memberships, tmp_path / "tight", factors=tmp_path)) == found
