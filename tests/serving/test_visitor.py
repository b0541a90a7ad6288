"""`Result.recommend` gives the batch job's rows, bit for bit."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import reco
from tests import oracle
from tests.faults.disk import contents
from tests.jobs.test_sum_properties import logs, table_of
from tests.oracle import listed
from tests.small_limits import squeezed
from tests.sums_oracle import unless_empty

ROWS = oracle.rows_of(A={1, 2, 3}, B={1, 2}, C={1}, D={4})


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.slow
@settings(max_examples=10)
@given(logs(), logs(as_text=False), st.booleans(), st.sampled_from([1, 3, 2**31]))
def test_equals_the_batch_job(tmp_path_factory, log, other, weighted, top):
    folder, as_id = tmp_path_factory.mktemp("visitor"), type(log[0][1])
    visits = {(u, c if as_id is int else f"é{c}"): weight for u, c, weight in other}
    with squeezed(20_000):
        lists = unless_empty(reco.similar, table_of(log), folder / "lists", measure="cosine", top=6)
    assume(lists is not None)
    (banned := folder / "banned.csv").write_text(f"id\n{log[0][1]}\n", "utf-8")
    batch = unless_empty(
        reco.recommend,
        table_of([(*pair, weight) for pair, weight in visits.items()]),
        folder / "batch",
        lists=lists,
        top=top,
        exclude=banned,
        weight_column="weight" if weighted else None,
    )
    expected = [] if batch is None else listed(batch)
    for user in {user for user, _ in visits}:
        held = {cause: weight for (who, cause), weight in visits.items() if who == user}
        found = lists.recommend(held if weighted else [*held, *held], top, [log[0][1]])
        assert rows(found) == [row[1:] for row in expected if row[0] == user]
        assert batch is None or found.schema.types == batch.to_arrow().schema.types[1:]


@pytest.fixture
def lists(tmp_path):
    return reco.similar(oracle.table_of(ROWS), tmp_path / "lists")


def test_one_id_unknown_ids_and_names(lists):
    assert rows(lists.recommend("A")) == [("B", 1, 2, "A"), ("C", 2, 1, "A")]
    assert rows(lists.recommend(["nope", 7, None, "C"], exclude="A")) == [("B", 1, 1, "C")]
    assert lists.recommend([]).column_names == ["cause_id", "rank", "score", "because"]
    named = reco.open(lists.path, pa.table({"id": ["A", "B"], "name": ["Ants", "Bees"]}))
    assert rows(named.recommend(["A"], top=1)) == [("B", 1, 2, "A", "Bees", "Ants")]


def test_threads_share_one_loading_and_nothing_is_written(lists, tmp_path, monkeypatch):
    before, load, loads = contents(tmp_path), reco.Recommender.__init__, []
    monkeypatch.setattr(
        reco.Recommender, "__init__", lambda *given: loads.append(1) or load(*given)
    )
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: rows(lists.recommend(["A", "B"])), range(64)))
    assert found == [[("C", 1, 2, "A")]] * 64
    assert len(loads) == 1
    assert contents(tmp_path) == before


def test_what_is_refused(lists, tmp_path):
    for weight in (-1, float("nan"), "2", 1e60):
        with pytest.raises(reco.InputError, match="The weight of 'A'"):
            lists.recommend({"A": weight})
    with pytest.raises(reco.InputError, match="from 1"):
        lists.recommend(["A"], top=0)
    users = reco.similar(oracle.table_of(ROWS), tmp_path / "users", of="users")
    with pytest.raises(reco.InputError, match="does not hold similar causes"):
        users.recommend([1])


def test_a_series_without_labels_holds_ids():
    pandas = pytest.importorskip("pandas")
    lists = reco.similar(oracle.table_of([(1, 101), (1, 102), (2, 0), (2, 7)]))
    assert lists.recommend(pandas.Series([101]))["cause_id"].to_pylist() == [102]
    assert lists.recommend(pandas.Series({101: 3}))["score"].to_pylist() == [3]
