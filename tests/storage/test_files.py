import errno
import gc
import os
import select
import socket
import socketserver
import threading
import zlib
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import reco
from reco import InputError, RunError
from reco.storage import files, object_store, uris
from reco.storage.array_files import ArrayFile, write_arrays
from tests.s3_server import READER_KEY, READER_SECRET, s3, s3_server  # noqa: F401

UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(object_store, "PAUSES", (0, 0, 0))


def test_files_are_written_listed_read_and_removed(folder):
    odd = files.join(folder, "a", "b c%20@d")
    stored = files.write(odd, [b"ab", np.array([1], np.uint8)])
    files.write(files.join(folder, "ab"), [])

    assert stored == files.Stored(odd, 3, zlib.crc32(b"ab\1"))
    assert files.read(odd).to_pybytes() == b"ab\1"
    listed = [(entry.uri, entry.size) for entry in files.list_files(folder)]
    assert listed == [(odd, 3), (files.join(folder, "ab"), 0)]

    files.remove(files.join(folder, "a"))
    files.remove(files.join(folder, "a"))
    assert [files.name_of(entry.uri) for entry in files.list_files(folder)] == ["ab"]
    assert not files.exists(odd)
    with pytest.raises(FileNotFoundError):
        files.read(odd)


def test_a_changed_short_or_missing_file_is_not_intact(folder):
    stored = files.write(files.join(folder, "file"), [b"abc"])
    assert files.is_intact(stored)
    for content in [b"abd", b"ab"]:
        files.write(stored.uri, [content])
        assert not files.is_intact(stored)
    files.remove(stored.uri)
    assert not files.is_intact(stored)


def test_an_open_file_seeks_and_serves_parquet(folder):
    table, buffer = pa.table({"id": range(1000)}), pa.BufferOutputStream()
    pq.write_table(table, buffer, row_group_size=100)
    stored = files.write(files.join(folder, "t.parquet"), [buffer.getvalue()])
    with files.open_file(stored.uri) as file:
        assert file.read(4) == file.read_at(4, file.size() - 4) == b"PAR1"
        file.seek(stored.size - 2)
        assert (file.read(10), file.read(10)) == (b"R1", b"")
        assert pq.ParquetFile(file).read().equals(table)


@pytest.mark.parametrize("size", [5, 12_000_000])
def test_an_interrupted_write_leaves_the_old_file(folder, size):
    class Interrupted(list):
        def __iter__(self):
            yield bytes(size)
            raise KeyboardInterrupt

    old = files.write(files.join(folder, "file"), [b"old"])
    with suppress(KeyboardInterrupt):
        files.write(old.uri, Interrupted())
    gc.collect()
    assert files.is_intact(old)
    assert [entry.uri for entry in files.list_files(folder)] == [old.uri]


def test_a_full_disk_names_the_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: .*/part'"):
        files.write(str(tmp_path / "part"), [b"x"], durable=True)
    assert not list(tmp_path.iterdir())


def test_removing_a_link_spares_its_target(tmp_path):
    kept = files.write(str(tmp_path / "folder/file"), [b"x"])
    (tmp_path / "link").symlink_to(tmp_path / "folder")
    files.remove(str(tmp_path / "link"))
    assert files.is_intact(kept)
    assert not (tmp_path / "link").exists()


def test_keys_in_a_uri_are_used_and_never_shown(s3):  # noqa: F811
    files.write(files.join(s3, "file"), [b"x"])
    files.copy(files.join(s3, "file"), files.join(s3, "copy"))
    as_reader = s3.replace("://", f"://{READER_KEY}:{READER_SECRET}@")
    assert files.read(files.join(as_reader, "copy")).to_pybytes() == b"x"

    with pytest.raises(RunError, match=f"Cannot write {s3}/new: access is denied") as denied:
        files.write(files.join(as_reader, "new"), [b"x"])
    with pytest.raises(FileNotFoundError) as missing:
        files.read(files.join(as_reader, "none"))
    with pytest.raises(InputError, match="Cannot open s4://bucket/") as unknown:
        files.read(as_reader.replace("s3", "s4", 1))
    for error in [denied, missing, unknown]:
        assert "reader" not in str(error.value)
        assert "signs" not in str(error.value)


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("/data/a?b@c", "/data/a?b@c"),
        ("s3://bucket/a@b/c:d", "s3://bucket/a@b/c:d"),
        ("s3://key:secret@bucket", "s3://bucket"),
        ("s3://key:12/34+5@bucket/a@b?region=x", "s3://bucket/a@b"),
        ("s3://key:p@ss?@bucket/a", "s3://bucket/a"),
        ("hdfs://host:8020/a@b", "hdfs://host:8020/a@b"),
    ],
)
def test_shown(uri, shown):
    assert files.shown(uri) == shown


@pytest.mark.parametrize(
    ("uri", "root", "path"),
    [
        ("abfs://account.blob.core.windows.net/box/data", "", "box/data"),
        ("abfss://account.blob.core.windows.net/box/data", "/", "box/data"),
        ("abfs://box@account.dfs.core.windows.net/data", "box", "box/data"),
        ("s3://bucket/data", "bucket", "bucket/data"),
        ("s3://bucket", "bucket/", "bucket"),
        ("hdfs://host:8020/data", "", "/data"),
    ],
)
def test_the_path_that_a_filesystem_is_given(uri, root, path):
    """Only text: no store is opened."""
    assert uris.Uri.parse(uri).path_below(root) == path


@pytest.mark.parametrize("count", [0, 1, 85, 2000])
def test_an_array_file_reads_back_whatever_the_length_of_its_header(folder, count):
    arrays = {f"array number {n}": np.arange(n % 5 * 2).reshape(-1, 2) for n in range(count)}
    keys = pa.array([b"a", b"", b"bc"], pa.large_binary())
    file = ArrayFile(write_arrays(files.join(folder, "arrays"), arrays | {"keys": keys}).uri)
    assert file.read_keys("keys", 1).equals(keys[1:])
    for name in list(arrays)[-6:]:
        assert file.read(name).tolist() == file.map(name).tolist() == arrays[name].tolist()


def test_a_foreign_message_loses_every_secret(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "long/token")
    message = "Bad 's3://id:hush@b/c?sig=1', long/token, long%2Ftoken, given"
    assert uris.redacted(message, "given") == "Bad 's3://b/c', ***, ***, ***"


@pytest.fixture
def outage(s3, s3_server, monkeypatch):  # noqa: F811
    """A relay to the server that answers 503 while it `is_down`. Arrow's 6 s of retries are off."""
    port = int(s3_server["AWS_ENDPOINT_URL"].rpartition(":")[2])

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                other = {server: self.request, self.request: server}
                while True:
                    sender = select.select(list(other), [], [])[0][0]
                    if not (data := sender.recv(1 << 16)):
                        return
                    if not relay.is_down:
                        other[sender].sendall(data)
                    elif b" HTTP/1.1\r\n" in data:
                        sender.sendall(UNAVAILABLE)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.is_down, relay.daemon_threads = False, True
        relay.uri, address = f"{s3}/file", f"http://127.0.0.1:{relay.server_address[1]}"
        once = fs.AwsStandardS3RetryStrategy(max_attempts=1)
        store = fs.S3FileSystem(endpoint_override=address, retry_strategy=once)
        monkeypatch.setattr(
            object_store, "_resolve", lambda uri: (store, uri.removeprefix("s3://"))
        )
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        yield relay
        relay.shutdown()


def test_an_outage_is_waited_out_even_in_the_middle_of_a_file(outage, monkeypatch):
    # An outage that lasts until the first pause.
    monkeypatch.setattr(
        object_store.time, "sleep", lambda seconds: setattr(outage, "is_down", False)
    )
    outage.is_down = True
    files.write(outage.uri, [b"abcd"])
    with files.open_file(outage.uri) as file:
        assert file.read(2) == b"ab"
        outage.is_down = True
        assert file.read(2) == b"cd"


def test_a_lasting_outage_is_a_failed_run_and_not_a_damaged_file(outage, monkeypatch):
    monkeypatch.setattr(object_store, "PAUSES", ())
    files.write(outage.uri, [b"PAR1" * 10])
    with files.open_file(outage.uri) as file:
        outage.is_down = True
        with pytest.raises(RunError, match="the store keeps failing"):
            pq.ParquetFile(file)


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (OSError(errno.ESTALE, "Stale file handle"), 4),
        (OSError("AWS Error SLOW_DOWN during PutObject operation"), 4),
        (OSError(errno.ENOSPC, "No space left on device"), 1),
        (OSError(errno.EACCES, "Permission denied"), 1),
        (OSError("AWS Error ACCESS_DENIED during PutObject operation"), 1),
    ],
)
def test_only_passing_errors_are_retried(error, attempts):
    made = []

    def fail():
        made.append(1)
        raise error

    with pytest.raises(type(error)):
        object_store.retried(fail)
    assert len(made) == attempts


@pytest.mark.slow
def test_a_store_that_was_never_reached_gets_one_try(monkeypatch, tmp_path):
    pauses = []
    monkeypatch.setattr(object_store.time, "sleep", pauses.append)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        query = f"region=x&scheme=http&endpoint_override=127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(RunError, match="cannot be reached") as failure:
            reco.similar(f"s3://bucket/in?{query}", tmp_path)
    assert not pauses
    assert object_store.is_passing(failure.value)  # So a worker that joins during an outage waits.


def test_a_store_that_was_reached_is_waited_for(s3):  # noqa: F811
    failures = [OSError("AWS Error NETWORK_CONNECTION during HeadObject operation")] * 2

    def request(store, path):
        if failures:
            raise failures.pop()
        return "answer"

    files.exists(s3)
    assert object_store._attempt("read", s3, request) == "answer"
