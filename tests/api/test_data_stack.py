"""In and out through the ecosystem's own libraries."""

import gc
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import dask.dataframe as dd
import duckdb
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster

import reco
from reco.limits import Limits, use_limits
from reco.storage.output import Output
from tests import oracle
from tests.oracle import listed
from tests.postgres_server import postgres  # noqa: F401

pytestmark = pytest.mark.slow

ROWS = [(n % 23, n * n % 17) for n in range(120)]
TABLE, EXPECTED = oracle.table_of(ROWS), oracle.similar(ROWS, top=3)
CSV = "user_id,cause_id\n" + "".join(f"{user},{cause}\n" for user, cause in ROWS)


def test_a_temporary_result_is_quiet_and_goes_with_its_object(capsys):
    lists = reco.similar(TABLE, top=3, quiet=True)
    picks = reco.recommend(TABLE, lists=reco.similar(TABLE, quiet=True), quiet=True)
    assert listed(lists) == EXPECTED
    assert listed(picks)
    assert capsys.readouterr() == ("", "")
    with pytest.raises(reco.InputError, match="temporary"):
        lists.report()
    folder = Path(lists.path).parent
    del lists
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize("stream_bytes", [200, 1 << 20])
def test_a_stream_is_read_once_and_known_by_its_content(tmp_path, capsys, stream_bytes):
    def stream():
        table = duckdb.sql("select *, interval 1 day as unused from TABLE_").to_arrow_table()
        return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(10))

    duckdb.register("TABLE_", TABLE)
    with use_limits(Limits(stream_bytes=stream_bytes)):
        result = reco.similar(stream(), tmp_path / "out", top=3, scratch=tmp_path / "scratch")
        reco.similar(stream(), tmp_path / "out", top=3)
        assert not result.explain(*EXPECTED[0][:2], source=stream()).warnings
    assert listed(result) == EXPECTED
    assert "already complete" in capsys.readouterr().err
    assert not list(tmp_path.glob("scratch/*"))
    assert listed(reco.similar(duckdb.sql("from TABLE_"), top=3)) == EXPECTED


def test_a_stream_is_not_held_whole_and_one_that_breaks_changes_nothing(tmp_path):
    held = []

    def batches(fails):
        for n in range(40):
            held.append(pa.total_allocated_bytes())
            yield pa.record_batch({"user_id": [n] * 20_000, "cause_id": range(20_000)})
        raise pa.ArrowInvalid(fails)

    stream = pa.RecordBatchReader.from_batches(TABLE.schema, batches("connection lost"))
    with use_limits(Limits(stream_bytes=10**6)), pytest.raises(reco.InputError, match="lost"):
        reco.similar(stream, tmp_path / "out")
    assert max(held) - held[0] < 4 * 10**6
    assert not (tmp_path / "out").exists()


def test_a_stream_in_files_is_read_as_the_table_would_be(tmp_path, capsys, monkeypatch):
    table = TABLE.add_column(0, "0", [[7] * len(ROWS)]).rename_columns(["0", "1", "2"])
    options = {"user_column": "1", "item_column": "2", "top": 3}
    stream = table.to_reader(10)
    with pytest.raises(reco.InputError, match="cosin"):
        reco.similar(stream, measure="cosin")
    with use_limits(Limits(stream_bytes=200)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Output, "commit", Mock(side_effect=KeyboardInterrupt))
            reco.similar(stream, tmp_path / "out", **options)
        assert listed(reco.similar(table.to_reader(10), tmp_path / "out", **options)) == EXPECTED
    assert "afresh" not in capsys.readouterr().err


def test_the_order_of_json_keys_never_turns_edges_round(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"to":5}\n{"from":1,"to":2}\n{"from":2,"to":3}\n')
    assert listed(reco.suggest(tmp_path / "a.jsonl", cutoff=0)) == [(1, 3, 1, 1)]
    (tmp_path / "b.jsonl").write_text('{"to":4,"from":3}\n')
    with pytest.raises(reco.InputError, match="Choose the columns by name"):
        reco.suggest(tmp_path)


def test_a_sparse_matrix():
    from scipy.sparse import csr_array

    matrix = csr_array(([3, 2, 4, 0], ([0, 0, 1, 1], [5, 7, 5, 7])))
    assert listed(reco.similar(matrix)) == [(5, 7, 1, 1, 1), (7, 5, 1, 1, 1)]
    weighted = reco.similar(matrix, measure="cosine", weight_column="weight")
    assert listed(weighted)[0][3] == pytest.approx(0.6)


def test_a_dask_dataframe_never_passes_through_the_driver(tmp_path):
    driver = os.getpid()

    def elsewhere(partition):
        assert os.getpid() != driver
        return partition

    frame = dd.from_pandas(TABLE.to_pandas(), npartitions=3)
    frame = frame.map_partitions(elsewhere, meta=frame._meta)
    assert listed(reco.similar(frame, top=3, workers=1)) == EXPECTED
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **loopback) as cluster, Client(cluster) as client:
        result = reco.similar(frame.persist(), tmp_path / "out", top=3, cluster=client)
    assert listed(result) == EXPECTED


def test_json_lines_as_people_write_them(tmp_path):
    lines = [json.dumps({"x": [n], "cause_id": c, "user_id": u}) for n, (u, c) in enumerate(ROWS)]
    lines += ["", ' {"user_id": null, "cause_id": 1, "x": "\\u00e9\\"{"}', '{"cause_id": 2}']
    content = ("\ufeff" + "\r\n".join(lines)).encode()
    (tmp_path / "a.jsonl").write_bytes(content)
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(content))
    for name in ("a.jsonl", "b.json.gz"):
        result = reco.similar(tmp_path / name, top=3)
        assert (listed(result), result.counts["rows_skipped"]) == (EXPECTED, 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"user_id": 1, "cause_id": "B"', "line 2.*not a line of JSON Lines"),
        ("[1, 2]", "line 2.*not an object"),
        ('{"user_id": 1, "cause_id": ["B"], "w": 1}', "line 2.*does not fit.*cause_id"),
        ("null", "line 2.*not an object"),
        ('{"user_id": 1, "cause_id": "\\udc00", "w": 1}', "does not fit"),
        ('{"user_id": 1, "cause_id": B, "w": 1}', "line 2.*not a line of JSON Lines"),
        ('{"user_id": 1, "cause_id": "B", "w": -1}', "line 2.*'w'"),
    ],
)
def test_a_bad_json_line_is_named(tmp_path, line, message):
    (path := tmp_path / "in.jsonl").write_text(f'{{"user_id": 1, "cause_id": "A", "w": 1}}\n{line}')
    with pytest.raises(reco.InputError, match=message):
        reco.similar(path, measure="cosine", weight_column="w")


@pytest.mark.parametrize("ids", [[2**63 - 1, 2**63 - 2], [str(2**70 + 1), str(2**70)]])
def test_ids_in_json_are_never_rounded(tmp_path, ids):
    (path := tmp_path / "in.jsonl").write_text("".join(f'{{"u":1,"c":{n}}}\n' for n in ids))
    assert listed(reco.similar(path, user_column="u", item_column="c"))[0][:2] == (*ids[::-1],)


def test_stdin_and_stdout(tmp_path, cli):
    cli("similar", "-", "-o", tmp_path / "out", "--top", 3, input=CSV)
    again = cli("similar", "-", "-o", tmp_path / "out", "--top", 3, input=CSV)
    assert "already complete" in again.stderr
    printed = cli("export", tmp_path / "out", "-", "--pairs").stdout
    assert printed == "".join(f"{row[0]},{row[1]},{row[3]}\n" for row in EXPECTED)
    (packed := tmp_path / "rows.gz").write_bytes(gzip.compress(CSV.encode()))
    with packed.open("rb") as stdin:
        cli("similar", "-", "-o", tmp_path / "gzip", "--top", 3, stdin=stdin)
    assert listed(reco.open(tmp_path / "gzip")) == EXPECTED
    broken = cli("similar", "-", "-o", tmp_path / "new", input=CSV + "1,2,3\n", status=2)
    assert "Error: stdin" in broken.stderr
    assert "is empty" in cli("similar", "-", "-o", tmp_path / "new", input="", status=2).stderr


def test_a_delta_tables_live_rows(tmp_path, capsys):
    from deltalake import DeltaTable, write_deltalake

    table = TABLE.append_column("day", [[f"a b:{n % 2}" for n in range(len(ROWS))]])
    write_deltalake(lake := tmp_path / "lake", table, partition_by="day")
    DeltaTable(lake).delete("cause_id = 1")
    live = [row for n, row in enumerate(ROWS) if row[1] != 1 and n % 2]
    assert listed(reco.similar(lake, where="day=a b:1")) == oracle.similar(live)
    assert "Warning" not in capsys.readouterr().err.partition("Took")[0]

    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {key: ["deletionVectors"] for key in ("readerFeatures", "writerFeatures")}
    (lake / f"_delta_log/{2:020d}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(reco.InputError, match="uses deletionVectors"):
        reco.similar(lake)


def test_a_round_trip_with_postgresql(postgres, tmp_path):  # noqa: F811
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(postgres, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("likes", TABLE)
        cursor.execute("select user_id, cause_id from likes")
        result = reco.similar(cursor.fetch_record_batch(), top=3)
        cursor.adbc_ingest("by_adbc", result.to_arrow())

        psql, command = f"psql {postgres} -v ON_ERROR_STOP=1", f"{sys.executable} -m reco"
        script = f"""
            {psql} -c 'copy likes to stdout csv header' | {command} similar - -o out --top 3
            {psql} -c 'create table by_pipes (like by_adbc)'
            {command} export out - | {psql} -c 'copy by_pipes from stdin csv header'
        """
        subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=tmp_path, check=True)
        for name in ("by_adbc", "by_pipes"):
            cursor.execute(f"select * from {name} order by cause_id, rank")
            assert cursor.fetchall() == EXPECTED
