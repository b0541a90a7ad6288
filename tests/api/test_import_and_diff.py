from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from tests import oracle
from tests.api.commands import reported, run
from tests.oracle import listed
from tests.redis_server import redis_server  # noqa: F401
from tests.small_limits import squeezed

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


entries = st.dictionaries(
    st.tuples(st.integers(0, 12), st.integers(0, 6)), st.sampled_from([-1, 0, 0.5]), min_size=1
)


def imported(scores, as_id, out):
    rows = [(as_id(owner), as_id(entry), score) for (owner, entry), score in scores.items()]
    table = pa.table(list(zip(*rows, *rows[:2], strict=True)), ["a", "b", "c"])
    with squeezed(1500):
        result = reco.import_lists(table, out, of="recommendations")
    by_owner = oracle.grouped((owner, (-score, entry)) for owner, entry, score in rows)
    assert listed(result) == [
        (owner, entry, rank, -score)
        for owner in sorted(by_owner)
        for rank, (score, entry) in enumerate(sorted(by_owner[owner]), 1)
    ]
    return result


@settings(max_examples=12)
@given(entries, entries, st.sampled_from([int, "é{}".format]))
def test_import_and_diff_equal_plain_python(tmp_path_factory, old, new, as_id):
    folder = tmp_path_factory.mktemp("diff")
    found = reco.diff(imported(old, as_id, folder / "old"), imported(new, as_id, folder / "new"))
    before, after = (oracle.grouped((as_id(a), b) for a, b in each) for each in (old, new))
    changed = [key for key in before.keys() & after.keys() if before[key] != after[key]]
    assert found["counts"] == {
        "lists_old": len(before),
        "lists_new": len(after),
        "lists_added": len(after.keys() - before.keys()),
        "lists_gone": len(before.keys() - after.keys()),
        "lists_changed": len(changed),
        "rows_old": len(old),
        "rows_new": len(new),
        "rows_kept": len(old.keys() & new.keys()),
    }
    assert found["share_kept"] == len(old.keys() & new.keys()) / len(old)
    changed.sort(
        key=lambda k: (len(before[k] & after[k]) / len(before[k]), -len(before[k] ^ after[k]), k)
    )
    assert [each["list"] for each in found["most_changed"]] == list(map(str, changed[:10]))


def test_diff_with_names():
    Path("old.csv").write_text("A,B,2\nA,C,1\nB,A,1\n")
    Path("new.csv").write_text("A,B,2\nA,D,1\nC,A,1\n")
    Path("names.csv").write_text("id,name\nA,Ants\nB,Bees\nC,Cats\nD,Dogs\n")
    for name in ("old", "new"):
        reported("import", f"{name}.csv", "-o", name, "--no-header")
    printed = run("diff", "old", "new", "--names", "names.csv").stdout
    for line in ("1 added, such as Cats (C)", "1 gone, such as Bees (B)", "33.3% were kept"):
        assert line in printed
    assert "Ants (A): 50% kept, 2 changes\n  gone: Cats (C)\n  added: Dogs (D)" in printed
    assert reported("diff", "old", "new")["counts"]["rows_kept"] == 1


def test_imported_lists_work_as_recos_own(redis_server):  # noqa: F811
    table = oracle.table_of(oracle.rows_of(A={1, 2, 3}, B={1, 2}, C={1, 4}))
    test = oracle.table_of([(3, "B"), (4, "B")])
    lists = reco.similar(table, "lists", measure="cosine")
    picks = reco.recommend(table, "picks", lists=lists, top=1)
    lists.export("lists.csv")
    picks.export("picks.jsonl")
    theirs = reco.import_lists("lists.csv", "theirs")
    their_picks = reco.import_lists("picks.jsonl", "their-picks")
    assert listed(theirs) == [row[:4] for row in listed(lists)]
    assert listed(reco.recommend(table, lists=theirs, top=1)) == listed(picks)
    assert theirs.recommend(["A"]) == lists.recommend(["A"])
    assert reco.diff(picks, their_picks)["share_kept"] == 1
    assert their_picks.evaluate(test, source=table) == picks.evaluate(test, source=table)
    assert their_picks.evaluate(test)["baseline"] is None
    assert "number 1 of 2" in theirs.explain("A", "B").verdict
    assert "imported" in Path(theirs.report("theirs.html")).read_text()
    assert reco.publish("theirs", redis=redis_server.url, name="s")["lists"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,s\n1,2,0.5\n1,2,0.7\n", "The list of '1' has '2' twice"),
        ("a,b,s\n1,2,1\n2,2,1\n2,1,1\n3,1,1\n", "own id is in 1 of 3 lists.*--of recommendations"),
        ("a,b,s\n" + "".join(f"u{n},A,1\n" for n in range(100)), "is in any list.*--of"),
        ("a,b,s\n1,2,high\n", "line 2"),
    ],
    ids=["twice", "own id", "two kinds", "no number"],
)
def test_what_import_refuses(text, message):
    Path("in.csv").write_text(text)
    with pytest.raises(reco.InputError, match=message):
        reco.import_lists("in.csv", "out")
    assert not Path("out").exists()


def test_import_takes_no_id_for_a_score():
    Path("in.csv").write_text("strength,sku,other\n0.5,1,2\n")
    with pytest.raises(reco.InputError, match="'other' holds ids"):
        reco.import_lists("in.csv", from_column="sku", to_column="other")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y,rank,score\nA,C,1,-0.5\nA,B,2,-0.5", [("C", 1, -0.5), ("B", 2, -0.5)]),
        ("x,y,rank,score\nA,B,20,9\nA,C,10,1", [("C", 1, 1), ("B", 2, 9)]),
        ("x,y,rank\nA,B,2\nA,C,1", [("C", 1, 1), ("B", 2, 0.5)]),
        ("x,y,row_number\nA,B,2\nA,C,1", [("C", 1, 1), ("B", 2, 0.5)]),
        ("x,y,Similarity,Position\nA,B,9,1\nA,C,1,0", [("C", 1, 1), ("B", 2, 9)]),
        ("x,y,s\nA,A,3\nA,B,-2\nA,C,-1", [("C", 1, -1), ("B", 2, -2)]),
    ],
)
def test_a_given_rank_decides_and_an_id_is_not_similar_to_itself(text, expected):
    Path("in.csv").write_text(text)
    assert [row[1:] for row in listed(reco.import_lists("in.csv"))] == expected


def test_negative_scores_count_against_an_item():
    rows = [("A", "X", 3.0), ("A", "Y", 2.0), ("B", "X", -2.0), ("B", "Z", 1.0)]
    lists = reco.import_lists(pa.table(list(zip(*rows, strict=True)), ["a", "b", "score"]))
    picks = reco.recommend(oracle.table_of([(1, "A"), (1, "B")]), lists=lists)
    assert [row[:4] for row in listed(picks)] == [(1, "Y", 1, 2), (1, "X", 2, 1), (1, "Z", 3, 1)]
    assert lists.recommend(["A", "B"])["score"].to_pylist() == [2, 1, 1]
    scaled = reco.recommend(oracle.table_of([(1, "A"), (1, "B")]), lists=lists, normalize=True)
    assert {row[1]: row[3] for row in listed(scaled)} == pytest.approx({"Y": 2 / 5, "Z": 1 / 3})


IDS = {
    "integers": [-5, 0, 1, 2],
    "huge integers": [2**63 - 1, -(2**62), 1, 2],
    "formulas": ["=A", "'+B", "-5", "@é"],
    "punctuation": ['a "b", c', "two\nlines", "007", "'x"],
}


@pytest.mark.parametrize(
    ("job", "form"),
    [("similar", form) for form in IDS]
    + list(zip(["recommend", "users", "popular", "suggest"], IDS, strict=True)),
)
def test_whatever_is_exported_is_imported(job, form):
    ids = IDS[form]
    edges = [(0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 3), (3, 0)]
    table = oracle.table_of([(ids[a], ids[b]) for a, b in edges])
    if job == "suggest":
        result = reco.suggest(table, cutoff=0)
    elif job == "popular":
        result = reco.popular(table)
    else:
        result = reco.similar(table, measure="cosine", of="users" if job == "users" else "causes")
    if job == "recommend":  # With negative scores, an empty `because` and dates.
        result = reco.recommend(table, lists=result, fill=True, keep=10)
    expected, names = [row[:4] for row in listed(result)], result.to_arrow().column_names[:4]
    kind = {"similar": "causes", "suggest": "causes", "users": "users"}.get(job, "recommendations")

    named = reco.open(result.path, pa.table({"id": ids, "name": ["=1", "b", "c", "d"]}))
    for file in ("lists.csv", "lists.jsonl"):
        named.export(file)
    run("import", "-", "-o", "piped", input=run("export", result.path, "-").stdout_bytes)
    imports = map(reco.import_lists, ["lists.csv", "lists.jsonl", f"{result.path}/lists"])
    for again in [*imports, reco.open("piped")]:
        assert (listed(again), again.to_arrow().column_names) == (expected, names)
        assert again.settings["of"] == kind
    result.export("pairs.csv", pairs=True)
    assert listed(reco.import_lists("pairs.csv", of=kind, no_header=True)) == expected


def test_ids_that_are_words_for_missing_come_back_as_they_went_in():
    table = oracle.table_of([(1, "NULL"), (1, "NA")])
    reco.similar(table, text_ids=True).export("lists.csv")
    again = reco.import_lists("lists.csv", text_ids=True)
    assert listed(again) == [("NA", "NULL", 1, 1), ("NULL", "NA", 1, 1)]


def test_imported_similar_lists_have_one_id_type():
    Path("in.csv").write_text("a,b,s\n1,x,0.5\n10,1,0.5\n9,1,0.5\n")
    assert [row[:2] for row in listed(reco.import_lists("in.csv"))] == [
        ("1", "x"),
        ("10", "1"),
        ("9", "1"),
    ]


def test_diff_names_the_owners_of_results_of_two_kinds():
    rows = pa.table({"user_id": [1, 1, 2], "cause_id": ["a", "b", "a"]})
    reco.recommend(rows, "picks", lists=reco.similar(rows, "lists").path)
    error = reported("diff", "picks", "lists", status=2)["error"]
    assert error.endswith("a list for each user_id, and the other for each cause_id.")
