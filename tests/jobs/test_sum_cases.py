"""Small inputs whose right answer is plain at a glance."""

import time
import uuid
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reco
from reco.jobs import recommend
from tests.oracle import listed, rows_of, table_of
from tests.small_limits import squeezed
from tests.sums_oracle import stored

pytestmark = pytest.mark.slow

SHOP = table_of(rows_of(A={1, 2}, B={1, 2}, C={2}))
NOON = datetime(2024, 3, 10, 12, tzinfo=UTC)


@pytest.fixture
def lists(tmp_path):
    return reco.similar(SHOP, tmp_path / "lists").path


def timed(*rows):
    return pa.table(list(zip(*rows, strict=True)), names=["user_id", "cause_id", "time"])


@pytest.mark.parametrize("top", [1, 3])
def test_owned_causes_go_before_the_cut(folder, lists, top):
    assert listed(reco.recommend(SHOP, folder(), lists=lists, top=top)) == [(1, "C", 1, 2, "A")]


def test_items_without_a_list_are_counted(folder, lists, capsys):
    held = table_of([(1, "a"), (1, "b"), (1, "A")])
    reco.recommend(held, folder(), lists=lists)
    assert "No list in --lists for 2 of the input's 3 causes." in capsys.readouterr().err
    with pytest.raises(reco.InputError, match="None of the input's causes has a list"):
        reco.recommend(held.slice(0, 2), folder(), lists=lists)


def test_friends_of_friends(cli, tmp_path):
    (edges := tmp_path / "edges.csv").write_text("from,to\nb,c\nd,c\ne,f\na,b\na,d\na,e\n")
    cli("suggest", edges, "-o", tmp_path / "out", "--workers", 2)
    rows = reco.open(tmp_path / "out").to_arrow().to_pylist()
    assert rows == [{"node_id": "a", "suggested_id": "c", "rank": 1, "score": 2}]
    at_zero = reco.suggest(edges, tmp_path / "zero", cutoff=0)
    assert listed(at_zero) == [("a", "c", 1, 2), ("a", "f", 2, 1)]


def test_ends_of_two_types_are_one_kind_of_node(folder):
    edges = pa.table({"a": [1, 10, 2], "b": ["10", "x", "1"]})
    found = listed(reco.suggest(edges, folder(), cutoff=0))
    assert found == [("1", "x", 1, 1), ("2", "10", 1, 1)]


def test_a_quota_is_not_rounded_past_a_whole_number(folder):
    rows = [(1, n) for n in range(7)] + [(2, n) for n in range(100)]
    lists = reco.similar(table_of(rows), folder(), of="users", measure="jaccard").path
    found = listed(reco.recommend(table_of(rows), folder(), lists=lists, quota=100, top=50))
    assert found == [(1, 6 + rank, rank, stored(0.07), 2) for rank in range(1, 8)]


def test_cosine_with_equal_weights_is_plain_cosine(folder):
    table = table_of({(n * n % 17, n % 11) for n in range(90)})
    weighted = table.append_column("w", pa.array([4] * len(table)))
    found = reco.similar(weighted, folder(), measure="cosine", weight_column="w")
    plain = listed(reco.similar(table, folder(), measure="cosine"))
    assert listed(found) == [(*row[:3], stored(row[3]), row[4]) for row in plain]


@pytest.mark.parametrize("memory", [None, 3000])
def test_small_weights_beside_a_large_one_all_count(folder, memory):
    lists = reco.similar(table_of([(n, c) for n in range(65) for c in (n, -1)]), folder()).path
    held = table_of([(1, n) for n in range(65)]).append_column("w", [[2.0**26] + [1.0] * 64])
    with squeezed(memory):
        found = reco.recommend(held, folder(), lists=lists, weight_column="w")
    assert listed(found) == [(1, -1, 1, 2**26 + 64, 0)]


@pytest.mark.parametrize(("basis", "given"), [([9, 10], ["10", "x"]), (["9", "10"], [10, 77])])
def test_lists_whose_ids_are_typed_differently(folder, basis, given):
    lists = reco.similar(table_of([(1, cause) for cause in basis]), folder()).path
    with squeezed():
        found = reco.recommend(table_of([(5, cause) for cause in given]), folder(), lists=lists)
    assert listed(found) == [(5, "9", 1, 1, "10")]


@pytest.mark.parametrize("kind", [pa.uuid(), pa.uint64(), pa.int16(), pa.binary()])
def test_ids_come_back_as_they_went_in(folder, kind):
    spell = {pa.uuid(): lambda n: uuid.UUID(int=n).bytes, pa.binary(): lambda n: bytes([n])}
    ends = [list(map(spell.get(kind, int), end)) for end in ([1, 2, 2], [1, 1, 3])]
    table = pa.table([pa.array(end, kind) for end in ends], names=["who", "what"])
    columns, out = {"user_column": "who", "item_column": "what"}, folder()
    for of, because in (("causes", table["what"][0]), ("users", table["who"][1])):
        lists = reco.similar(table, folder(), of=of, **columns).path
        for _ in range(2):
            found = reco.recommend(table, out / of, lists=lists, previous=out / of, **columns)
        rows = found.to_arrow()
        assert len(rows) == 1
        assert (rows["who"][0], rows["what"][0]) == (table["who"][0], table["what"][2])
        assert rows["because"][0] == because


def test_previous_users_keep_their_lists_when_the_ids_turn_to_text(folder, lists):
    out = folder()
    reco.recommend(table_of([(n, "C") for n in range(40)]), out, lists=lists, top=1)
    with squeezed():
        found = reco.recommend(table_of([("2x", "C")]), out, lists=lists, top=1, previous=out)
    assert [row[:5] for row in listed(found)] == [
        (user, "A", 1, 1, "C") for user in sorted(["2x", *map(str, range(40))])
    ]


@pytest.mark.parametrize(
    ("options", "users"),
    [
        ({"active_since": "24h", "now": NOON}, [2, 3]),
        ({"active_since": timedelta(hours=1), "now": "2024-03-10T13:00:00+01:00"}, [3]),
        ({"active_since": date(2024, 3, 10)}, [3, 4]),
    ],
)
def test_who_is_active(folder, lists, options, users):
    hours = {1: -25, 2: -24, 3: 0, 4: 1}
    log = timed(*((user, "C", NOON + timedelta(hours=each)) for user, each in hours.items()))
    found = reco.recommend(log, folder(), lists=lists, top=1, time_column="time", **options)
    assert [row[0] for row in listed(found)] == users


@pytest.mark.parametrize(
    ("now", "score"), [(None, 1.75), ("2024-03-20", 0.875), ("2024-02-29", 2.5)]
)
def test_every_row_decays_from_the_newest_or_from_now(folder, lists, now, score):
    log = timed((1, "A", "2024/03/10"), (1, "A", "2024/02/29"), (1, "B", "2024/02/19"))
    found = reco.recommend(log, folder(), lists=lists, time_column=3, half_life="10d", now=now)
    assert listed(found) == [(1, "C", 1, score, "A")]


def test_an_ancient_history_still_earns_a_list(folder, lists):
    log = timed((1, "A", "2001-01-01"), (2, "A", "2024-01-01"))
    found = reco.recommend(log, folder(), lists=lists, time_column="time", half_life="90min")
    assert [row[:2] for row in listed(found)] == [(1, "B"), (1, "C"), (2, "B"), (2, "C")]


def test_keep_alone_caps_and_dates_a_first_result(folder, lists):
    found = reco.recommend(table_of([(1, "A")]), folder(), lists=lists, keep=1, now=NOON)
    assert listed(found) == [(1, "B", 1, 2, "A", NOON)]


@pytest.mark.parametrize("damage", [None, lambda text: text.replace("17", "16", 1)])
def test_a_window_follows_the_clock_but_a_resumed_run_does_not(folder, lists, monkeypatch, damage):
    log, out = timed((1, "C", NOON), (2, "C", NOON + timedelta(hours=9))), folder()

    def users_after(hours):
        monkeypatch.setattr(time, "time", lambda: NOON.timestamp() + 3600 * hours)
        found = reco.recommend(log, out, lists=lists, time_column="time", active_since="24h")
        return {row[0] for row in listed(found)}

    with monkeypatch.context() as patch:
        patch.setattr(recommend, "index_rows", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            users_after(23)
    if damage:
        (record,) = out.rglob("clock")
        record.write_text(damage(record.read_text()))
    assert users_after(25) == ({2} if damage else {1, 2})
    assert users_after(25) == {2}


def test_a_commit_that_was_cut_short_is_not_taken_for_a_first_night(folder, lists):
    out = folder()
    reco.recommend(SHOP, out, lists=lists, previous=out)
    (out / "_reco_work").mkdir()
    (out / "manifest.json").rename(out / "_reco_work" / "manifest.json")
    found = reco.recommend(table_of([(7, "C")]), out, lists=lists, previous=out, top=1)
    assert [row[:2] for row in listed(found)] == [(1, "C"), (7, "A")]


def test_new_lists_make_a_different_result(folder, lists):
    reco.recommend(SHOP, out := folder(), lists=lists)
    reco.similar(SHOP, lists, measure="jaccard", overwrite=True)
    with pytest.raises(reco.InputError, match="--overwrite"):
        reco.recommend(SHOP, out, lists=lists)


def test_a_user_without_a_list_gets_only_the_popular(folder):
    lists = reco.similar(table_of([(7, "A"), (8, "A")]), folder(), of="users").path
    found = reco.recommend(SHOP, folder(), lists=lists, fill=True)
    assert listed(found) == [(1, "C", 1, -0.5, None)]


def test_a_dry_run_writes_nothing(folder, lists, capsys):
    out = folder()
    assert reco.recommend(SHOP, out, lists=lists, previous=out, dry_run=True) is None
    assert reco.suggest(SHOP, out, dry_run=True) is None
    assert reco.similar(SHOP, out, measure="rp3beta", dry_run=True) is None
    printed = capsys.readouterr().out
    assert printed.count("scratch disk") == 3
    assert "'2': 60.0% of the work\n  '1': 40.0% of the work" in printed
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lists": None}, "Give one of"),
        ({"factors": "x"}, "Give one of"),
        ({"lists": "nowhere"}, "--lists: .*not a result folder"),
        ({"previous": "nowhere"}, "--previous: .*not a result folder"),
        ({"quota": 3}, "--quota needs lists of users"),
        ({"half_life": "30d"}, "--half-life needs --time-column"),
        ({"half_life": "30", "time_column": "day"}, "'30' is not a duration"),
        ({"active_since": "24", "time_column": "day"}, "24 needs a unit"),
        ({"active_since": "soon", "time_column": "day"}, "--active-since: 'soon'"),
        ({"half_life": "6m", "time_column": "day"}, "minutes or months. Write 6min"),
        ({"active_since": "6m", "time_column": "day"}, "minutes or months"),
        ({"fill": True, "previous": "x"}, "--fill cannot go with --previous"),
        ({"events": "order"}, "--events needs --event-column"),
        ({"time_column": "day"}, "--time-format"),
        ({"weight_column": "minus"}, "'minus'.*-1 is negative"),
        ({"weight_column": "nan"}, "'nan'.*missing"),
        ({"weight_column": "huge"}, r"1e\+200.*1e\+50"),
        ({"item_column": "score"}, "two columns called 'score'"),
    ],
)
def test_refusals(folder, lists, options, message):
    columns = {"user_id": 1, "cause_id": "A", "day": "03/04/2024", "score": 3}
    columns |= {"minus": -1, "nan": float("nan"), "huge": 1e200}
    with pytest.raises(reco.InputError, match=message):
        reco.recommend(
            pa.Table.from_pylist([columns]), out := folder(), **{"lists": lists} | options
        )
    assert not out.exists()


def test_results_of_the_wrong_kind_are_refused(folder, lists):
    by_common = reco.similar(SHOP, folder(), of="users").path
    with pytest.raises(reco.InputError, match="between 0 and 1, and these lists are by common"):
        reco.recommend(SHOP, folder(), lists=by_common, quota=3)
    with pytest.raises(reco.InputError, match="--previous needs a result of `reco recommend`"):
        reco.recommend(SHOP, by_common, lists=lists, previous=by_common)
    with pytest.raises(reco.InputError, match="same folder"):
        reco.recommend(SHOP, lists, lists=lists, overwrite=True)


@pytest.mark.parametrize(
    ("users", "causes", "message"),
    [
        ([(1, [1.0])], [("C", [1.0, 2.0])], "have 1 values, and the causes' have 2"),
        ([(1, [1.0]), (2, [1.0]), (1, [2.0])], [("C", [1.0])], "2 vectors for the id '1'"),
        ([(1, [1.0])], [("C", [1.0])] * 2, "2 vectors for the id 'C'"),
        ([(1, [1.0])], [("C", [1e300])], r"holds 1e\+300"),
        ([(1, [1.0])], None, "users.parquet and causes.parquet"),
    ],
)
def test_bad_factors(tmp_path, users, causes, message):
    for name, rows in (("users", users), ("causes", causes)):
        if rows:
            table = pa.table(list(zip(*rows, strict=True)), names=["id", "vector"])
            pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(reco.InputError, match=message):
        reco.recommend(SHOP, tmp_path / "out", factors=tmp_path)


def test_damaged_lists_are_refused(tmp_path, lists):
    (part,) = (tmp_path / "lists" / "lists").iterdir()
    content = bytearray(part.read_bytes())
    content[30] ^= 1
    part.write_bytes(content)
    with pytest.raises(reco.InputError, match="fails its checksum"):
        reco.recommend(SHOP, tmp_path / "out", lists=lists)


def test_an_unrelated_previous_result_is_refused_and_kept(folder, lists):
    out = folder()
    before = reco.recommend(SHOP, out, lists=lists, keep=5).to_arrow()
    other = SHOP.rename_columns(["user_id", "page"])
    with pytest.raises(reco.InputError, match=r"'user_id', 'cause_id'.*'user_id', 'page'"):
        reco.recommend(other, out, lists=lists, previous=out, item_column="page")
    assert reco.open(out).to_arrow() == before


def test_results_stand_for_their_folders(folder, lists):
    first = reco.recommend(SHOP, folder(), lists=reco.open(lists), keep=5)
    second = reco.recommend(SHOP, folder(), lists=reco.open(lists), previous=first)
    assert second.to_arrow() == first.to_arrow()
    with pytest.raises(reco.InputError, match="give the folder above it"):
        reco.recommend(SHOP, folder(), lists=f"{lists}/lists")


def test_an_event_that_no_row_has_is_named(folder, lists):
    log = SHOP.append_column("event", pa.array(["order"] * len(SHOP)))
    with pytest.raises(reco.InputError, match=r"has 'ordr'\. The column holds 'order'"):
        reco.recommend(log, folder(), lists=lists, event_column="event", events="ordr")


def test_suggest_names_the_columns_that_it_chose(folder, capsys):
    edges = pa.table({"row": [1, 2], "a": [2, 3], "b": [3, 4]})
    reco.suggest(edges, folder(), cutoff=0)
    assert "from column 1 ('row') to column 2 ('a')" in capsys.readouterr().err
    reco.suggest(edges, folder(), from_column="a", to_column="b", cutoff=0)
    assert "Reading edges" not in capsys.readouterr().err
