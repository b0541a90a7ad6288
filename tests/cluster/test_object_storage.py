"""Whole jobs with their input, scratch and output on an S3 server."""

import gzip

import pytest

import reco
from reco import InputError, RunError
from reco.storage import files
from tests import oracle
from tests.cluster.tasks import rows
from tests.results.folders import manifest_of
from tests.s3_server import KEY, READER_KEY, READER_SECRET, SECRET, s3, s3_server  # noqa: F401


@pytest.fixture(scope="module")
def expected(data):
    return rows(reco.similar(data, data.with_name("expected"), top=5))


@pytest.fixture
def bucket(s3, data):  # noqa: F811
    for path in data.glob("*.parquet"):
        files.write(f"{s3}/in/{path.name}", [path.read_bytes()])
    return s3


def names_in(uri):
    return {entry.uri.removeprefix(f"{uri}/") for entry in files.list_files(uri)}


def interrupt(monkeypatch, operation, at):
    """Stop the next run where it first does a file operation on a URI that holds `at`."""
    real = getattr(files, operation)

    def stopping(uri, *arguments, **options):
        if at in uri:
            monkeypatch.setattr(files, operation, real)
            raise RunError("interrupted")
        return real(uri, *arguments, **options)

    monkeypatch.setattr(files, operation, stopping)
    return pytest.raises(RunError, match="interrupted")


def test_a_job_gives_a_local_runs_rows_and_can_be_shown(bucket, expected, cli):
    out = f"{bucket}/out"
    result = reco.similar(f"{bucket}/in", out, top=5, scratch=f"{bucket}/scratch", workers=2)
    assert rows(reco.open(out)).equals(expected)
    parts = {f"lists/{part.name}" for part in manifest_of(result).parts}
    assert names_in(out) == {"manifest.json", *parts}
    assert not names_in(f"{bucket}/scratch")

    [first] = expected[:1].to_pylist()
    assert str(first["similar_cause_id"]) in cli("show", out, first["cause_id"]).stdout


def test_text_files_are_read_by_pattern(s3):  # noqa: F811
    files.write(f"{s3}/in/a.csv", [b"user_id,cause_id\n1,A\n2,A\n"])
    files.write(f"{s3}/in/b.csv.gz", [gzip.compress(b"user_id,cause_id\n1,B\n2,B\n3,B\n")])
    found = rows(reco.similar(f"{s3}/in/*.csv*", f"{s3}/out")).to_pydict()
    assert (found["similar_cause_id"], found["common"]) == (["B", "A"], [2, 2])


def test_an_interrupted_job_is_refused_and_then_resumes(bucket, expected, monkeypatch, capsys):
    source, out = f"{bucket}/in", f"{bucket}/out"
    with interrupt(monkeypatch, "write", at="/lists/"):
        reco.similar(source, out, top=5)
    with pytest.raises(InputError, match="unfinished"):
        reco.open(out)

    assert rows(reco.similar(source, out, top=5)).equals(expected)
    assert not any(name.startswith("_") for name in names_in(out))
    assert "Resuming index" in capsys.readouterr().err
    reco.similar(source, out, top=5)
    assert "already complete" in capsys.readouterr().err


def test_overwriting_keeps_the_old_result_until_the_commit(bucket, expected, monkeypatch):
    source, out = f"{bucket}/in", f"{bucket}/out"
    old = rows(reco.similar(source, out, top=1))
    with pytest.raises(InputError, match="--overwrite"):
        reco.similar(source, out, top=5)

    with interrupt(monkeypatch, "write", at="manifest"):
        reco.similar(source, out, top=5, overwrite=True)
    assert rows(reco.open(out)).equals(old)

    with interrupt(monkeypatch, "copy", at="/lists/"):
        reco.similar(source, out, top=5, overwrite=True)
    assert rows(reco.open(out)).equals(expected)
    assert rows(reco.similar(source, out, top=5, overwrite=True)).equals(expected)


def test_every_reader_finds_a_result_whose_commit_was_killed(s3, monkeypatch, tmp_path):  # noqa: F811
    log = oracle.table_of(oracle.rows_of(A={1, 2, 3}, B={1, 2}, C={1, 4}))
    test, dated = oracle.table_of([(3, "B"), (4, "A")]), {"keep": 5, "now": "2024-01-01"}
    lists = reco.similar(log)
    picks = reco.recommend(log, lists=lists, **dated)
    for job, out, options in [
        (reco.similar, f"{s3}/lists", {}),
        (reco.recommend, f"{s3}/picks", {"lists": lists, **dated}),
    ]:
        job(log, out, top=1, **options)
        with interrupt(monkeypatch, "copy", at="part-"):
            job(log, out, overwrite=True, **options)
        assert not files.exists(f"{out}/manifest.json")

    def seen_through(lists, picks):
        lists.export(tmp_path / "lists.csv", overwrite=True)
        return [
            lists.show("A"),
            lists.recommend(["A"]),
            (tmp_path / "lists.csv").read_text(),
            str(picks.explain(3, "B", source=log)),
            picks.evaluate(test, source=log),
            reco.diff(lists, lists),
            reco.recommend(log[:2], lists=lists, previous=picks, **dated).to_arrow(),
        ]

    found = seen_through(reco.open(f"{s3}/lists"), reco.open(f"{s3}/picks"))
    assert found == seen_through(lists, picks)


def test_a_folder_of_other_objects_is_never_emptied(bucket):
    kept = files.write(f"{bucket}/out/notes.txt", [b"mine"])
    with pytest.raises(InputError, match="did not write"):
        reco.similar(f"{bucket}/in", f"{bucket}/out", overwrite=True)
    assert files.is_intact(kept)


def test_keys_in_uris_reach_no_file_and_no_message(bucket, expected, monkeypatch, capsys):
    def secrets_stored():
        contents = {entry.uri: files.read(entry.uri) for entry in files.list_files(bucket)}
        return [uri for uri, content in contents.items() if SECRET.encode() in content.to_pybytes()]

    keyed = bucket.replace("://", f"://{KEY}:{SECRET}@")
    with interrupt(monkeypatch, "write", at="manifest"):
        reco.similar(f"{keyed}/in", f"{keyed}/out", top=5)
    assert not secrets_stored()
    result = reco.similar(f"{keyed}/in", f"{keyed}/out", top=5)
    assert rows(result).equals(expected)
    assert not secrets_stored()
    assert SECRET not in f"{capsys.readouterr()} {result!r}"


def test_denied_access_is_said_in_plain_words(bucket, cli):
    as_reader = bucket.replace("://", f"://{READER_KEY}:{READER_SECRET}@")
    said = cli("similar", f"{as_reader}/in", "-o", f"{as_reader}/out", status=1).stderr
    assert said.startswith(f"Error: Cannot write {bucket}/out/")
    assert "access is denied" in said
    assert READER_SECRET not in said
