from collections import Counter
from itertools import product
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import reco
from tests.results.folders import similar_part, write_folder

MEASURES = [
    "common",
    "confidence",
    "jaccard",
    "dice",
    "cosine",
    "overlap",
    "lift",
    "llr",
    "rp3beta",
]
CAUSES = {"A": [1, 2, 3, 4], "B": [1, 2, 3], "C": [1, 2], "D": [1, 2], "E": [4, 5, 6], "F": [7]}


def frame(pairs):
    return pa.table(list(map(list, zip(*pairs, strict=True))), names=["user_id", "cause_id"])


MEMBERSHIPS = frame([(user, cause) for cause, users in CAUSES.items() for user in users])


@st.composite
def jobs(draw):
    measure = draw(st.sampled_from([*MEASURES, "weighted"]))
    extra = {
        "weighted": {"measure": "cosine", "weight_column": "weight", "shrink": 0.5},
        "rp3beta": {"alpha": 0.7, "beta": 0.3},
        "jaccard": {"shrink": 2},
    }
    return {
        "measure": measure,
        "of": draw(st.sampled_from(["causes", "users"])),
        "top": draw(st.sampled_from([1, 5])),
        "min_members": draw(st.sampled_from([1, 2, 3])),
        "max_memberships": draw(st.sampled_from([None, 2, 3])),
        **extra.get(measure, {}),
    }


@pytest.mark.slow
@settings(max_examples=40)
@given(
    pairs=st.lists(
        st.tuples(st.sampled_from("abcdef"), st.integers(-2, 2)), min_size=14, max_size=30
    ),
    job=jobs(),
)
def test_explanations_agree_with_plain_sets_and_with_the_job(tmp_path_factory, pairs, job):
    degrees = Counter(user for user, _ in set(pairs))
    left = {pair for pair in pairs if degrees[pair[0]] <= (job["max_memberships"] or 99)}
    sizes = Counter(cause for _, cause in left)
    left = {pair for pair in left if sizes[pair[1]] >= job["min_members"]}
    side = 0 if job["of"] == "users" else 1
    compared = sorted({pair[side] for pair in pairs})[:3]
    sets = {id: {pair[1 - side] for pair in left if pair[side] == id} for id in compared}

    source = frame(pairs).append_column("weight", [[0.7 * (n % 4) for n in range(len(pairs))]])
    try:
        result = reco.similar(source, tmp_path_factory.mktemp("job") / "out", **job)
    except reco.InputError:
        reject()  # There is nothing to list.
    rows = {tuple(row.values())[:2]: row for row in result.to_arrow().to_pylist()}
    for one, other in product(compared[:1], compared[1:]):
        with mock.patch("reco.results.explain.user_sets._LEAST_BYTES_TO_MERGE", -9999):
            answer = result.explain(one, other, source=source)
        assert not answer.warnings
        assert "should be" not in answer.verdict
        assert answer.rank == rows.get((one, other), {}).get("rank")
        if answer.rank:
            assert answer.score == pytest.approx(rows[one, other]["score"])
        if sets[one] and sets[other]:
            figures = len(sets[one]), len(sets[other]), len(sets[one] & sets[other])
            assert (answer.size, answer.neighbour_size, answer.common) == figures
        else:
            assert "--min-members" in answer.verdict or "--max-memberships" in answer.verdict


def test_the_command_gives_the_formula_with_its_numbers(tmp_path, cli):
    (tmp_path / "in.csv").write_text("1,-1\n2,-1\n3,-1\n1,-2\n2,-2\n1,-2\n4,-2\n5,-2\n")
    (tmp_path / "names.csv").write_text("id,name\n-1,Owls\n-2,\x1b[31mBees\n")
    reco.similar(tmp_path / "in.csv", tmp_path / "out", measure="jaccard")
    done = cli("explain", tmp_path / "out", "-1", "-2", "--names", tmp_path / "names.csv")
    assert done.stdout.splitlines() == [
        "a = 3    members of Owls (-1)",
        r"b = 4    members of \x1b[31mBees (-2)",
        "c = 2    members in common",
        "jaccard  c / (a + b − c) = 2 / (3 + 4 − 2) = 0.4",
        "",
        r"\x1b[31mBees (-2) is number 1 of 1 in the list of Owls (-1).",
    ]


@pytest.mark.parametrize(
    ("options", "pair", "reason"),
    [
        ({}, "AA", "a cause is never its own neighbour"),
        ({}, "AZ", "Z is not in the input"),
        ({}, "AF", "they have no members in common"),
        ({"top": 1}, "AC", "its score, 2, is below the score at the cut (--top 1), 3"),
        (
            {"top": 2},
            "AD",
            "it ties with the score at the cut (--top 2), 2, and lower ids go first",
        ),
        ({"min_common": 3}, "AC", "they have 2 in common, fewer than --min-common 3"),
        (
            {"measure": "jaccard", "min_score": 0.6},
            "AC",
            "its score, 0.5, is below --min-score 0.6",
        ),
        ({"measure": "llr"}, "AE", "no more in common than chance"),
        ({"min_members": 3}, "AC", "the size of C is 2, less than --min-members 3"),
        ({"max_memberships": 3}, "AC", "--max-memberships 3 drops all the members of C"),
        ({"max_memberships": 3, "min_members": 2}, "AB", "B after --max-memberships 3 is 1, less"),
        ({"begin_at": "B"}, "AB", "A comes before --begin-at B"),
        ({"end_at": "A"}, "BA", "B comes after --end-at A"),
        ({"exclude": "never.txt"}, "AB", "it is in the --exclude file"),
        ({"of": "users", "max_memberships": 3}, "31", "1 has 4 memberships, more than --max"),
        ({"of": "users", "min_members": 2}, "17", "--min-members 2 drops all the causes of 7"),
    ],
)
def test_each_reason_for_not_being_listed(tmp_path, monkeypatch, options, pair, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "never.txt").write_text("B\nQ\n")
    answer = reco.similar(MEMBERSHIPS, "out", **options).explain(*pair, source=MEMBERSHIPS)
    assert answer.verdict.startswith(f"{pair[1]} is not in the list of {pair[0]}: ")
    assert reason in answer.verdict
    assert (answer.rank, answer.warnings) == (None, [])


def test_a_cause_whose_first_members_are_all_dropped_still_counts(tmp_path):
    busy = [(user, cause) for user in range(40) for cause in "WXYZ"]
    source = frame([*busy, (50, "X"), (51, "X"), (50, "Y")])
    result = reco.similar(source, tmp_path / "out", of="users", max_memberships=2, min_members=2)
    answer = result.explain(50, 51, source=source)
    assert (answer.size, answer.neighbour_size, answer.rank) == (1, 1, 1)


def test_members_typed_differently_between_files_are_the_same_members(tmp_path):
    pq.write_table(frame([(1, 10), (2, 10)]), tmp_path / "a.parquet")
    pq.write_table(frame([("1", 20), ("02", 20)]), tmp_path / "b.parquet")
    answer = reco.similar(tmp_path / "*.parquet", tmp_path / "out").explain(10, 20)
    assert (answer.common, answer.warnings) == (1, [])


def test_an_input_that_is_gone_or_different_is_said_to_be(tmp_path):
    with pytest.raises(reco.InputError, match=r"made from a frame.*--source"):
        reco.similar(MEMBERSHIPS, tmp_path / "from-frame").explain("A", "B")

    path = tmp_path / "in.parquet"
    pq.write_table(frame([(1, 10), (1, 20), (2, 30)]), path)
    result = reco.similar(path, tmp_path / "out")
    pq.write_table(frame([(1, 10), (1, 20), (2, 10), (2, 20), (2, 30)]), path)
    assert "it has changed" in str(result.explain(10, 20))
    assert "The result gives it another score: 1." in str(result.explain(10, 20))
    assert "by this input it should be" in result.explain(10, 30).verdict

    moved = path.rename(tmp_path / "moved.parquet")
    with pytest.raises(reco.InputError, match="If it has moved, give it with --source"):
        result.explain(10, 20)
    assert result.explain(10, 20, source=moved).common == 2
    with pytest.raises(reco.InputError, match="holds string, and the result's ids are int64"):
        result.explain(10, 20, source=frame([(1, "010")]))


def test_a_recommendation(tmp_path):
    reco.similar(MEMBERSHIPS, tmp_path / "lists")
    reco.recommend(MEMBERSHIPS, tmp_path / "out", lists=tmp_path / "lists", top=1)
    result = reco.open(tmp_path / "out", pa.table({"id": ["A"], "name": ["Ants"]}))
    answer = result.explain(4, "B")
    assert (answer.rank, answer.score) == (1, 3)
    assert "Ants (A) gave the largest part" in str(answer)
    for user, cause, reason in [
        (4, "A", "already has it"),
        (4, "C", "the score at the cut (--top 1), 3"),
        (7, "A", "nothing that the user has leads to it"),
        (99, "A", "not in the input"),
    ]:
        assert reason in result.explain(user, cause, source=MEMBERSHIPS).verdict


def test_a_recommendation_that_was_filled_in_and_dated(tmp_path):
    reco.similar(MEMBERSHIPS, tmp_path / "lists")
    result = reco.recommend(
        MEMBERSHIPS, tmp_path / "out", lists=tmp_path / "lists", fill=True, keep=2, now="2024-03-01"
    )
    assert "it is popular" in str(result.explain(7, "A"))
    assert "displaced" in result.explain(7, "D", source=MEMBERSHIPS).verdict
    assert "2024-03-01 00:00:00" in result._repr_html_()
    test = frame([(7, "B")])
    assert result.evaluate(test, source=MEMBERSHIPS)["precision"] == 1 / 2


def test_a_suggestion(tmp_path):
    (tmp_path / "edges.csv").write_text("x,y,w\nb,c,2\nd,c,3\ne,f,1\na,b,9\na,d,9\na,e,9\nd,c,1\n")
    result = reco.suggest(tmp_path / "edges.csv", tmp_path / "out", weight_column="w")
    assert str(result.explain("a", "c")).splitlines() == [
        "4  through d",
        "2  through b",
        "6  in all",
        "",
        "c is number 1 of 1 in the list of a.",
    ]
    for pair, reason in [
        ("af", "its score, 1, is not above --cutoff 1"),
        ("ab", "a already points to it"),
        ("bf", "no path of two steps"),
        ("ca", "c points to nothing"),
    ]:
        assert reason in result.explain(*pair).verdict

    both_ways = reco.suggest(tmp_path / "edges.csv", tmp_path / "undirected", undirected=True)
    answer = both_ways.explain("c", "a")
    assert (answer.rank, answer.score, answer.warnings) == (1, 2, [])


def test_ids_past_64_bits(tmp_path):
    def wide(*numbers):
        return pa.array([10**30 + number for number in numbers], pa.decimal128(38, 0))

    table = pa.table({"user_id": wide(1, 1, 2, 2, 3), "cause_id": wide(0, 256, 0, 256, 0)})
    result = reco.similar(table, tmp_path, max_memberships=2)
    answer = result.explain(10**30, 10**30 + 256, source=table)
    assert (answer.size, answer.neighbour_size, answer.common, answer.rank) == (3, 2, 2, 1)
    with pytest.raises(reco.InputError, match="holds string, and the result's ids are decimal"):
        result.explain(10**30, 10**30 + 256, source=pa.table({"user_id": [1], "cause_id": ["a"]}))


def test_an_excluded_text_id_is_matched_as_written(tmp_path):
    table = pa.table({"user_id": [1] * 4, "cause_id": ["0", "1", "1.0", "é"]})
    (exclude := tmp_path / "exclude.txt").write_bytes("1.0\né\n".encode("cp1252"))
    settings = {"top": 1, "exclude": str(exclude), "encoding": "cp1252"}
    result = reco.open(
        write_folder(tmp_path / "out", [similar_part({"é": [("0", 1)]})], settings=settings)
    )
    assert "--exclude" in result.explain("é", "1.0", source=table).verdict
    assert "--top 1" in result.explain("é", "1", source=table).verdict


def test_the_rule_that_keeps_a_recommendation_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "never.txt").write_text("B\n")
    (tmp_path / "items.csv").write_text("id,in_stock\nA,yes\nB,yes\nC,no\nE,yes\n")
    rules = {"exclude": "never.txt", "items": "items.csv", "only": "in_stock"}
    result = reco.recommend(MEMBERSHIPS, "out", lists=reco.similar(MEMBERSHIPS, "lists"), **rules)
    for cause, reason in {"B": "--exclude", "C": "--only in_stock", "D": "--items lacks D"}.items():
        assert reason in result.explain(4, cause, source=MEMBERSHIPS).verdict
