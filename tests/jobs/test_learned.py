"""`--measure learned` as a whole job, against the dense definition."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from reco.jobs.similar import plan
from reco.kernels.learned import gram
from tests import oracle
from tests.learned_oracle import assert_lists_match, learned_scores, members_of, skewed_pairs
from tests.small_limits import squeezed
from tests.sums_oracle import unless_empty


def learn(pairs, out, **options):
    return reco.similar(oracle.table_of(pairs), out, measure="learned", **options)


def lists_of(result):
    lists = {}
    for row in result.to_arrow().to_pylist():
        cause, neighbour, rank, score, common = row.values()
        lists.setdefault(cause, []).append((neighbour, score, common))
        assert rank == len(lists[cause])
    return lists


@pytest.fixture
def cut(monkeypatch):
    """Rows of G keep 12 overlaps, as if the catalogue were huge. The driver alone decides this."""
    monkeypatch.setattr(gram, "LEAST_CANDIDATES", 8)
    monkeypatch.setattr(gram, "_LEAST_KEPT", 12)
    monkeypatch.setattr(gram, "_KEPT_IN_ALL", 0)
    return {"candidates": 8, "kept": 12}


@pytest.mark.slow
@settings(max_examples=12)
@given(
    pairs=st.lists(st.tuples(st.integers(0, 12), st.integers(0, 14)), min_size=20, max_size=90),
    memory=st.sampled_from([4000, 10**8]),
    joined=st.booleans(),
    options=st.fixed_dictionaries(
        {"top": st.sampled_from([2, 100]), "ridge": st.sampled_from([0.05, 2, 8])},
        optional={
            "of": st.just("users"),
            "beta": st.just(0.3),
            "min_common": st.just(2),
            "min_score": st.just(0.05),
            "min_members": st.integers(2, 4),
            "max_memberships": st.integers(1, 6),
        },
    ),
)
def test_equals_the_definition(tmp_path_factory, pairs, memory, joined, options):
    with squeezed(memory, joined=joined):
        result = unless_empty(learn, pairs, tmp_path_factory.mktemp("learned") / "out", **options)
    members = members_of(pairs, **options)
    scores = members and learned_scores(
        members,
        ridge=options["ridge"],
        beta=options.get("beta", 0),
        allowed=lambda a, b: len(members[a] & members[b]) >= options.get("min_common", 1),
    )
    assert_lists_match(
        lists_of(result) if result else {},
        scores,
        members,
        options["top"],
        options.get("min_score", 0),
    )


@pytest.mark.parametrize("excluded", [[], [3], list(range(0, 40, 2))])
def test_rules_choose_the_candidates_and_leave_g_alone(tmp_path, cut, excluded):
    pairs = skewed_pairs()
    pq.write_table(pa.table({"id": [-1, *excluded]}), tmp_path / "exclude.parquet")
    with squeezed(20_000):
        result = learn(
            pairs, tmp_path / "out", top=8, ridge=1, exclude=tmp_path / "exclude.parquet"
        )
    members = members_of(pairs)
    scores = learned_scores(members, ridge=1, allowed=lambda _, b: b not in excluded, **cut)
    assert_lists_match(lists_of(result), scores, members, top=8)
    assert lists_of(result).keys() == members.keys()


def test_catalogue_rules_choose_the_candidates(tmp_path, cut):
    items = pa.table({"cause_id": range(41), "shelf": [n % 3 for n in range(41)]})
    pq.write_table(items, tmp_path / "items.parquet")
    rules = {"items": tmp_path / "items.parquet", "same": ["shelf"]}
    with squeezed(20_000):
        result = learn(skewed_pairs(), tmp_path / "out", top=8, ridge=1, **rules)
    members = members_of(skewed_pairs())
    scores = learned_scores(members, ridge=1, allowed=lambda a, b: a % 3 == b % 3, **cut)
    assert_lists_match(lists_of(result), scores, members, top=8)


@pytest.mark.slow
def test_the_same_bits_however_the_work_is_cut(tmp_path, cut):
    pairs = skewed_pairs()
    expected = learn(pairs, tmp_path / "whole", top=8).to_arrow()
    random.Random(0).shuffle(pairs)
    for memory, joined in [(6000, False), (40_000, True)]:
        with squeezed(memory, joined=joined, workers=3):
            assert learn(pairs, tmp_path / f"{memory}{joined}", top=8).to_arrow() == expected
    assert learn(pairs, tmp_path / "cluster", top=8, workers=2).to_arrow() == expected


def test_a_part_of_the_ids_gets_the_same_lists(tmp_path, cut):
    whole = lists_of(learn(skewed_pairs(), tmp_path / "whole", top=8))
    with squeezed(20_000):
        part = learn(skewed_pairs(), tmp_path / "part", top=8, begin_at=7, end_at=21)
    assert lists_of(part) == {cause: whole[cause] for cause in range(7, 22)}
    assert unless_empty(learn, skewed_pairs(), tmp_path / "none", begin_at=1000) is None


def test_identical_causes_tie_by_id(tmp_path):
    lists = lists_of(learn([(1, cause) for cause in "DCBA"], tmp_path / "out", top=2))
    neighbours = {cause: "".join(row[0] for row in rows) for cause, rows in lists.items()}
    assert neighbours == {"A": "BC", "B": "AC", "C": "AB", "D": "AB"}


def test_the_default_ridge_is_printed_and_recorded(tmp_path, capsys):
    pairs = [(user, cause) for user in range(20) for cause in "AB"]
    result = learn(pairs, tmp_path / "out")
    assert "Using --ridge 3," in capsys.readouterr().err
    assert reco.open(result.path).settings["ridge"] == 3
    assert learn(pairs, tmp_path / "given", ridge=3).to_arrow() == result.to_arrow()
    assert "Using --ridge" not in capsys.readouterr().err

    learn(pairs, tmp_path / "out")
    assert "already complete" in capsys.readouterr().err
    with pytest.raises(reco.InputError, match="made from other input"):
        learn(pairs[1:], tmp_path / "out")


def test_a_stopped_run_does_not_measure_g_again(tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    expected = learn(skewed_pairs(), tmp_path / "whole").to_arrow()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(plan, "write_parts", interrupt)
        learn(skewed_pairs(), tmp_path / "out")
    assert learn(skewed_pairs(), tmp_path / "out").to_arrow() == expected
    assert "Resuming overlaps: 1 of 1" in capsys.readouterr().err


def test_a_dry_run_names_the_ridge_and_writes_no_lists(tmp_path, capsys):
    assert learn(skewed_pairs(), tmp_path / "out", dry_run=True) is None
    printed = capsys.readouterr()
    assert "scratch disk" in printed.out and "Using --ridge" in printed.err
    assert not list(tmp_path.glob("out/lists/*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 1001}, "at most --top 1000"),
        ({"ridge": 0}, "--ridge: 0.0 is too small"),
        ({"from_where": ["event=view"]}, "--from-where and --to-where .* learned"),
        ({"shrink": 1}, "--shrink has no effect"),
        ({"measure": "cosine", "ridge": 1}, "--ridge has no effect .* learned"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(reco.InputError, match=message):
        reco.similar(oracle.table_of([(1, 1)]), tmp_path, **{"measure": "learned", **options})
