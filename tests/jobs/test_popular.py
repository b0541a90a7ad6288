"""`reco popular`, against its definition in plain Python, and as a result that others take."""

import json
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import reco
from reco.limits import Limits, use_limits
from tests.redis_server import redis_server  # noqa: F401

SMALL_PIECES = Limits(piece_rows=7, batch_rows=4, least_rows=2, workers=3)
START = datetime(2024, 3, 1)
# Item 4 has no group, and the catalogue lacks item 5.
GROUPS = {0: ["a"], 1: ["a", "b"], 2: ["b"], 3: ["c"], 4: [], 6: ["a"]}
CATALOGUE = pa.table({"id": list(GROUPS), "tags": list(GROUPS.values())})
ROWS = [(1, 0, 0), (2, 0, 0), (3, 0, 0), (3, 0, 1), (1, 1, 1), (4, 1, 2), (4, 2, 4), (5, 3, 3)]
ROWS += [(4, 6, 4), (6, 5, 0)]


def log_of(rows):
    users, items, days = zip(*rows, strict=True)
    return pa.table(
        {"user_id": users, "cause_id": items, "t": [START + timedelta(d) for d in days]}
    )


def plain_popular(rows, half_life=None, now=None, by=False, exclude=(), top=100):
    """Rows are (user, item, day). Returns (group, item, score) in the result's order."""
    now = max(day for *_, day in rows) if now is None else now
    latest = {(user, item): day for user, item, day in sorted(rows)}
    scores = Counter()
    for (_, item), day in latest.items():
        scores[item] += 0.5 ** (max(now - day, 0) / half_life) if half_life else 1
    lists = defaultdict(list)
    for item in sorted(scores.keys() - set(exclude), key=lambda item: (-scores[item], item)):
        for group in GROUPS.get(item, []) if by else ["all"]:
            lists[group].append((group, item, scores[item]))
    return [row for group in sorted(lists) for row in lists[group][:top]]


def listed(result):
    return [(a, b, score) for a, b, _, score, *_ in map(dict.values, result.to_arrow().to_pylist())]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(log_of(ROWS), "log.parquet")
    pq.write_table(CATALOGUE, "items.parquet")
    return tmp_path


BY = {"by": "tags", "items": "items.parquet"}
DECAY = {"time_column": "t", "half_life": "1d"}


@pytest.mark.slow
@settings(max_examples=25)
@given(
    rows=st.lists(st.tuples(*(st.integers(0, n) for n in (5, 6, 9))), min_size=6, max_size=30),
    half_life=st.sampled_from([None, 1, 0.5]),  # Weights are then powers of 2, so ties are exact.
    now=st.sampled_from([None, 5, 12]),
    by=st.booleans(),
    exclude=st.lists(st.integers(0, 6), max_size=1),
    top=st.integers(1, 8),
    since=st.integers(0, 2),
)
def test_lists_and_explanations_match_the_definition(rows, half_life, now, by, exclude, top, since):
    kept = [row for row in rows if row[2] >= since]
    assume(kept and (expected := plain_popular(kept, half_life, now, by, exclude, top)))
    options = {
        "half_life": half_life and timedelta(half_life),
        "now": now and START + timedelta(now),
    }
    options |= {"time_column": "t", "since": START + timedelta(since), "exclude": exclude or None}
    options |= {"by": "tags", "items": CATALOGUE} if by else {}
    with use_limits(SMALL_PIECES):
        result = reco.popular(log_of(rows), top=top, **options)
    assert listed(result) == expected
    if not (by or exclude):
        why = result.explain(*expected[-1][:2], source=log_of(rows))
        assert (why.score, why.rank, why.warnings) == (expected[-1][2], len(expected), [])


@pytest.mark.parametrize(
    ("options", "asked", "verdict"),
    [
        (BY, ("b", 2), "is number 2 of 2"),
        (BY, ("b", 0), "under --by tags it is in 'a'"),
        (BY, ("a", 5), "under --by tags it is in no group"),
        (BY | {"only": "tags=b"}, ("a", 0), "does not meet --only tags=b"),
        ({}, ("a", 0), "the one group is 'all'"),
        ({}, ("all", 9), "not in the input"),
        ({"where": "user_id<5"}, ("all", 3), "no row that passes --where user_id<5"),
        (DECAY | {"top": 1}, ("all", 0), "its score, 0.25, is below the score at the cut"),
    ],
)
def test_explain_names_the_reason(folder, options, asked, verdict):
    why = reco.popular("log.parquet", "out", **options).explain(*asked)
    assert verdict in why.verdict
    assert not why.warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": "1d"}, "--half-life needs --time-column"),
        (DECAY | {"time_column": "when"}, "no column 'when'"),
        (DECAY | {"now": "2025-01-01"}, "half-lives after the newest row"),
        ({"by": "tags"}, "--by needs --items"),
        ({"by": "tags", "items": pa.table({"id": [0], "tags": [""]})}, "nothing to list"),
        (BY | {"by": "brand"}, "no column 'brand'.*--by"),
        ({"event_column": "t", "event_weights": "a=1"}, "each user counts once"),
        ({"exclude": [0, 1, 2, 3, 5, 6]}, "nothing to list under --exclude"),
    ],
)
def test_what_is_refused(folder, options, message):
    with pytest.raises(reco.InputError, match=message):
        reco.popular("log.parquet", "out", **options)


def test_an_unreadable_time_is_refused_by_name():
    log = pa.table({"user_id": [1], "cause_id": [1], "t": ["soon"]})
    with pytest.raises(reco.InputError, match=r"'t'.*soon"):
        reco.popular(log, **DECAY)


@pytest.mark.parametrize("by", [False, True])
@pytest.mark.parametrize("seen", ["all", "none"])
def test_recommend_gives_each_user_the_best_of_their_groups(folder, by, seen):
    lists = reco.popular("log.parquet", "lists", **DECAY, **BY if by else {})
    with use_limits(SMALL_PIECES):
        picks = reco.recommend("log.parquet", "out", lists=lists, top=2, seen=seen, exclude=[2])
    expected = []
    for user in range(1, 7):
        own, scores = {item for each, item, _ in ROWS if each == user}, Counter()
        groups = [group for item in own for group in GROUPS.get(item, [])] if by else ["all"]
        for group, item, score in plain_popular(ROWS, 1, by=by, exclude=[2]):
            scores[item] += score * groups.count(group) * (seen == "none" or item not in own)
        best = sorted(+scores, key=lambda item: (-scores[item], item))[:2]
        expected += [(user, item, scores[item]) for item in best]
    assert listed(picks) == expected
    assert picks.show(2)["because"][0].as_py() == (0 if by else None)
    assert not picks.explain(*expected[0][:2]).warnings


def test_groups_match_however_the_catalogue_spells_them(folder):
    Path("items.csv").write_text("id,kind\n9,TENTS\n0,Tents\n1,tents\n")
    lists = reco.popular("log.parquet", "lists", by="kind", items="items.csv")
    assert listed(lists) == [("Tents", 0, 3), ("Tents", 1, 2)]
    assert not lists.explain("Tents", 1).warnings
    assert listed(reco.recommend(log_of([(7, 9, 0)]), lists=lists)) == [(7, 0, 3), (7, 1, 2)]
    Path("items.csv").unlink()
    with pytest.raises(reco.InputError, match=r"made with --by, from the catalogue /.*items.csv"):
        reco.recommend("log.parquet", lists=lists)


def test_it_is_an_ordinary_result(folder, capsys):
    Path("job.toml").write_text(
        '[[step]]\ncommand = "popular"\nsource = "log.parquet"\nout = "out"\nby = "tags"\n'
        'items = "items.parquet"\noverwrite = true\n'
    )
    reco.run("job.toml")
    reco.run("job.toml")
    assert "already complete" in capsys.readouterr().err
    result = reco.open("out")
    result.export("out.csv")
    imported = reco.import_lists("out.csv")
    assert listed(imported) == listed(result) == plain_popular(ROWS, by=True)
    assert reco.diff(result, imported)["share_kept"] == 1
    with pytest.raises(reco.InputError, match="reco recommend TRAIN"):
        result.evaluate("log.parquet")

    pq.write_table(log_of(ROWS[4:8]), "log.parquet")
    with pytest.raises(reco.InputError, match="--max-drop off"):
        reco.run("job.toml")
    assert listed(reco.open("out")) == plain_popular(ROWS, by=True)


def test_an_interrupted_run_resumes(folder, monkeypatch, capsys):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pq, "write_table", interrupt)
        reco.popular("log.parquet", "out", **DECAY)
    assert listed(reco.popular("log.parquet", "out", **DECAY)) == plain_popular(ROWS, 1)
    assert "Resuming popularity" in capsys.readouterr().err


@pytest.mark.slow
def test_it_is_published_by_group(folder, redis_server):  # noqa: F811
    reco.publish(reco.popular("log.parquet", **BY), redis=redis_server.url, name="top")
    reco.pull("back.parquet", redis=redis_server.url, match="top:*")
    pulled = [tuple(row.values()) for row in pq.read_table("back.parquet").to_pylist()]
    assert sorted(pulled) == sorted(plain_popular(ROWS, by=True))


@pytest.mark.slow
def test_the_command_on_worker_processes_and_its_report(folder, cli):
    flags = ["--time-column", "t", "--half-life", "1d", "--by", "tags", "--items", "items.parquet"]
    done = cli("popular", "log.parquet", "-o", "out", *flags, "--workers", 2, "--json")
    assert json.loads(done.stdout)["counts"]["lists"] == 3
    assert listed(reco.open("out")) == plain_popular(ROWS, 1, by=True)
    assert "Popular causes by tags" in Path(reco.open("out").report()).read_text()
