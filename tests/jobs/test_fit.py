"""`reco fit`, and its model in a batch and live."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import reco
from tests import oracle
from tests.oracle import listed
from tests.small_limits import squeezed

COLUMNS = {"user_column": "customer", "item_column": "sku", "order_column": "step"}
ITEMS = pa.table(
    {"sku": [f"s{n}" for n in range(41)], "title": [f"t{n // 4}" for n in range(40)] + ["t0"]}
)
"""No one has bought s40."""


def walks(users, seed):
    """Each item is mostly followed by the next, and sometimes by the user's first again."""
    random = np.random.default_rng(seed)
    for user in range(users):
        walk = [int(random.integers(40))]
        for draw in random.random(random.integers(2, 7)):
            walk.append(
                (walk[-1] + 1) % 40
                if draw < 0.5
                else walk[0]
                if draw < 0.8
                else int(draw * 999) % 40
            )
        yield user, [f"s{item}" for item in walk]


def log_of(histories):
    rows = [(user, sku, step) for user, own in histories for step, sku in enumerate(own)]
    return pa.table(dict(zip(COLUMNS.values(), zip(*rows, strict=True), strict=True)))


LOG = log_of(walks(400, 0))
OPTIONS = COLUMNS | {"items": ITEMS, "features": "title", "seen": "none"}


@pytest.fixture(scope="module")
def model():
    return reco.fit(LOG, **OPTIONS)


def about(model):
    return json.loads(Path(model.path, "model.json").read_text())


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.slow
class TestBlend:
    def test_it_beats_each_signal_and_learns_repeats(self, model):
        recall = about(model)["validation"]["recall"]
        assert about(model)["validation"]["chosen"] == max(recall, key=recall.get) == "blend"
        assert {"after", "content", "again", "best sellers"} < set(recall)
        best = rows(reco.Recommender(model).recommend(["s20", "s21", "s9"], 2))
        assert {(sku, because, reason) for sku, _, _, because, reason in best} >= {
            ("s20", "s20", "again")
        }
        assert {row[0] for row in best} == {"s20", "s10"}

    def test_a_signal_is_what_similar_gives(self, model):
        after = {row[:2]: row[3] for row in listed(reco.similar(LOG, measure="after", **COLUMNS))}
        table = model.to_arrow().select(["sku", "similar_sku", "after"])
        assert {row[:2]: row[2] for row in rows(table) if row[2]} == after

    @pytest.mark.parametrize("seen", [None, "all"])
    def test_live_equals_the_batch_for_other_users(self, model, seen):
        visits = [(user, [*own[:1], "unknown", *own[1:]]) for user, own in walks(20, 1)]
        with squeezed(100_000):
            batch = listed(reco.recommend(log_of(visits), model=model, top=99, seen=seen))
        live = reco.Recommender(model.path, seen=seen)
        for user, own in visits:
            found = rows(live.recommend(own, 99))
            assert found == [row[1:] for row in batch if row[0] == user]
            assert len(found) == 41 - (len(set(own)) - 1 if seen else 0)
            assert min(row[2] for row in found) > 0
            assert {row[3] for row in found} <= {None, *own}
            assert rows(live.recommend(own, 3)) == found[:3]

    def test_new_visitors_and_new_items(self, model):
        live = reco.Recommender(model, seen="all")
        popular = [
            row[1]
            for row in listed(reco.popular(LOG, top=3, user_column="customer", item_column="sku"))
        ]
        assert [(row[0], row[4]) for row in rows(live.recommend([], 3))] == [
            (sku, "popular") for sku in popular
        ]
        assert ("s40", "content") in {row[3:] for row in rows(live.recommend(["s40"], 5))}

    def test_an_input_without_the_models_order(self, model):
        found = reco.recommend(LOG.drop_columns("step"), model=model, order_column="none", top=1)
        assert found.counts["lists"] == 400

    def test_among(self, model):
        live, among = reco.Recommender(model, seen="all", exclude=["s7"]), ["s30", "s4", "s40"]
        ranking = [sku for sku in live.recommend(["s3"], 99)["sku"].to_pylist() if sku in among]
        found = live.recommend(["s3"], among=["nope", "s3", "s7", *among, "s4"])
        assert found["sku"].to_pylist() == [*ranking, "nope", "s3"]
        assert found["rank"].to_pylist() == [1, 2, 3, 4, 5]

    def test_any_budget_and_row_order_give_the_same_model(self, model):
        with squeezed(60_000):
            other = reco.fit(LOG.take(np.arange(len(LOG))[::-1]), **OPTIONS)
        assert (about(other), listed(other)) == (about(model), listed(model))

    def test_it_is_guarded_and_checked(self, model, tmp_path):
        out = shutil.copytree(model.path, tmp_path / "model")
        with pytest.raises(reco.InputError, match="--max-drop off"):
            reco.fit(LOG[:60], out, overwrite=True, **OPTIONS)
        (out / "model.json").write_text("{}")
        with pytest.raises(reco.InputError, match=r"model\.json fails its checksum"):
            reco.Recommender(out)


@pytest.mark.slow
def test_where_the_blend_does_not_win_the_model_is_one_signal(capsys):
    chains = [(user, [f"s{(user + n) % 40}" for n in range(3)]) for user in range(200)]
    model = reco.fit(log_of(chains), **COLUMNS)
    assert "the model is the best single signal" in capsys.readouterr().out
    assert "s9" in model.recommend(["s7", "s8"], 3)["sku"].to_pylist()


def test_a_log_too_small_to_learn_from(capsys):
    model = reco.fit(oracle.table_of(oracle.rows_of(A={1, 2}, B={1, 2}, C={2, 3}, D={4})))
    assert "Too few users" in capsys.readouterr().out
    assert model.recommend(["A"])["cause_id"].to_pylist() == ["B", "C", "D"]
    with pytest.raises(reco.InputError, match="nothing to list"):
        reco.fit(oracle.table_of([(1, "A")]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "title"}, "--features needs --items"),
        ({"features": "brand", "items": ITEMS}, "'brand'"),
        ({"features": "title", "items": pa.table({"sku": ["x"], "title": ["y"]})}, "none of the"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(reco.InputError, match=message):
        reco.fit(LOG, **COLUMNS, **options)
