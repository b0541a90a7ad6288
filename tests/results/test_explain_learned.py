import pyarrow.parquet as pq
import pytest

import reco
from reco.kernels.learned import gram
from reco.results.explain import of_learned
from tests import oracle
from tests.learned_oracle import skewed_pairs

# B and C have the same members.
COPIES = [
    (u, c) for c, users in {"A": "1234", "B": "12", "C": "12", "D": "4"}.items() for u in users
]


def learn(tmp_path, pairs, **options):
    pq.write_table(oracle.table_of(pairs), tmp_path / "input.parquet")
    return reco.similar(tmp_path / "input.parquet", tmp_path / "out", measure="learned", **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"of": "users", "beta": 0.3}, {"min_members": 8, "max_memberships": 7, "min_common": 2}],
)
def test_it_finds_the_stored_scores_again(tmp_path, monkeypatch, options):
    monkeypatch.setattr(gram, "LEAST_CANDIDATES", 8)
    monkeypatch.setattr(gram, "_LEAST_KEPT", 10)
    monkeypatch.setattr(gram, "_KEPT_IN_ALL", 0)
    result = learn(tmp_path, skewed_pairs(), top=8, **options)
    rows = result.to_arrow().to_pylist()
    assert len(rows) > 30
    for row in rows[:: len(rows) // 8]:
        cause, neighbour, rank, score, common = row.values()
        answer = result.explain(cause, neighbour)
        assert (answer.rank, answer.score, answer.common) == (rank, score, common)
        assert not answer.warnings


def test_it_names_those_that_share_the_credit(tmp_path):
    answer = learn(tmp_path, COPIES, ridge=1).explain("A", "B")
    steps = {label: figure.split()[-1] for figure, label in answer.steps}
    figures = dict(figure.split(" = ") for figure, _ in answer.steps if " = " in figure)
    overlap, left, own, penalty, weight = (float(figures[name]) for name in "GLBλw")
    assert overlap == pytest.approx(2 / 3**0.5, rel=1e-4)
    assert float(steps["of it is credited to C"]) == pytest.approx(overlap - left, rel=1e-3)
    assert weight == pytest.approx(left / (own + penalty), rel=1e-3)
    assert "credited to D" not in str(answer)


def test_it_says_why_a_pair_is_unlisted(tmp_path, monkeypatch):
    # A and C meet once, by way of B, which has all the members of both.
    members = {"A": range(11), "B": range(21), "C": range(10, 21), "D": [0], "E": range(11)}
    pairs = [(user, cause) for cause, users in members.items() for user in users]
    (tmp_path / "exclude.txt").write_text("E\n")
    monkeypatch.setattr(gram, "LEAST_CANDIDATES", 2)
    result = learn(tmp_path, pairs, top=2, ridge=0.1, exclude=tmp_path / "exclude.txt")
    assert "its weight is not positive" in result.explain("C", "A").verdict
    assert "not among the 2 candidates" in result.explain("A", "C").verdict
    assert "--exclude" in result.explain("A", "E").verdict

    (tmp_path / "exclude.txt").unlink()
    answer = result.explain("A", "B")
    assert answer.rank == 1 and "not solved again" in answer.warnings[0]


def test_a_cause_without_candidates(tmp_path):
    assert "--min-common 2" in learn(tmp_path, COPIES, min_common=2).explain("D", "A").verdict


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_ID_BYTES"])
def test_a_large_input_is_not_held_in_memory(tmp_path, monkeypatch, limit):
    result = learn(tmp_path, COPIES)
    score = result.explain("A", "B").score
    monkeypatch.setattr(of_learned, limit, 5)
    answer = result.explain("A", "B")
    assert answer.score == score
    assert ("  2", "of those in common are shared with C") in answer.steps
    assert "not solved again" in answer.warnings[0]
