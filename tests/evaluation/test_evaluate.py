"""`evaluate` on results written by hand. test_baselines.py has real ones, with rules and times."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import reco
from reco.limits import use_limits
from tests.evaluation.oracle import SMALL_SHARDS, frame, plain_figures, plain_gain
from tests.results.folders import recommend_part, similar_part, write_folder


@pytest.mark.slow
@settings(max_examples=25)
@given(
    train=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=25),
    test=st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4)), min_size=1, max_size=15),
    lists=st.dictionaries(
        st.integers(0, 5), st.lists(st.integers(0, 3), unique=True, min_size=1), min_size=1
    ),
    at=st.sampled_from([1, 2, 3, 2**40]),
    job=st.sampled_from(["recommend", "suggest", "undirected", "similar"]),
)
def test_figures_and_baseline_match_the_definitions(tmp_path_factory, train, test, lists, at, job):
    assume(any(user in lists for user, _ in test))
    if job == "undirected":
        train = [(user % 4, item) for user, item in train]
    edges = {*train, *((item, user) for user, item in train if job == "undirected")}
    sizes = Counter(item for _, item in edges)
    popular = {
        user: [
            item
            for item in sorted(sizes, key=lambda item: (-sizes[item], item))
            if (job == "similar" or (user, item) not in edges)
            and (job == "recommend" or item != user)
        ]
        for user, _ in test
    }
    out = write_folder(
        tmp_path_factory.mktemp("out"),
        [recommend_part({user: lists[user]}) for user in sorted(lists)],
        "suggest" if job == "undirected" else job,
        {"undirected": job == "undirected", "top": 2**40},
    )
    with use_limits(SMALL_SHARDS):
        figures = reco.open(out).evaluate(frame(test), source=frame(train), at=at, repeats="keep")
    expected = plain_figures(lists, test, at)
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert figures["baseline"] == pytest.approx(plain_figures(popular, test, at))
    assert figures["gain"] == pytest.approx(plain_gain(lists, {"baseline": popular}, test, at))

    in_train = sizes if job == "similar" else {user for user, _ in edges}
    known, of_known = figures["known_users"], [pair for pair in test if pair[0] in in_train]
    assert bool(known) == bool(of_known)
    if known:
        assert {n: known[n] for n in expected} == pytest.approx(plain_figures(lists, of_known, at))
        assert known["baseline"] == pytest.approx(plain_figures(popular, of_known, at))
        assert known["test_rows"] == len(set(of_known))


@pytest.fixture
def out(tmp_path):
    """User 1 gets 30 and 20, and user 2 gets 30."""
    train = tmp_path / "train.parquet"
    pq.write_table(frame([(1, 10), (2, 10), (2, 20), (3, 30)]), train)
    lists = reco.import_lists(frame([(10, 30, 2.0), (10, 20, 1.0)], ["a", "b", "score"]))
    return reco.recommend(train, tmp_path / "out", lists=lists, top=2).path


@pytest.mark.slow
def test_the_command_on_a_case_worked_by_hand(out, tmp_path, cli):
    # User 1 finds one of two at rank 2. User 3 has no list. Popular first: 10, 20, 30.
    (tmp_path / "test.csv").write_text("1,20\n1,40\n1,20\n3,10\n")
    assert cli("evaluate", out, "--test", tmp_path / "test.csv").stdout.splitlines() == [
        "at 2       result  most popular",
        "recall     0.2500        0.7500",
        "ndcg       0.1934        0.8066",
        "precision  0.2500        0.5000",
        "hit_rate   0.5000        1.0000",
        "mrr        0.2500        1.0000",
        "coverage   0.6667        1.0000",
        "",
        "Recall against most popular: -0.5000, with a 95% interval of -1.0000 to +0.4800: "
        "too few users to tell.",
        "",
        "3 test rows of 2 users, 1 of them without a list.",
    ]
    done = cli("evaluate", out, "--test", tmp_path / "test.csv", "--at", 1, "--json")
    assert json.loads(done.stdout)["baseline"]["recall"] == 0.75


def test_text_and_integer_ids_match_only_if_written_alike(out, tmp_path):
    test = frame([("1", "20"), ("1", "030"), ("ann", "20")])
    figures = reco.open(out).evaluate(test)
    assert (figures["recall"], figures["baseline"]["recall"]) == (0.25, 0.75)

    text = write_folder(tmp_path / "text", [recommend_part({"1": ["030", "20"]})], "recommend")
    assert reco.open(text).evaluate(frame([(1, 20), (1, 30)]))["recall"] == 0.5


def test_a_moved_input_costs_only_the_baseline(out, tmp_path, capsys):
    moved = (tmp_path / "train.parquet").rename(tmp_path / "moved.parquet")
    figures = reco.open(out).evaluate(frame([(1, 20)]))
    assert (figures["recall"], figures["baseline"]) == (1, None)
    assert "give it with --source" in capsys.readouterr().err
    assert reco.open(out).evaluate(frame([(1, 20)]), source=moved)["baseline"]["ndcg"] == 1


def test_test_columns_follow_the_jobs_own(tmp_path):
    part = recommend_part({1: [20]}).rename_columns({"user_id": "buyer", "cause_id": "sku"})
    out = write_folder(
        tmp_path / "out", [part], "recommend", {"user_column": "2", "item_column": "1"}
    )
    (tmp_path / "test.csv").write_text("20,1\n")
    result = reco.open(out)
    assert result.evaluate(tmp_path / "test.csv")["recall"] == 1
    assert result.evaluate(frame([(1, 20)], ["buyer", "sku"]))["recall"] == 1
    assert (
        result.evaluate(frame([(1, 20)], ["a", "b"]), user_column="a", item_column=2)["recall"] == 1
    )


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ([(20, 1)], "None of the 1 test users has a list"),
        ([(1, f"0{item}") for item in range(100)], "No id that the test rows ask for"),
    ],
)
def test_ids_that_match_nothing_are_refused(out, test, message):
    with pytest.raises(reco.InputError, match=message):
        reco.open(out).evaluate(frame(test))


def test_memberships_are_not_taken_for_pairs_of_causes(tmp_path):
    result = reco.open(write_folder(tmp_path / "out", [similar_part({1: [(2, 1.0)]})]))
    (tmp_path / "test.csv").write_text("1,2\n")
    for test in (frame([(1, 2)]), tmp_path / "test.csv"):
        with pytest.raises(reco.InputError, match="reco recommend"):
            result.evaluate(test)


def test_bad_arguments(out):
    no_ids = pa.table({"user_id": [1], "cause_id": pa.array([None], pa.int64())})
    with pytest.raises(reco.InputError, match="test input is empty"):
        reco.open(out).evaluate(no_ids)
    with pytest.raises(reco.InputError, match="--at: 0 is too small"):
        reco.open(out).evaluate(no_ids, at=0)
    with pytest.raises(reco.InputError, match="--at 3 is past the lists' full length of 2"):
        reco.open(out).evaluate(no_ids, at=3)
    with pytest.raises(reco.InputError, match="Unknown option 'k'"):
        reco.open(out).evaluate(no_ids, k=5)


@pytest.mark.slow
def test_new_users_can_flip_the_verdict_so_known_users_get_a_table_too(out, tmp_path, cli):
    (tmp_path / "test.csv").write_text("1,30\n8,10\n9,10\n")
    lines = cli("evaluate", out, "--test", tmp_path / "test.csv", "--at", 1).stdout.splitlines()
    assert [line.split()[1:] for line in lines if line.startswith("recall")] == [
        ["0.3333", "0.6667"],
        ["1.0000", "0.0000"],
    ]
    assert "without the 2 users that the result's input lacks" in lines[12]


def test_popular_numbers_tie_in_their_own_order_though_the_test_ids_are_text(tmp_path):
    result = reco.open(write_folder(tmp_path, [recommend_part({1: [10]})], "recommend"))
    figures = result.evaluate(
        frame([("1", "9"), ("1", "x")]), source=frame([(3, 9), (2, 10)]), at=1
    )
    assert figures["baseline"]["mrr"] == 1


def test_bytes_match_their_hex(tmp_path):
    result = reco.open(write_folder(tmp_path, [recommend_part({b"\xff": [b"\x0a"]})], "recommend"))
    for test in (frame([("ff", "0a")]), frame([(b"\xff", b"\x0a")])):
        figures = result.evaluate(test, source=frame([(b"\x01", b"\x0a")]))
        assert (figures["recall"], figures["baseline"]["recall"]) == (1, 1)


def test_similar_users_whose_causes_are_text(tmp_path):
    train = frame([(1, "a"), (2, "a"), (2, "b"), (3, "b"), (10, "c")])
    result = reco.similar(train, tmp_path / "out", of="users", top=1)
    test = frame([(1, 2), (2, 1), (7, 2)], ["user_id", "similar_user_id"])
    figures = result.evaluate(test, source=train)
    assert (figures["recall"], figures["baseline"]["recall"]) == (2 / 3, 1)
    assert figures["known_users"]["recall"] == 1


def test_a_damaged_part_is_not_measured(out):
    part = Path(out, "lists", "part-00000.parquet")
    content = bytearray(part.read_bytes())
    content[20] ^= 1
    part.write_bytes(content)
    with pytest.raises(reco.InputError, match="checksum"):
        reco.open(out).evaluate(frame([(1, 20)]))


@pytest.mark.slow
def test_worker_processes_give_the_same_figures_and_leave_no_scratch(out, tmp_path, monkeypatch):
    test = frame([(1, 20), (3, 10)])
    expected = reco.open(out).evaluate(test)
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", "tcp://127.0.0.1:9")  # Only --cluster counts.
    assert reco.open(out).evaluate(test, scratch=tmp_path / "scratch") == expected
    assert not (tmp_path / "scratch").exists()


TRAIN = frame([(1, 10), (1, 10), (2, 10), (2, 20)])


def test_test_rows_that_the_lists_could_never_offer_need_a_decision(tmp_path):
    result = reco.open(write_folder(tmp_path, [recommend_part({1: [20]})], "recommend"))
    test = frame([(1, 20), (2, 99), (1, 10), (2, 20)])
    with pytest.raises(reco.InputError, match=r"holds 2 of the 4 test rows.*--repeats skip"):
        result.evaluate(test, source=TRAIN)
    kept, left = (result.evaluate(test, source=TRAIN, repeats=how) for how in ("keep", "skip"))
    assert [(each["test_rows"], each["recall"]) for each in (kept, left)] == [(4, 0.25), (2, 0.5)]
    with pytest.raises(reco.InputError, match="--repeats skip leaves none"):
        result.evaluate(TRAIN, source=TRAIN, repeats="skip")
    with pytest.raises(reco.InputError, match="--repeats skip needs the result's input"):
        result.evaluate(test, repeats="skip")


def test_lists_that_may_repeat_are_not_measured_on_their_own_input(tmp_path):
    part = recommend_part({1: [10]})
    result = reco.open(write_folder(tmp_path, [part], "recommend", {"seen": ["none"]}))
    assert result.evaluate(frame([(1, 10)]), source=TRAIN)["recall"] == 1
    rows = frame([(user, 10) for user in range(100)])
    with pytest.raises(reco.InputError, match="holds 100 of the 100 test rows"):
        result.evaluate(rows, source=rows)
    assert result.evaluate(rows, source=rows, repeats="keep")["recall"] == 0.01


def test_an_input_that_changed_gives_no_baseline_unless_it_is_vouched_for(out, tmp_path):
    pq.write_table(frame([(2, 20)]), tmp_path / "train.parquet")
    with pytest.raises(reco.InputError, match=r"written to or copied.*--source /.*train.parquet"):
        reco.open(out).evaluate(frame([(1, 20)]))
    figures = reco.open(out).evaluate(frame([(1, 20)]), source=tmp_path / "train.parquet")
    assert figures["baseline"]["mrr"] == 1
