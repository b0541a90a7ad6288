"""What makes a nightly run safe: `--max-drop`, `--json`, `diff`, `import` and job files."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from reco.cli.main import reco as command
from tests import oracle
from tests.faults.disk import contents
from tests.oracle import listed
from tests.redis_server import redis_server  # noqa: F401
from tests.small_limits import squeezed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pairs(count):
    """Gives 2 × `count` lists of one entry."""
    return oracle.table_of([(n, 2 * n + side) for n in range(count) for side in (0, 1)])


def reported(*arguments, status=0):
    done = CliRunner().invoke(command, [*map(str, arguments), "--json"])
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)


@pytest.mark.parametrize("limit", ["20%", 0.2])
def test_a_truncated_input_changes_nothing(limit):
    reco.similar(pairs(10), "out")
    before = contents(Path("out"))
    with pytest.raises(reco.InputError, match=r"16 lists, 20.0% fewer than the 20 in"):
        reco.similar(pairs(8), "out", overwrite=True, max_drop=limit)
    assert contents(Path("out")) == before
    assert sorted(os.listdir("out")) == ["lists", "manifest.json"]
    assert reco.similar(pairs(9), "out", overwrite=True, max_drop=limit).counts["lists"] == 18


def test_fewer_rows_count_too_and_without_a_limit_give_a_warning(capsys):
    table = oracle.table_of([(1, cause) for cause in range(6)])
    reco.similar(table, "out")
    with pytest.raises(reco.InputError, match=r"24 rows, 20.0% fewer"):
        reco.similar(table, "out", top=4, overwrite=True, max_drop="10%")
    reco.similar(table, "out", top=3, overwrite=True, quiet=True)
    assert "% fewer" not in capsys.readouterr().err
    reco.similar(table, "out", top=1, overwrite=True, quiet=True)
    assert capsys.readouterr().err.startswith("Warning: The new result has 6 rows, 66.7% fewer")
    for limit in ("20", 20, "120%", "-1%", 1):
        with pytest.raises(reco.InputError, match="like 20%"):
            reco.similar(table, "out", max_drop=limit)


def test_publishing_is_guarded_alike(redis_server, capsys):  # noqa: F811
    flags = ["--redis", redis_server.url, "--name", "s", "--max-drop", "20%"]
    reco.similar(pairs(10), "whole")
    reco.similar(pairs(2), "cut")
    assert reported("publish", "whole", *flags)["counts"] == {"lists": 20, "removed": 0}
    before = {key: redis_server.client.dump(key) for key in redis_server.client.scan_iter()}
    assert reported("publish", "cut", *flags, status=2)["outcome"] == "refused"
    assert {key: redis_server.client.dump(key) for key in redis_server.client.scan_iter()} == before
    assert "80.0% fewer" in reported("publish", "cut", *flags[:4])["warnings"][0]


def test_json_is_one_object_however_the_command_ends():
    Path("in.csv").write_text("user_id,cause_id,event\n1,A,view\n1,B,view\n")
    flags = ["similar", "in.csv", "-o", "out", "--where", "event=view,by"]
    assert reported(*flags, "--dry-run")["outcome"] == "dry run"
    first = reported(*flags)
    assert (first["command"], first["outcome"], first["counts"]["lists"]) == (
        "similar",
        "written",
        2,
    )
    assert "has 'by'" in first["warnings"][0]
    again = reported(*flags)
    assert (again["outcome"], again["counts"]) == ("unchanged", first["counts"])
    refused = reported(*flags, "--top", 1, status=2)
    assert (refused["outcome"], "--overwrite" in refused["error"]) == ("refused", True)


entries = st.dictionaries(
    st.tuples(st.integers(0, 12), st.integers(0, 6)), st.sampled_from([0, 0.5, 2]), min_size=1
)


def imported(scores, as_id, out):
    rows = [(as_id(owner), as_id(entry), score) for (owner, entry), score in scores.items()]
    table = pa.table(list(zip(*rows, *rows[:2], strict=True)), ["a", "b", "c"])
    with squeezed(1500):
        result = reco.import_lists(table, out)
    by_owner = oracle.grouped((owner, (-score, entry)) for owner, entry, score in rows)
    assert listed(result) == [
        (owner, entry, rank, -score)
        for owner in sorted(by_owner)
        for rank, (score, entry) in enumerate(sorted(by_owner[owner]), 1)
    ]
    return result


@settings(max_examples=20)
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


def test_diff_with_names(cli):
    Path("old.csv").write_text("A,B,2\nA,C,1\nB,A,1\n")
    Path("new.csv").write_text("A,B,2\nA,D,1\nC,A,1\n")
    Path("names.csv").write_text("id,name\nA,Ants\nB,Bees\nC,Cats\nD,Dogs\n")
    for name in ("old", "new"):
        reported("import", f"{name}.csv", "-o", name, "--no-header")
    printed = cli("diff", "old", "new", "--names", "names.csv").stdout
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
    their_picks = reco.import_lists("picks.jsonl", "their-picks", of="recommendations")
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
        ("a,b,rank\n1,2,1\n", "--score-column"),
        ("a,b,s\n1,2,high\n", "line 2"),
    ],
)
def test_what_import_refuses(text, message):
    Path("in.csv").write_text(text)
    with pytest.raises(reco.InputError, match=message):
        reco.import_lists("in.csv", "out")
    assert not Path("out").exists()


def test_import_takes_no_id_for_a_score():
    Path("in.csv").write_text("similarity,sku,other\n0.5,1,2\n")
    with pytest.raises(reco.InputError, match="'other', which is no score"):
        reco.import_lists("in.csv", from_column="sku", to_column="other")


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("A,B,1\nB,A,1", ""),
        ("A,'-B,1\n'-B,A,1", "apostrophe"),
        ("ann,A,1\nbob,B,1", "add --of recommendations"),
        ("1,2,1\n2,1,1\n2,2,3", "In 1 list, the list's own id"),
    ],
)
def test_what_import_doubts(rows, warning):
    Path("in.csv").write_text(rows)
    found = reported("import", "in.csv", "-o", "out", "--no-header")["warnings"]
    assert [warning in each for each in found] == [True] * bool(warning)


def test_lost_input_behind_full_lists_gets_a_warning(capsys):
    reco.similar(oracle.table_of([(user, cause) for user in range(9) for cause in "AB"]), "out")
    reco.similar(oracle.table_of([(1, "A"), (1, "B")]), "out", overwrite=True, max_drop="20%")
    assert "Warning: The input has 2 rows, 88.9% fewer" in capsys.readouterr().err


def test_a_count_is_not_taken_for_a_flag_in_silence(capsys):
    Path("items.csv").write_text("id,in_stock\n0,1\n1,7\n")
    assert [
        row[1] for row in listed(reco.similar(pairs(1), items="items.csv", only="in_stock"))
    ] == [0]
    assert "For a count, write in_stock>0" in capsys.readouterr().err


def test_imported_similar_lists_have_one_id_type():
    Path("in.csv").write_text("a,b,s\n1,x,0.5\n10,1,0.5\n9,1,0.5\n")
    assert [row[:2] for row in listed(reco.import_lists("in.csv"))] == [
        ("1", "x"),
        ("10", "1"),
        ("9", "1"),
    ]


JOB = """
[vars]
day = "monday"
top = 2

[[step]]
command = "similar"
source = "{day}.parquet"
out = "out/{day}-{other}"
top = "{top}"

[[step]]
command = "export"
out = "out/{day}-{other}"
file = "top-{top}.csv"
pairs = true

[[step]]
command = "evaluate"
out = "out/{day}-{other}"
test = "pairs.csv"

[[step]]
command = "report"
out = "out/{day}-{other}"
"""


def test_variables_and_steps_that_read_a_result(capsys):
    Path("job.toml").write_text(JOB)
    Path("pairs.csv").write_text("cause_id,similar_cause_id\nA,B\n")
    pq.write_table(oracle.table_of(oracle.rows_of(A={1}, B={1}, C={1})), "{top}.parquet")
    reco.run("job.toml", dry_run=True)
    assert "  source = 'monday.parquet'\n  out = 'out/monday-{other}'\n  top = 2" in (
        capsys.readouterr().out
    )
    assert not Path("out").exists()

    done = reported("run", "job.toml", "--set", "day={top}", "--set", "top=1")
    assert [step["command"] for step in done["steps"]] == [
        "similar",
        "export",
        "evaluate",
        "report",
    ]
    assert done["steps"][2]["figures"]["recall"] == 1
    assert Path("top-1.csv").read_text() == "A,B,1\nB,A,1\nC,A,1\n"
    assert Path("out/{top}-{other}.html").exists()
    for given_value, message in [("dya=x", "Did you mean 'day'"), ("top=x", "expected a number")]:
        assert message in reported("run", "job.toml", "--set", given_value, status=2)["error"]


def test_a_dry_run_shows_no_password(capsys):
    step = 'command = "publish"\nout = "o"\nname = "n"\nredis = "redis://:hunter22@127.0.0.1:9/0"'
    Path("job.toml").write_text(f"[[step]]\n{step}")
    reco.run("job.toml", dry_run=True)
    printed = capsys.readouterr().out
    assert "127.0.0.1" in printed
    assert "hunter22" not in printed


def test_tune_as_a_step(capsys):
    reco.generate("data", scale=0.00001)
    Path("job.toml").write_text('[[step]]\ncommand = "tune"\nsource = "data"\nmin_members = 20')
    reco.run("job.toml")
    assert "reco similar data" in capsys.readouterr().out


def test_a_job_tells_of_a_mistyped_variable_and_of_what_a_failed_step_leaves():
    pq.write_table(pairs(3), "rows.parquet")
    step = '[[step]]\ncommand = "similar"\nsource = "{}"\nout = "{}"\n'
    steps = step.format("{events}", "first") + step.format("{event}", "second")
    Path("job.toml").write_text(f'[vars]\nevents = "rows.parquet"\n{steps}')
    typo, left = reported("run", "job.toml", status=2)["warnings"]
    assert "{event} is not in [vars]" in typo
    assert left == "Step 2 of 2: similar stops the job. What earlier steps wrote stays."
    assert reco.open("first").counts["lists"] == 6


def test_diff_names_the_owners_of_results_of_two_kinds():
    rows = pa.table({"user_id": [1, 1, 2], "cause_id": ["a", "b", "a"]})
    reco.recommend(rows, "picks", lists=reco.similar(rows, "lists").path)
    error = reported("diff", "picks", "lists", status=2)["error"]
    assert error.endswith("a list for each user_id, and the other for each cause_id.")


def test_a_quiet_export_prints_nothing():
    reco.similar(pairs(2), "out")
    assert CliRunner().invoke(command, ["export", "out", "out.csv", "--quiet"]).output == ""
    assert len(Path("out.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize("flags", [["--weight-column", "n"], ["--where", "n>=1"]])
@pytest.mark.parametrize(
    ("last", "warned"), [("2.000", True), ("7", True), ("0.250", False), ("2.5", False)]
)
def test_points_that_may_group_thousands_get_a_warning(flags, last, warned):
    rows = "1;2;900\n" * 300 + f"1;1;1.500\n2;1;{last}\n2;2;3\n"
    Path("rows.csv").write_text(f"user_id;cause_id;n\n{rows}")
    warnings = reported("similar", "rows.csv", "-o", "out", "--measure", "cosine", *flags)
    assert ("'1.500' was read as a fraction" in str(warnings["warnings"])) == warned
