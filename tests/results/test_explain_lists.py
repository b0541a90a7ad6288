"""`explain` on order, content, a model and the rules on a whole list: every pair, listed or not."""

import json
import random
import re
from itertools import product

import pyarrow as pa
import pyarrow.csv
import pytest

import reco
from reco.results.text import list_lines
from tests.redis_server import redis_server  # noqa: F401

pytestmark = pytest.mark.slow

ITEMS = list("ABCDEFGH")
_chance = random.Random(3)
LOG = pa.Table.from_pylist(
    [
        {"user_id": user, "cause_id": _chance.choice(ITEMS), "n": _chance.randrange(5)}
        | {"event": _chance.choice(["view", "buy", "other"])}
        for user in _chance.choices(range(9), k=45)
    ]
    + [{"user_id": 1, "cause_id": "rare", "n": 2, "event": "view"}]
)
CATALOGUE = pa.table(
    {
        "cause_id": ITEMS,
        "parent": ["p", "p", "p", "q", "q", "", "", "r"],
        "margin": [1.5, None, 3, 0, 1, 0.3, 1, 2],
        "title": ["Red tea", "red cup", "tea cup", "Big TEA pot", "", "pot", "red pot", "odd"],
    }
)


def verdicts(result, owners, source=LOG):
    """Those of all pairs, none of which may disagree with the result."""
    found = {}
    for pair in product(owners, ITEMS):
        answer = result.explain(*pair, source=source)
        assert not answer.warnings and "should be" not in answer.verdict, str(answer)
        found[pair] = answer
    return found


def mentions(answers, text):
    return [pair for pair, answer in answers.items() if text in str(answer)]


@pytest.mark.parametrize(
    "options",
    [
        {"measure": "after", "window": 2, "min_members": 2, "min_common": 2, "top": 3},
        {"measure": "before", "from_where": "event=view", "to_where": "event=buy"},
        {"measure": "after", "to_where": "event=buy", "max_memberships": 5, "beta": 1},
    ],
)
def test_steps_agree_with_the_job(options):
    result = reco.similar(LOG, order_column="n", **options)
    answers = verdicts(result, "ABC")
    rows = [row for row in result.to_arrow().to_pylist() if row["cause_id"] in "ABC"]
    assert rows
    for row in (row for row in rows if row["similar_cause_id"] != "rare"):
        answer = answers[row["cause_id"], row["similar_cause_id"]]
        assert (answer.score, answer.common) == (pytest.approx(row["score"]), row["common"])


@pytest.mark.parametrize("options", [{"shrink": 1, "top": 2}, {"min_members": 3}])
def test_content_names_the_words_in_common(options):
    result = reco.similar(CATALOGUE, measure="content", features="title,parent", **options)
    answers = verdicts(result, "AFH", CATALOGUE)
    assert ("  0.980829", "the weight of 'red' in title") in answers["A", "B"].steps  # ln(8 ÷ 3)
    assert answers["A", "B"].common == 2
    assert ("less than --min" if "min_members" in options else "no terms") in answers[
        "H", "A"
    ].verdict


def test_content_names_a_row_filter_and_has_no_baseline():
    result = reco.similar(CATALOGUE, measure="content", features="title", where="parent=p")
    assert "no row after --where" in result.explain("A", "D", source=CATALOGUE).verdict
    test = pa.table({"cause_id": ["A"], "similar_cause_id": ["B"]})
    figures = result.evaluate(test, source=CATALOGUE)
    assert (figures["recall"], figures["baseline"]) == (1, None)


@pytest.mark.parametrize("measure", ["jaccard", "learned"])
def test_a_cap_on_similar_items_names_what_came_first(files, measure):
    result = reco.similar(LOG, measure=measure, items="items.csv", at_most="parent=1", top=4)
    answers = verdicts(result, "FGH")
    [(owner, other), *_] = mentions(answers, "passed over for --at-most parent=1, sharing 'p'")
    [first] = set(result.show(owner)["similar_cause_id"].to_pylist()) & set("ABC")
    assert answers[owner, other].verdict.endswith(f"with {first} before it.")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(CATALOGUE, "items.csv")
    (tmp_path / "pin.txt").write_text("G\nC\n")
    (tmp_path / "skip.csv").write_text("user_id,cause_id\n" + "".join(f"{n},F\n" for n in range(9)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Users go on through 200 items or take a best seller, so that only a blend foresees both."""
    chance, items = random.Random(0), ITEMS + [f"x{n}" for n in range(192)]
    rows = [
        {"user_id": user, "cause_id": items[chance.choice(places) % 200], "n": n}
        for user in range(200)
        for n in range(5)
        for places in [[user + n, user + n + 1, 50 + 20 * chance.randrange(6)]]
    ]
    return reco.fit(
        pa.Table.from_pylist(rows), tmp_path_factory.mktemp("fit") / "model", order_column="n"
    )


RULES = {
    "at_most": (
        {"at_most": "parent=1", "items": "items.csv"},
        "passed over for --at-most parent=1",
    ),
    "boost": ({"boost": "margin", "items": "items.csv"}, "--boost margin, which makes"),
    "pin": ({"pin": "pin.txt"}, "number 2 in --pin"),
    "seen_by": ({"seen_by": "parent", "items": "items.csv"}, "counts as seen by --seen-by parent"),
    "skip": ({"skip": "skip.csv"}, "the pair is in --skip"),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_shows_for_lists(files, rule):
    options, text = RULES[rule]
    result = reco.recommend(LOG, lists=reco.similar(LOG, "lists"), top=4, **options)
    assert mentions(verdicts(result, range(4)), text)


@pytest.mark.parametrize("rules", [["at_most", "boost", "pin", "skip"], ["seen_by"]])
def test_the_rules_show_together_for_a_model(files, model, rules):
    options = {name: value for rule in rules for name, value in RULES[rule][0].items()}
    answers = verdicts(reco.recommend(LOG, model=model, top=200, **options), range(4))
    assert all(mentions(answers, RULES[rule][1]) for rule in rules)


def test_lists_that_skip_their_past_say_that_it_is_gone(files):
    lists = reco.similar(LOG, "lists")
    first = reco.recommend(LOG, "out", lists=lists, top=1, skip="out").to_arrow().to_pylist()[0]
    result = reco.recommend(LOG, "out", lists=lists, top=1, skip="out")
    answer = result.explain(first["user_id"], first["cause_id"], source=LOG)
    assert "earlier lists, which cannot be read again" in answer.verdict and not answer.warnings


@pytest.mark.parametrize("options", [{}, {"seen": "none", "weight_column": "n", "where": "n>0"}])
def test_a_models_score_is_worked_out_again(model, options):
    result = reco.recommend(LOG, model=model, top=200, **options)
    rows = result.show(1).to_pylist()
    best, last = (result.explain(1, rows[n]["cause_id"], source=LOG) for n in (0, -1))
    assert not best.warnings and not last.warnings
    assert ("reason", rows[0]["reason"]) in best.steps
    assert re.search(r"after:? +[\d.]+ from ", str(best))
    assert float(best.steps[-1][0]) == pytest.approx(rows[0]["score"], rel=1e-5)
    assert "follows them by what sells now" in last.steps[-1][1]
    short = reco.recommend(LOG, model=model, top=1, **options)
    answer = short.explain(1, rows[1]["cause_id"], source=LOG)
    assert "cut (--top 1)" in answer.verdict
    assert float(answer.steps[-1][0]) == pytest.approx(rows[1]["score"], rel=1e-5)


def test_a_model_and_its_lists_can_be_inspected(model, tmp_path):
    names = pa.table({"id": ITEMS, "name": [f"Item {each}" for each in ITEMS]})
    picks = reco.open(reco.recommend(LOG, tmp_path / "picks", model=model).path, names)
    model = reco.open(model.path, names)
    row = model.show("A").to_pylist()[0]
    steps = dict(model.explain("Item A", row["similar_cause_id"]).steps)
    assert float(steps["after"]) == pytest.approx(row["after"], rel=1e-5)
    assert "no signal lists it" in model.explain("A", "unknown").verdict
    assert "after" in list_lines(model.show("A"))[1]
    assert list_lines(picks.show(1))[1].endswith("reason")

    for result, column, kind in ((model, "after", float | int), (picks, "reason", str)):
        result.export(tmp_path / "lists.jsonl", overwrite=True)
        line = (tmp_path / "lists.jsonl").read_text().splitlines()[0]
        assert isinstance(json.loads(line)[column], kind)
        assert reco.diff(result, result)["share_kept"] == 1
        result.report(tmp_path / f"{column}.html")
    for page in ((tmp_path / "after.html").read_text(), model._repr_html_()):
        assert "Recall@" in page and "model is the" in page
    with pytest.raises(reco.InputError, match="recommend TRAIN --model"):
        model.evaluate(LOG)


@pytest.mark.parametrize("of", ["model", "recommendations"])
def test_a_model_and_its_lists_can_be_published(model, redis_server, of):  # noqa: F811
    result, id = (model, "A") if of == "model" else (reco.recommend(LOG, model=model), 1)
    done = reco.publish(result, redis=redis_server.url, name="p")
    assert done["lists"] == result.counts["lists"]
    published = redis_server.client.zrevrange(f"p:{id}", 0, 0)
    assert published == [result.show(id).column(1)[0].as_py().encode()]


@pytest.mark.parametrize("job", ["similar", "popular", "recommend"])
def test_an_order_that_has_no_use_changes_nothing(job):
    options = {"lists": reco.similar(LOG, top=1), "fill": True} if job == "recommend" else {}
    plain, ordered = (getattr(reco, job)(LOG, order_column=n, **options) for n in (None, "n"))
    assert plain.to_arrow() == ordered.to_arrow()
