"""A real redis-server on a loopback port, for tests, benchmarks and the docs' examples.

Import the fixture where it is needed: `from tests.redis_server import redis_server  # noqa: F401`.
"""

import importlib.util
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest


@dataclass(frozen=True)
class RedisServer:
    port: int
    process: subprocess.Popen
    client: Any

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_redis(*arguments):
    """Start an empty server that saves nothing. `arguments` go on its command line."""
    import redis

    with tempfile.TemporaryDirectory(prefix="reco-redis-") as folder:
        port, log = free_port(), f"{folder}/log"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        command += ["--dir", folder, "--logfile", log, *map(str, arguments)]
        process = subprocess.Popen(command)
        try:
            _wait_until_ready(process, log)
            with redis.Redis.from_url(f"redis://127.0.0.1:{port}", protocol=2) as client:
                yield RedisServer(port, process, client)
        finally:
            process.kill()
            process.wait()


def _wait_until_ready(process, log):
    # By its log and not by connecting, so that whatever else took the port is never spoken to.
    deadline = time.monotonic() + 30
    with open(log, "a+") as file:
        while True:
            file.seek(0)
            if "Ready to accept connections" in (text := file.read()):
                return
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"redis-server did not start:\n{text}")
            time.sleep(0.005)


@pytest.fixture
def redis_server(need):
    """An empty server of the test's own."""
    need(shutil.which("redis-server"), "redis-server is not installed")
    need(importlib.util.find_spec("redis"), "redis-py is not installed")
    with running_redis() as server:
        yield server
