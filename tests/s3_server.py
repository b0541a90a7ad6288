"""Real S3-compatible servers, SeaweedFS and rclone, for tests and benchmarks."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

BUCKET = "bucket"
KEY, SECRET = "test-key", "test-secret"
READER_KEY, READER_SECRET = "reader-key", "reader/secret+with@signs"

_SERVICES = ["master", "volume", "filer", "s3"]
_RUNNING = pytest.StashKey()

# It runs as a process of its own, since the server may be in another network namespace.
_MAKE_BUCKET = f"""
import os, time
from pyarrow import fs

store = fs.S3FileSystem(
    endpoint_override=os.environ["AWS_ENDPOINT_URL"],
    allow_bucket_creation=True,
    retry_strategy=fs.AwsStandardS3RetryStrategy(1),
)
for _ in range(300):
    try:
        store.create_dir("{BUCKET}")
        # A new server holds its second write back for 15 s, then carries out each retry of it too.
        for name in ["first", "second"]:
            with store.open_output_stream("{BUCKET}/" + name) as stream:
                stream.write(bytes(100_000))
        break
    except OSError:
        time.sleep(0.1)
else:
    raise SystemExit("The S3 server did not start.")
"""


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def _leading_to(address, port):
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{address}:{port}",
    }


@contextmanager
def running_rclone(folder):
    """Serve `folder`, whose subfolders are the buckets. Yield the variables that lead to it.

    It shows at once whether two processes are reading from one connection. It is for reading only:
    it refuses Arrow's chunked uploads, and cannot delete folders.
    """
    [port] = free_ports(1)
    command = ["rclone", "serve", "s3", folder, f"--addr=127.0.0.1:{port}", "--config="]
    command += [f"--auth-key={KEY},{SECRET}", "--quiet"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, "rclone did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield _leading_to("127.0.0.1", port)
        finally:
            server.kill()


@contextmanager
def running_s3(folder, address="127.0.0.1", enter=()):
    """Yield the environment variables that lead to it. `enter` prefixes each command."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    accounts = [(KEY, SECRET, ["Admin"]), (READER_KEY, READER_SECRET, ["Read", "List"])]
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for key, secret, actions in accounts
    ]
    (folder / "accounts.json").write_text(json.dumps({"identities": identities}))
    names = [f"{service}.port{suffix}" for service in _SERVICES for suffix in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", "-dir=.", "-s3.config=accounts.json"),
        *(f"-{flag}={address}" for flag in ("ip", "ip.bind", "s3.ip.bind")),
        *(f"-{name}={port}" for name, port in ports.items()),
        *("-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"),
        *("-volume.max=100", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
    ]
    variables = _leading_to(address, ports["s3.port"])
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*enter, *command],
            cwd=folder,
            stdout=log,
            stderr=log,
        ) as server,
    ):
        try:
            make_bucket = [*enter, sys.executable, "-c", _MAKE_BUCKET]
            subprocess.run(make_bucket, env=os.environ | variables, check=True)
            yield variables
        finally:
            server.kill()
            for service in _SERVICES:
                name = f"seaweedfs-{service}-grpc-{ports[f'{service}.port.grpc']}.sock"
                Path("/tmp", name).unlink(missing_ok=True)


@pytest.fixture(scope="session")
def s3_server(need, tmp_path_factory, pytestconfig):
    """One for all modules that import this, since it is slow to start."""
    need(shutil.which("weed"), "SeaweedFS's `weed` is not on PATH")
    if _RUNNING not in pytestconfig.stash:
        cleanup = ExitStack()
        pytestconfig.add_cleanup(cleanup.close)
        server = running_s3(tmp_path_factory.mktemp("s3"))
        pytestconfig.stash[_RUNNING] = cleanup.enter_context(server)
    return pytestconfig.stash[_RUNNING]


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URI of a fresh folder, with this process's environment leading to the server."""
    from reco.storage import object_store

    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    object_store._filesystem.cache_clear()
    yield f"s3://{BUCKET}/{uuid.uuid4().hex}"
    object_store._filesystem.cache_clear()
