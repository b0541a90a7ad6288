"""Faults that users of other tools have met, each with an answer that is plain at a glance."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests.oracle import listed, rows_of, table_of

pytestmark = pytest.mark.slow


@pytest.fixture
def similar(tmp_path_factory):
    def run(rows, **options):
        return listed(reco.similar(table_of(rows), tmp_path_factory.mktemp("out"), **options))

    return run


def neighbours(rows):
    return " ".join(f"{cause}{neighbour}" for cause, neighbour, *_ in rows)


@pytest.mark.parametrize(("measure", "score"), [("common", 70000), ("jaccard", 1), ("cosine", 1)])
def test_counts_and_products_past_16_and_32_bits(similar, measure, score):
    rows = similar(rows_of(A=range(70000), B=range(70000)), measure=measure)
    assert rows == [("A", "B", 1, score, 70000), ("B", "A", 1, score, 70000)]


@pytest.mark.parametrize("top", [2**31, 10**30])
def test_a_huge_top_allocates_nothing_large(similar, top):
    assert neighbours(similar(rows_of(A={1}, B={1}, C={1}), top=top)) == "AB AC BA BC CA CB"


def test_a_cause_is_never_its_own_neighbour(similar):
    assert neighbours(similar(rows_of(A={1}, B={1}, C={1}), top=1)) == "AB BA CA"


@pytest.mark.parametrize("step", [1, -1])
def test_ties_go_to_the_lower_id(similar, step):
    rows = rows_of(A={1}, B={1}, C={1}, D={1})[::step]
    assert neighbours(similar(rows, top=2)) == "AB AC BA BC CA CB DA DB"


def test_equal_cosines_of_different_counts_tie(similar):
    # 3/√(3·9) and 1/√(3·1) differ in the last bit if computed as they are written.
    for large, small in ("BC", "CB"):
        rows = rows_of(A={1, 2, 3}, **{large: range(1, 10), small: {1}})
        assert neighbours(similar(rows, measure="cosine", end_at="A")) == "AB AC"


@pytest.mark.parametrize(
    ("measure", "score"), [("common", 1), ("jaccard", 0.5), ("cosine", 0.70711)]
)
def test_repeats_across_files_count_once(tmp_path, measure, score):
    pq.write_table(table_of([(1, "A"), (1, "B"), (2, "A")]), tmp_path / "one.parquet")
    pq.write_table(table_of([(1, "A")]), tmp_path / "two.parquet")
    result = reco.similar(tmp_path / "*.parquet", tmp_path / "out", measure=measure)
    assert listed(result)[0] == ("A", "B", 1, pytest.approx(score, abs=1e-5), 1)
    assert result.counts["rows_merged"] == 1


@pytest.mark.parametrize("top", [1, 2, 3])
def test_a_smaller_top_is_a_prefix(similar, top):
    rows = similar(rows_of(A={1, 2, 3}, B={1}, C={1, 2, 3}, D={1, 2}), top=top, end_at="A")
    assert [(row[1], row[4]) for row in rows] == [("C", 3), ("D", 2), ("B", 1)][:top]


def test_one_user_in_everything(similar):
    rows = similar([(1, cause) for cause in range(20000)], top=2, memory="700MB")
    assert len(rows) == 40000
    assert {row[4] for row in rows} == {1}
    assert {row[1] for row in rows} == {0, 1, 2}


def test_more_workers_than_data(similar):
    rows = similar(rows_of(A={1, 2}, B={1, 2, 3}), measure="jaccard", workers=4)
    assert rows == [("A", "B", 1, 2 / 3, 2), ("B", "A", 1, 2 / 3, 2)]


def test_llr_leaves_out_pairs_that_overlap_less_than_by_chance(similar):
    rows = similar(rows_of(A=range(1, 6), B=range(5, 10), C={10}, D={10}), measure="llr")
    assert neighbours(rows) == "CD DC"


def test_columns_keep_their_names_and_types(tmp_path):
    table = pa.table({"who": [1, 1], "product_id": pa.array([-5, 9], pa.int32())})
    result = reco.similar(table, tmp_path, user_column="who", item_column="product_id")
    assert [(field.name, str(field.type)) for field in result.to_arrow().schema] == [
        ("product_id", "int32"),
        ("similar_product_id", "int32"),
        ("rank", "int32"),
        ("score", "double"),
        ("common", "int64"),
    ]


@pytest.mark.parametrize("min_common", [1, 3])
@pytest.mark.parametrize(
    ("name", "measure", "scale"),
    [("count", "common", 1), ("jac", "jaccard", 1), ("lift", "lift", 2343)],
)
def test_the_sar_reference_matrices(reference_data, tmp_path, name, measure, scale, min_common):
    with open(reference_data / f"sar/sim_{name}{min_common}.csv", newline="") as file:
        (_, *products), *lines = csv.reader(file)
    expected = {
        (product, other): float(value) * scale
        for product, *values in lines
        for other, value in zip(products, values, strict=True)
        if other != product and float(value)
    }
    result = reco.similar(
        reference_data / "sar/demoUsage.csv",
        tmp_path,
        user_column="userId",
        item_column="productId",
        measure=measure,
        min_common=min_common,
    )
    actual = {(row[0], row[1]): row[3] for row in listed(result)}
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose([actual[pair] for pair in expected], list(expected.values()), 1e-12)


@pytest.mark.parametrize("common", [7, 14, 17, 56, 91])
def test_min_score_is_inclusive_for_a_cosine_that_is_a_decimal(similar, common):
    rows = rows_of(A=range(100), B=range(100 - common, 200 - common))
    assert similar(rows, measure="cosine", min_score=common / 100)[0][3] == common / 100
