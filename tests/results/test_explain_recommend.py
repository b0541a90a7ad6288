"""`explain` on a `recommend` result lists what each of the user's causes added."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from tests import oracle
from tests.oracle import listed

ROWS = oracle.rows_of(A={1, 2, 3, 5}, B={1, 2, 4}, C={1, 3, 4, 5}, D={2, 5})
DAY = 86400


@pytest.fixture
def log(tmp_path):
    rows = [*ROWS, (3, "A")]
    table = oracle.table_of(rows).append_column("w", [[1.0 + n % 3 for n in range(len(rows))]])
    table = table.append_column("t", [[1_700_000_000 + n * DAY for n in range(len(rows))]])
    pq.write_table(table, path := tmp_path / "log.parquet")
    return path


def test_the_terms_are_listed_largest_first(log, tmp_path):
    lists = reco.similar(log, tmp_path / "lists")
    reco.recommend(log, tmp_path / "out", lists=lists)
    answer = reco.open(tmp_path / "out", pa.table({"id": ["A"], "name": ["Ants"]})).explain(3, "D")
    assert answer.steps[2:] == [("2", "from Ants (A)"), ("1", "from C"), ("3", "in all")]
    assert not answer.warnings


@pytest.mark.parametrize("of", ["causes", "users"])
@pytest.mark.parametrize(
    "options",
    [
        {"normalize": True, "weight_column": "w"},
        {"time_column": "t", "half_life": "3d", "where": "w<3", "seen": "w=1"},
    ],
)
def test_the_terms_add_up_to_every_score(log, tmp_path, of, options):
    lists = reco.similar(log, tmp_path / "lists", of=of, measure="cosine")
    result = reco.recommend(log, tmp_path / "out", lists=lists, **options)
    assert listed(result)
    for user, cause, _, score, because in listed(result):
        answer = result.explain(user, cause)
        assert not answer.warnings
        assert float(answer.steps[-1][0]) == pytest.approx(score, rel=1e-5)
        assert answer.steps[2][1].startswith(f"from {because}")


def test_changed_lists_and_filters_are_named(log, tmp_path):
    lists = reco.similar(log, tmp_path / "lists")
    result = reco.recommend(log, tmp_path / "out", lists=lists, where="user_id!=4")
    assert "no row that passes --where user_id!=4" in result.explain(4, "A").verdict
    reco.similar(log, tmp_path / "lists", measure="cosine", overwrite=True)
    assert "do not add up" in result.explain(3, "D").warnings[0]


def test_evaluate_filters_the_test_rows(log, tmp_path):
    result = reco.recommend(log, tmp_path / "out", lists=reco.similar(log, tmp_path / "lists"))
    test = pa.table({"user_id": [3, 3], "cause_id": ["D", "X"], "event": ["buy", "view"]})
    assert result.evaluate(test)["recall"] == 0.5
    assert result.evaluate(test, where="event=buy")["recall"] == 1
