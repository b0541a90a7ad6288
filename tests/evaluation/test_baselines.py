"""The best sellers that `evaluate` compares with follow the job's rows, times and rules."""

import random
import shutil
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from reco.limits import use_limits
from reco.results.text import figure_lines
from tests.evaluation.oracle import SMALL_SHARDS, frame, plain_figures, plain_gain

pytestmark = pytest.mark.slow

START, AT = datetime(2024, 3, 1), 3
_chance = random.Random(1)
# Item n sells around day 2n, so the last week's best sellers are not those of all time.
ROWS = [
    (_chance.randrange(20), min(day // 2, _chance.randrange(3, 14)), day, _chance.choice("vb"))
    for day in _chance.choices(range(20), range(30, 10, -1), k=90)
]
TEST = sorted({(_chance.randrange(24), _chance.randrange(2, 11)) for _ in range(50)})
LOG = frame(
    [(user, item, START + timedelta(day), event) for user, item, day, event in ROWS],
    ["user_id", "cause_id", "time", "event"],
)


@pytest.fixture
def rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exclude.txt").write_text("3\n")
    (tmp_path / "items.csv").write_text("id,ok\n" + "".join(f"{n},{n != 7}\n" for n in range(11)))
    return {"exclude": {"exclude": "exclude.txt"}, "only": {"items": "items.csv", "only": "ok"}}


def best_sellers(rows, seen, banned):
    users = Counter(item for _, item in {row[:2] for row in rows})
    ranking = sorted(users.keys() - banned, key=lambda item: (-users[item], item))
    return {user: [item for item in ranking if (user, item) not in seen] for user, _ in TEST}


@pytest.mark.parametrize(
    ("of_lists", "own", "options"),
    [
        (None, None, {}),
        (None, "exclude", {"seen": "none"}),
        ("only", None, {"seen": "event=b"}),
        ("exclude", "only", {"where": "event=b"}),
        (None, None, {"until": "2024-03-15"}),
    ],
)
def test_both_baselines_and_the_gain_match_their_definitions(rules, of_lists, own, options):
    lists = reco.similar(LOG, "lists", **rules.get(of_lists, {}))
    picks = reco.recommend(
        LOG, "picks", lists=lists, top=AT, time_column="time", **options, **rules.get(own, {})
    )
    with use_limits(SMALL_SHARDS):
        figures = picks.evaluate(frame(TEST), source=LOG, repeats="keep")

    rows = [row for row in ROWS if row[3] == "b" or "where" not in options]
    rows = [row for row in rows if row[2] < 14 or "until" not in options]
    kinds = {None: "vb", "none": "", "event=b": "b"}[options.get("seen")]
    seen = {row[:2] for row in ROWS if row[3] in kinds}
    banned = {{"exclude": 3, "only": 7}.get(rule) for rule in (of_lists, own)}
    week = [row for row in rows if row[2] > max(row[2] for row in rows) - 7]
    baselines = {
        "baseline": best_sellers(rows, seen, banned),
        "recent_baseline": best_sellers(week, seen, banned),
    }
    listed = defaultdict(list)
    for row in picks.to_arrow().to_pylist():
        listed[row["user_id"]].append(row["cause_id"])
    known = [pair for pair in TEST if pair[0] in {row[0] for row in rows}]
    for found, test in ((figures, TEST), (figures["known_users"], known)):
        for name, expected in baselines.items():
            items = picks.counts["causes"]
            assert found[name] == pytest.approx(plain_figures(expected, test, AT, items))
        assert found["gain"] == pytest.approx(plain_gain(listed, baselines, test, AT))
    assert figure_lines(figures)[0].endswith("result  most popular  last 7 days")


@pytest.mark.parametrize("stranger", [[], [("0", "new")]], ids=["numbers", "text"])
@pytest.mark.parametrize(
    "own",
    [
        {"at_most": "parent=1", "boost": "margin", "items": "shop.csv"},
        {"seen_by": "parent", "items": "shop.csv", "pin": "pin.txt", "skip": "skip.csv"},
    ],
)
def test_the_baseline_is_what_best_sellers_give_under_the_same_rules(rules, own, stranger):
    shop = "".join(f"{n},{n % 6},{1 + n % 4 / 2}\n" for n in range(12))
    Path("shop.csv").write_text("id,parent,margin\n" + shop)
    Path("pin.txt").write_text("11\n9\n")
    Path("skip.csv").write_text("user_id,cause_id\n" + "".join(f"{n},{n % 9}\n" for n in range(20)))
    test = [*TEST, (1, 11)]
    test = frame([(str(user), str(item)) for user, item in test] + stranger if stranger else test)

    def figures(lists, **options):
        picks = reco.recommend(LOG, lists=lists, top=AT, **options)
        return picks.evaluate(test, source=LOG, repeats="keep")["known_users"]

    lists, expected = reco.similar(LOG), figures(reco.popular(LOG), **own)
    baseline = figures(lists, **own)["baseline"]
    assert baseline == pytest.approx({name: expected[name] for name in baseline})
    assert baseline != figures(lists)["baseline"]


def test_the_baseline_of_similar_items_is_capped_too():
    catalogue = frame([(n, "all one") for n in range(11)], ["id", "parent"])
    test = frame([(0, n) for n in range(1, 11)], ["cause_id", "similar_cause_id"])
    lists = reco.similar(LOG, top=AT, items=catalogue, at_most="parent=2")
    assert lists.evaluate(test, source=LOG, items=catalogue)["baseline"]["recall"] == 0.2


def test_lists_that_skip_their_past_have_no_baseline_without_it(rules):
    picks = reco.recommend(LOG, "picks", lists=reco.similar(LOG), seen="none", skip="picks")
    assert picks.evaluate(frame(TEST), source=LOG)["baseline"] is None
    assert picks.evaluate(frame(TEST), source=LOG, skip=frame([(1, 2)]))["baseline"]


def test_the_time_can_be_named_afterwards():
    lists = reco.similar(LOG)
    timed, untimed = (
        reco.recommend(LOG, lists=lists, seen="none", time_column=name) for name in ("time", None)
    )
    test = frame(TEST)
    assert untimed.evaluate(test, source=LOG)["recent_baseline"] is None
    expected = timed.evaluate(test, source=LOG)
    assert untimed.evaluate(test, source=LOG, time_column="time") == expected
    with pytest.raises(reco.InputError, match="no column 'day'"):
        untimed.evaluate(test, source=LOG, time_column="day")


def test_a_row_from_the_future_does_not_move_the_week():
    rows = [(1, 10, START), (2, 10, START), (3, 5, datetime(2999, 1, 1))]
    log = frame(rows, ["user_id", "cause_id", "time"])
    columns = ["user_id", "cause_id", "score"]
    picks = reco.import_lists(frame([(3, 10, 1.0)], columns), of="recommendations")
    figures = picks.evaluate(frame([(3, 10)]), source=log, time_column="time")
    assert figures["recent_baseline"]["recall"] == 1


@pytest.mark.parametrize(("rule", "has_baseline"), [(None, True), ("exclude", False)])
def test_without_the_rules_of_the_lists_there_is_no_baseline(rules, rule, has_baseline, capsys):
    lists = reco.similar(LOG, "lists", **rules.get(rule, {}))
    picks = reco.recommend(LOG, "picks", lists=lists, seen="none")
    shutil.rmtree("lists")
    figures = picks.evaluate(frame(TEST), source=LOG)
    assert bool(figures["baseline"]) == bool(figures["gain"]) == has_baseline
    assert ("No baselines" in capsys.readouterr().err) != has_baseline


def test_a_rule_that_was_a_python_object_can_be_given_again(rules):
    lists, test = reco.similar(LOG), frame(TEST)
    from_file, from_list = (
        reco.recommend(LOG, lists=lists, seen="none", exclude=ids) for ids in ("exclude.txt", [3])
    )
    assert from_list.evaluate(test, source=LOG)["baseline"] is None
    assert from_list.evaluate(test, source=LOG, exclude=[3]) == from_file.evaluate(test, source=LOG)
    with pytest.raises(reco.InputError, match="--items: the lists were made without one"):
        from_file.evaluate(test, source=LOG, items="items.csv")


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.01, 0.02, "ahead"), (-0.02, -0.01, "behind"), (-0.01, 0.02, "no clear difference")],
)
def test_the_verdict_follows_the_interval(low, high, verdict):
    means = plain_figures({}, TEST, AT)
    counts = {"at": AT, "test_users": 30, "test_users_with_list": 30, "test_rows": 30}
    gain = {"over": "recent_baseline", "recall": (low + high) / 2, "low": low, "high": high}
    others = {"baseline": means, "recent_baseline": means, "gain": gain, "known_users": None}
    [line] = (line for line in figure_lines(means | counts | others) if "against" in line)
    assert line.startswith("Recall against last 7 days") and line.endswith(f": {verdict}.")


@pytest.mark.parametrize(("make", "keyword"), [(reco.similar, "lists"), (reco.fit, "model")])
def test_lists_or_a_model_made_from_the_test_rows_are_refused(make, keyword, tmp_path):
    train, test = (
        frame([(user, (user + n) % 9) for user in range(12) for n in steps])
        for steps in ([0, 1], [2])
    )

    def evaluated(name, *tables, **options):
        pq.write_table(pa.concat_tables(tables), log := tmp_path / f"{name}.parquet")
        result = reco.recommend(train, **{keyword: make(log, tmp_path / name)})
        return result.evaluate(test, source=train, **options)

    with pytest.raises(reco.InputError, match="has seen 12 of the 12 test rows"):
        evaluated("all", train, test)
    assert evaluated("vouched-for", train, test, repeats="keep")["test_rows"] == 12
    assert evaluated("some-repeats", train, test[:5], repeats="skip")["test_rows"] == 7


def test_only_the_lists_that_were_used_are_checked_for_a_leak(tmp_path, capsys):
    """A view in train that becomes a purchase in test is no leak."""
    lines = [f"{user},{(user + n) % 9},view" for user in range(12) for n in range(3)]
    (log := tmp_path / "log.csv").write_text("\n".join(["user_id,cause_id,event", *lines]))
    test = frame([(user, (user + n) % 9) for user in range(12) for n in (2, 3)])
    events = {"event_column": "event", "event_weights": "view=1", "seen": "event!=view"}
    result = reco.recommend(log, lists=reco.similar(log, tmp_path / "lists"), **events)
    figures = result.evaluate(test)
    assert figures["test_rows"] == 24

    pq.write_table(test, tmp_path / "test.parquet")
    reco.similar(tmp_path / "test.parquet", tmp_path / "lists", overwrite=True, max_drop="off")
    assert result.evaluate(test, quiet=True) == figures
    assert "Warning: Cannot check that --lists" in capsys.readouterr().err
