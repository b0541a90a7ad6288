import json
import os
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import reco
from reco.cli.commands import tune as tune_command
from reco.evaluation import sample
from reco.jobs.tune import job
from reco.jobs.tune.printing import tuning_lines
from reco.jobs.tune.scoring import Scores
from reco.jobs.tune.search import Lists, Search, Trial
from tests.small_limits import squeezed

pytestmark = pytest.mark.slow
AT = 5
FIGURES = ("recall", "ndcg", "coverage")


def memberships(users=150, causes=60, each=9):
    """Users keep to one of three topics, and move through its causes as the days go by."""
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(users), random.integers(2, 2 * each, users))
    day = random.integers(0, 200, len(user))
    place = (user + day / 20 + random.normal(0, 2, len(user))).astype(int) % (causes // 3)
    return pa.table(
        {
            "user_id": user,
            "cause_id": 3 * place + user % 3,
            "time": [datetime(2024, 1, 1) + timedelta(days=int(each)) for each in day],
            "kind": random.choice(["view", "buy", "return"], len(user), p=[0.6, 0.3, 0.1]),
        }
    )


@pytest.fixture(scope="module")
def at_random():
    return reco.tune(memberships(), at=AT)


@pytest.fixture
def few_trials(monkeypatch):
    few = [Lists("learned", ridge=1.0), Lists("learned", ridge=2.0, beta=0.2, top=25)]
    few += [Lists("rp3beta"), Lists("cosine", top=25)]
    monkeypatch.setattr(Search, "first_round", lambda self: list(map(Trial, few)))
    monkeypatch.setattr(job, "ROUNDS", 1)


def by_the_commands(source, folder, tuned, row, reading=(), filters=()):
    train, test = reco.split(source, folder(), **tuned["split"], **dict(reading))
    lists = reco.similar(train, folder(), **row["similar"], **dict(filters))
    picks = reco.recommend(
        train, folder(), lists=lists, top=AT, **row["recommend"], **dict(reading)
    )
    return picks.evaluate(test, at=AT)["known_users"]


def first_row(tuned, job, name, value=None):
    """The best row that sets this option, to any value if none is given."""
    return next(r for r in tuned["table"] if name in r[job] and value in (None, r[job][name]))


def assert_same_figures(row, figures):
    assert [row[name] for name in FIGURES] == [figures[name] for name in FIGURES], row


def test_a_row_is_what_split_similar_recommend_and_evaluate_give(at_random, folder):
    rows = [first_row(at_random, "similar", "measure", m) for m in ("learned", "rp3beta", "common")]
    rows += [first_row(at_random, "similar", name) for name in ("beta", "shrink", "top")]
    for row in [*rows, first_row(at_random, "recommend", "normalize")]:
        figures = by_the_commands(memberships(), folder, at_random, row)
        assert_same_figures(row, figures)
    assert_same_figures(at_random["baseline"], figures["baseline"])
    assert at_random["users"] == at_random["eligible_users"] == figures["test_users"]


def test_the_same_by_time_with_weights_and_filters(few_trials, monkeypatch, folder):
    monkeypatch.setattr(job, "ROUNDS", 2)
    reading = {"time_column": "time", "event_column": "kind", "event_weights": "buy=4,view=1"}
    filters = {"min_members": 12, "max_memberships": 11}
    tuned = reco.tune(memberships(), at=AT, **reading, **filters)
    assert "2024-06" <= tuned["split"]["test_since"] < "2024-07"
    for row in (first_row(tuned, "recommend", "half_life"), tuned["table"][-1]):
        figures = by_the_commands(memberships(), folder, tuned, row, reading, filters)
        assert_same_figures(row, figures)
    assert (tuned["baseline"]["name"], figures["gain"]["over"]) in {
        ("most popular", "baseline"),
        ("last 7 days", "recent_baseline"),
    }
    assert_same_figures(tuned["baseline"], figures[figures["gain"]["over"]])

    lists = reco.similar(memberships(), folder(), **tuned["best"])
    assert lists.settings["where"] == ["kind=buy,view"]
    assert lists.settings["min_members"] == 12
    picks = reco.recommend(memberships(), folder(), lists=lists, **tuned["recommend"])
    assert picks.settings["event_weights"] == "buy=4,view=1"


def test_an_order_holds_out_last_steps(few_trials, folder):
    log = memberships()
    log = log.append_column("n", log["time"].cast(pa.int64()))
    tuned = reco.tune(log, at=AT, order_column="n")
    assert tuned["split"] == {"test_steps": 1}
    row = tuned["table"][0]
    assert_same_figures(row, by_the_commands(log, folder, tuned, row, {"order_column": "n"}))


def test_the_table_is_ranked_and_its_first_row_wins(at_random):
    table = at_random["table"]
    assert [row["recall"] for row in table] == sorted((r["recall"] for r in table), reverse=True)
    assert (at_random["best"], at_random["recommend"]) == (
        table[0]["similar"],
        table[0]["recommend"],
    )
    assert table[0]["interval"][0] > at_random["baseline"]["interval"][1]
    assert at_random["baseline"]["behind_best"] and not table[0]["behind_best"]
    assert json.loads(json.dumps(at_random)) == at_random


def test_the_same_figures_on_a_cluster_with_the_rows_reversed(few_trials):
    table = memberships()
    backwards = table.take(np.arange(len(table))[::-1])
    assert reco.tune(backwards, workers=2) == reco.tune(table)


@pytest.mark.parametrize("reading", [{}, {"time_column": "time"}], ids=["random", "time"])
def test_a_sample_gives_the_same_in_small_pieces(few_trials, monkeypatch, reading):
    monkeypatch.setattr(sample, "SAMPLE_USERS", (8, 8))
    with squeezed(40_000, workers=3):
        in_pieces = reco.tune(memberships(), at=AT, **reading)
    assert 2 < in_pieces["users"] < 20 < in_pieces["eligible_users"]
    assert reco.tune(memberships(), at=AT, **reading) == in_pieces


def test_the_train_file_of_a_split_can_be_tuned_on(few_trials, tmp_path):
    train, _ = reco.split(memberships(), tmp_path, seed=3)
    assert reco.tune(train, seed=3)["users"] > 80


def test_the_printed_commands_work_as_printed(few_trials, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name = "the shop's\trows.txt"
    table = memberships().rename_columns(["who is it", "what", "time", "kind"])
    options = pyarrow.csv.WriteOptions(delimiter="\x01", quoting_style="none")
    pyarrow.csv.write_csv(table, tmp_path / name, options)
    flags = ["--separator", "\x01", "--user-column", "who is it", "--item-column", "what"]
    flags += ["--where", "kind!=return", "--time-column", "time", "--since", "36500d"]
    tune_command([name, *flags, "--min-members", "2"], standalone_mode=False)
    printed = capsys.readouterr()
    assert "last 7 days" in printed.out
    assert printed.err.splitlines()[-1].startswith("round 1")
    assert "compare" not in printed.err  # One line stands for all the stages of a round.

    commands = printed.out.splitlines()[-2:]
    assert all("--since 36500d" in command for command in commands)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-euc", "\n".join(commands)], cwd=tmp_path, env=os.environ | path, check=True
    )
    lists, picks = reco.open(tmp_path / "lists"), reco.open(tmp_path / "picks")
    assert lists.settings["min_members"] == 2
    assert lists.settings["where"] == picks.settings["where"] == ["kind!=return"]
    assert picks.settings["top"] == 20


def test_no_credentials_are_printed(at_random):
    lines = tuning_lines(at_random, ["s3://key:secret@bucket/rows"])
    assert "s3://bucket/rows" in lines[-1]
    assert "secret" not in "".join(lines)


def test_an_interval_and_a_gap_between_the_same_users():
    recalls = np.tile([0.0, 0.5], 50)
    best, close = Scores(recalls + 0.01, recalls, 1), Scores(recalls, recalls, 1)
    margin = 1.96 * recalls.std(ddof=1) / 10
    assert close.figures(best)["interval"] == pytest.approx([0.25 - margin, 0.25 + margin])
    assert close.figures(best)["behind_best"]  # By far less than the margin, but for every user.
    assert not Scores(recalls[::-1], recalls, 1).figures(best)["behind_best"]


def test_the_search_steps_from_the_leaders_and_repeats_nothing():
    first, second, third = (Trial(Lists(m)) for m in ("cosine", "llr", "rp3beta"))
    search = Search(default_ridge=1, half_lives=("7d",), items=100)
    steps = search.next_round([(first, 0.3), (second, 0.29), (third, 0.289)])
    assert {step.lists.measure for step in steps} == {"cosine", "llr"}
    assert {Trial(Lists("cosine", shrink=2)), Trial(Lists("llr"), half_life="7d")} < set(steps)
    assert first not in steps
    assert {s.lists.measure for s in search.next_round([(first, 0.3), (second, 0.2)])} == {"cosine"}


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (memberships(users=20), {}, "too small to tune on: it has 1. users"),
        (memberships(), {"min_members": 999}, "Loosen --min-members"),
        (
            memberships().set_column(2, "time", [[datetime(2024, 1, 1)] * len(memberships())]),
            {"time_column": "time"},
            "0 users with memberships both before and from 2024-01-01.*leave out --time-column",
        ),
        (
            pa.table({"user_id": np.arange(600) // 6, "cause_id": np.arange(600)}),
            {},
            "No measure foresaw any validation row",
        ),
        (memberships(), {"event_column": "kind"}, "--event-column needs --event-weights"),
    ],
)
def test_what_cannot_be_tuned_is_refused(table, options, message):
    with pytest.raises(reco.InputError, match=message):
        reco.tune(table, **options)


def test_text_ids_hashed_in_blocks_are_held_out_as_split_does(few_trials, monkeypatch, folder):
    monkeypatch.setattr("reco.evaluation.split._HASHED_AT_ONCE", 100)
    table = (
        memberships().select([0, 1]).cast(pa.schema({"user_id": "string", "cause_id": "string"}))
    )
    tuned = reco.tune(table, at=AT)
    assert_same_figures(tuned["table"][0], by_the_commands(table, folder, tuned, tuned["table"][0]))
