"""The whole job against the oracle, cut into many runs, shards, ranges and batches."""

import itertools
import random
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from reco.cluster import connect
from reco.cluster.budget import Budget
from reco.engine import node_cache
from reco.limits import Limits, use_limits
from tests import oracle
from tests.results.folders import manifest_of
from tests.small_limits import squeezed

ID_FORMS = {
    "small": lambda n: n,
    "negative": lambda n: 7 * n - 60,
    "past 2^53": lambda n: 2**53 + n,
    "whole int64 range": lambda n: (n * 0x9E3779B97F4A7C15) % 2**64 - 2**63,
    "short text": lambda n: "é\0z"[: n % 4] + str(n),
    "one prefix": lambda n: f"customer-{n}",
    "uuid text": lambda n: str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))),
}

pairs = st.lists(st.tuples(st.integers(0, 25), st.integers(0, 18)), min_size=8, max_size=160)


@pytest.mark.slow
@settings(max_examples=80)
@given(
    pairs=pairs,
    forms=st.tuples(*[st.sampled_from(list(ID_FORMS))] * 2),
    memory=st.sampled_from([1500, 4000, 10**8]),
    mapped=st.booleans(),
    bounds=st.none() | st.tuples(st.integers(0, 20), st.integers(0, 20)),
    excluded=st.sets(st.integers(0, 20), max_size=4),
    options=st.fixed_dictionaries(
        {"measure": st.sampled_from(oracle.COUNTING_MEASURES), "top": st.sampled_from([1, 3, 100])},
        optional={
            "of": st.just("users"),
            "min_common": st.integers(1, 3),
            "min_score": st.sampled_from([0.25, 1]),
            "min_members": st.integers(1, 6),
            "max_memberships": st.integers(1, 9),
        },
    ),
)
def test_equals_the_oracle(
    tmp_path_factory, pairs, forms, memory, mapped, bounds, excluded, options
):
    folder = tmp_path_factory.mktemp("similar")
    as_user, as_cause = (ID_FORMS[form] for form in forms)
    as_listed = as_user if options.get("of") == "users" else as_cause
    rows = [(as_user(user), as_cause(cause)) for user, cause in pairs]
    if bounds:
        options["begin_at"], options["end_at"] = sorted(map(as_listed, bounds))
    excluded = [as_listed(each) for each in excluded]
    expected = oracle.similar(rows, exclude=excluded, **options)
    if excluded:
        options["exclude"] = folder / "exclude.parquet"
        pq.write_table(pa.table({"id": excluded}), options["exclude"])
    with squeezed(memory, joined=mapped):
        if not expected:
            with pytest.raises(reco.InputError):
                reco.similar(oracle.table_of(rows), folder / "out", **options)
            return
        result = reco.similar(oracle.table_of(rows), folder / "out", **options)
    oracle.assert_same(oracle.listed(result), expected)
    kept = oracle.filtered(rows, options.get("max_memberships"), options.get("min_members", 1))
    counts = {
        "rows_read": len(rows),
        "rows_merged": len(rows) - len(set(rows)),
        "memberships": len(kept),
        "users": len({user for user, _ in kept}),
        "causes": len({cause for _, cause in kept}),
        "lists": len({row[0] for row in expected}),
    }
    assert {name: result.counts[name] for name in counts} == counts


@pytest.fixture(scope="module")
def skewed():
    chance = random.Random(0)
    return [(int(300 * chance.random() ** 2), int(60 * chance.random() ** 3)) for _ in range(1500)]


def test_small_tasks_make_many_parts_in_id_order(tmp_path, skewed):
    with squeezed(20_000):
        result = reco.similar(oracle.table_of(skewed), tmp_path / "out", top=5)
    parts = manifest_of(result).parts
    assert len(parts) > 2
    assert all(int(a.last_id) < int(b.first_id) for a, b in itertools.pairwise(parts))
    oracle.assert_same(oracle.listed(result), oracle.similar(skewed, top=5))


def test_many_scan_tasks_merge_their_ids_on_the_workers(tmp_path, skewed):
    """Only the last file shows that the ids are text."""
    (folder := tmp_path / "log").mkdir()
    rows = [(str(user), str(cause)) for user, cause in skewed] + [("u", "x"), ("u", "1")]
    for number, begin in enumerate(range(0, len(rows), step := len(rows) // 30)):
        lines = (f"{user},{cause}\n" for user, cause in rows[begin : begin + step])
        (folder / f"{number:02d}.csv").write_text("user_id,cause_id\n" + "".join(lines))
    with use_limits(Limits(piece_rows=step, least_rows=1, workers=4)):
        result = reco.similar(folder, tmp_path / "out", top=5)
    assert "catalogue" in manifest_of(result).seconds
    oracle.assert_same(oracle.listed(result), oracle.similar(rows, top=5))


def test_a_disk_too_full_for_the_joined_table_only_slows_the_job(tmp_path, monkeypatch, skewed):
    monkeypatch.setattr(node_cache, "_SPARE_DISK", 10**18)
    result = reco.similar(oracle.table_of(skewed), tmp_path / "out", top=5)
    oracle.assert_same(oracle.listed(result), oracle.similar(skewed, top=5))


@pytest.mark.parametrize(("form", "second_pass"), [("uuid text", False), ("one prefix", True)])
def test_only_ids_that_start_alike_are_read_twice(tmp_path, skewed, form, second_pass):
    rows = [(ID_FORMS[form](user), cause) for user, cause in skewed]
    with squeezed(40_000, spill_blocks=2048):
        result = reco.similar(oracle.table_of(rows), tmp_path / "out")
    assert ("shuffle" in manifest_of(result).seconds) == second_pass
    oracle.assert_same(oracle.listed(result), oracle.similar(rows))


@pytest.mark.slow
def test_any_worker_count_and_row_order_give_the_same_rows(tmp_path, skewed):
    results = []
    for workers, rows in [(1, sorted(skewed)), (3, skewed[::-1])]:
        source = tmp_path / f"{workers}.parquet"
        pq.write_table(oracle.table_of(rows), source, row_group_size=100)
        result = reco.similar(
            source, tmp_path / str(workers), measure="cosine", top=7, workers=workers
        )
        results.append(oracle.listed(result))
    assert results[0] == results[1]
    oracle.assert_same(results[0], oracle.similar(skewed, measure="cosine", top=7))


@pytest.fixture
def small_workers(monkeypatch):
    """Each task may use 50 kB, where a real budget would need millions of rows to fill it."""
    monkeypatch.setattr(connect, "divide", lambda *_, **__: Budget(250_100_000, 2, cluster=False))
    with use_limits(Limits(batch_rows=500)):
        yield


def test_a_guest_id_with_most_rows_is_merged_before_it_fills_a_shard(tmp_path, small_workers):
    rows = [(0, n % 3) for n in range(5000)] + [(n, n % 5) for n in range(1, 100)]
    result = reco.similar(oracle.table_of(rows), tmp_path / "out")
    oracle.assert_same(oracle.listed(result), oracle.similar(rows))
    assert result.counts["rows_merged"] == 4997


def test_a_user_too_large_for_a_task_is_named(tmp_path, small_workers):
    rows = [("robot", n % 3) for n in range(5000)] + [(str(n), n % 5) for n in range(100)]
    with pytest.raises(reco.InputError, match=r"'robot' has up to 5,0\d\d rows.*--memory 411MB"):
        reco.similar(oracle.table_of(rows), tmp_path / "out")


def test_a_catalogue_too_large_for_a_task_is_refused(tmp_path, small_workers):
    with pytest.raises(reco.InputError, match=r"5,000 distinct ids.*--memory 413MB"):
        reco.similar(oracle.table_of([(n, n) for n in range(5000)]), tmp_path / "out")
