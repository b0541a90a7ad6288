"""With no flag, a good result is never replaced by a broken one, nor an empty one written."""

import dataclasses
import time
from pathlib import Path

import pyarrow as pa
import pytest

import reco
from reco.storage.manifest import load_manifest
from tests import oracle
from tests.api.commands import pairs, reported
from tests.faults.disk import contents
from tests.oracle import listed

pytestmark = pytest.mark.slow

DAY = 86400
START = 20_000 * DAY
DROP = "--max-drop 40% refuses that.* run once with --max-drop off"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused(message, job, source, **options):
    """Check that the job is refused, and leaves the folder `out` as it was."""
    before = contents(Path("out"))
    with pytest.raises(reco.InputError, match=message):
        job(source, "out", **{"overwrite": True} | options)
    assert contents(Path("out")) == before


def log(users, active=None, day=0):
    """User 0 has A and B, and the others only A. The first `active` of those came on `day`."""
    rows = [(0, "A", 0), (0, "B", 0)]
    rows += [(n, "A", day if active is None or n <= active else 0) for n in range(1, users + 1)]
    user, cause, days = zip(*rows, strict=True)
    return pa.table({"user_id": user, "cause_id": cause, "time": [START + DAY * n for n in days]})


def chains(count):
    return pa.table({"a": range(1, count + 1), "b": range(count), "score": [2.0] * count})


@pytest.mark.parametrize("name", ["similar", "recommend", "suggest", "popular", "import_lists"])
def test_every_job_refuses_half_its_input_until_told(name):
    job, make, options = getattr(reco, name), chains, {"cutoff": 0} if name == "suggest" else {}
    if name in ("similar", "popular"):
        make = pairs
    elif name == "recommend":
        make, options = log, {"lists": reco.similar(log(1))}
    whole = job(make(20), "out", **options).counts["rows_written"]
    refused(DROP, job, make(10), **options)
    cut = job(make(10), "out", overwrite=True, max_drop="off", **options)
    assert 0 < cut.counts["rows_written"] < whole


@pytest.mark.parametrize(
    ("limit", "least"), [({}, 7), ({"max_drop": "20%"}, 9), ({"max_drop": 0.2}, 9)]
)
def test_the_limit_itself_is_refused_with_both_figures(limit, least):
    reco.similar(pairs(10), "out")
    refused(
        f"has {2 * least - 2} lists, .0.0% fewer than the 20 in",
        reco.similar,
        pairs(least - 1),
        **limit,
    )
    assert reco.similar(pairs(least), "out", overwrite=True, **limit).counts["lists"] == 2 * least


@pytest.mark.parametrize("limit", ["20", 20, "120%", "-1%", 1, False])
def test_a_limit_that_is_no_share(limit):
    with pytest.raises(reco.InputError, match="like 20%, or off"):
        reco.similar(pairs(1), max_drop=limit)


def test_rows_count_though_every_list_stays():
    reco.similar(oracle.table_of([(0, cause) for cause in range(6)]), "out")
    refused("6 rows, 80.0% fewer than the 30", reco.similar, pairs(3))


@pytest.mark.parametrize("blanked", [0, 16])
def test_input_rows_with_ids_count_though_the_lists_stay_full(blanked):
    reco.similar(oracle.table_of([(user, cause) for user in range(9) for cause in "AB"]), "out")
    cut = pa.table({"user_id": [1, 1] + [None] * blanked, "cause_id": ["A", "B"] + ["A"] * blanked})
    refused("2 input rows, 88.9% fewer than the 18", reco.similar, cut)


def test_a_header_alone_replaces_nothing():
    reco.similar(pairs(1), "out")
    Path("in.csv").write_text("user_id,cause_id\n")
    refused("no rows in .*in.csv", reco.similar, "in.csv", max_drop="off")


def test_a_changed_setting_is_no_drop():
    table = oracle.table_of([(1, cause) for cause in range(6)])
    reco.similar(table, "out")
    assert reco.similar(table, "out", top=1, overwrite=True).counts["rows_written"] == 6
    assert reco.import_lists(chains(1), "out", overwrite=True).counts["rows_written"] == 1


def test_lists_made_with_other_settings_are_a_changed_setting_but_newer_lists_are_data():
    rows = [(0, cause) for cause in range(6)] + [(user, 0) for user in range(1, 5)]
    table = oracle.table_of(rows)
    reco.recommend(table, "out", lists=reco.similar(table))
    refused(DROP, reco.recommend, table, lists=reco.similar(pairs(3)))
    shorter = reco.recommend(table, "out", lists=reco.similar(table, top=1), overwrite=True)
    assert shorter.counts["rows_written"] == 4


def test_another_catalogue_is_data():
    for name, live in [("monday.csv", 20), ("tuesday.csv", 4)]:
        Path(name).write_text("id,live\n" + "".join(f"{n},{n < live}\n" for n in range(20)))
    reco.similar(pairs(10), "out", items="monday.csv", only="live")
    refused(DROP, reco.similar, pairs(10), items="tuesday.csv", only="live")


def test_another_days_age_is_data_but_another_age_is_a_setting(monkeypatch):
    times = [START + DAY * (n // 2) for n in range(20)]
    table = pairs(10).append_column("time", pa.array(times))
    monkeypatch.setattr(time, "time", lambda: START + 10 * DAY)
    assert reco.similar(table, "out", time_column="time", since="10d").counts["lists"] == 20
    monkeypatch.setattr(time, "time", lambda: START + 16 * DAY)
    refused("8 lists, 60.0% fewer", reco.similar, table, time_column="time", since="10d")
    shorter = reco.similar(table, "out", time_column="time", since="7d", overwrite=True)
    assert shorter.counts["lists"] == 2


@pytest.mark.parametrize("merging", [{}, {"previous": "out"}])
def test_under_active_since_only_the_input_counts(monkeypatch, merging):
    options = {"lists": reco.similar(log(1)), "time_column": "time", "active_since": "24h"}
    options |= merging or {"overwrite": True}
    monkeypatch.setattr(time, "time", lambda: START + 5 * DAY)
    assert reco.recommend(log(20, day=5), "out", **options).counts["lists"] == 20
    quiet = reco.recommend(log(20, active=2, day=5), "out", **options)
    assert quiet.counts["lists"] == (20 if merging else 2)
    refused("4 input rows, 81.8% fewer than the 22", reco.recommend, log(2, day=5), **options)

    monkeypatch.setattr(time, "time", lambda: START + 9 * DAY)  # Nobody is active.
    if merging:
        before = listed(quiet)
        assert listed(reco.recommend(log(20, day=5), "out", **options)) == before
    else:
        refused("no row within --active-since 24h", reco.recommend, log(20), **options)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:100],
        lambda text: text.replace('"top": 100', '"top": 1'),
    ],
    ids=["empty", "cut", "altered"],
)
def test_a_damaged_manifest_does_not_blind_the_guard(damage):
    reco.similar(pairs(10), "out")
    manifest = Path("out/manifest.json")
    manifest.write_text(damage(manifest.read_text()))
    refused("2 lists, 90.0% fewer than the 20", reco.similar, pairs(1))
    assert reco.similar(pairs(10), "out", overwrite=True).counts["lists"] == 20


def test_a_damaged_manifest_may_still_tell_the_input_rows():
    reco.similar(log(20), "out")
    manifest = Path("out/manifest.json")
    manifest.write_text(manifest.read_text()[:-30])
    refused("3 input rows, 86.4% fewer than the 22", reco.similar, log(1))


@pytest.mark.parametrize(
    ("job", "source", "options", "message"),
    [
        (reco.similar, pairs(3), {"min_common": 2}, "under --min-common 2,"),
        (reco.similar, oracle.table_of([(1, 1), (2, 2)]), {}, "the right columns"),
        (reco.suggest, chains(3), {}, "under --cutoff 1.0,"),
    ],
)
def test_an_empty_result_is_never_written(job, source, options, message):
    with pytest.raises(reco.InputError, match=f"nothing to list.*{message}"):
        job(source, "out", **options)
    assert not Path("out").exists()
    reco.similar(pairs(1), "out")
    refused("even with --max-drop off", job, source, max_drop="off", **options)


def test_a_default_that_changed_between_releases():
    """The folder is made to say that it was written when lists were 3 long by default."""
    table = oracle.table_of([(1, cause) for cause in range(6)])
    usual = load_manifest(f"{reco.similar(table, 'usual').path}/manifest.json")
    shorter = load_manifest(f"{reco.similar(table, 'out', top=3).path}/manifest.json")
    earlier = dataclasses.replace(shorter, recipe=usual.recipe)
    Path("out/manifest.json").write_bytes(earlier.to_json())
    refused("made with top = 3, not 100", reco.similar, table, overwrite=False)
    refused(DROP, reco.similar, pairs(1))
    assert reco.similar(table, "out", overwrite=True).counts["rows_written"] == 30


def test_a_job_file_is_told_in_its_own_keys():
    for name, count in [("whole", 10), ("cut", 2)]:
        Path(name).write_text(
            "user_id,cause_id\n" + "".join(f"{n // 2},{n}\n" for n in range(2 * count))
        )
    step = 'command = "similar"\nsource = "{log}"\nout = "out"\noverwrite = true\nmax_drop = "20%"'
    Path("job.toml").write_text(f'[vars]\nlog = "whole"\n[[step]]\n{step}')
    reco.run("job.toml")
    error = reported("run", "job.toml", "--set", "log=cut", status=2)["error"]
    for words in ('max_drop = "20%" refuses', 'max_drop = "off"', "reco run --max-drop off"):
        assert words in error
    done = reported("run", "job.toml", "--set", "log=cut", "--max-drop", "off")
    assert done["steps"][0]["counts"]["lists"] == 4


def test_a_result_that_lost_its_manifest_is_not_replaced():
    reco.similar(pairs(10), "out")
    Path("out/manifest.json").unlink()
    refused("holds lists/part-00000.parquet", reco.similar, pairs(1))


def test_a_damaged_result_that_is_merged_into_can_be_made_again():
    options = {"lists": reco.similar(log(1)), "keep": 10}
    reco.recommend(log(5), "out", previous="out", **options)
    Path("out/manifest.json").write_text("")
    refused("--overwrite. Leave --previous out", reco.recommend, log(5), previous="out", **options)
    assert reco.recommend(log(5), "out", overwrite=True, **options).counts["lists"] == 5
