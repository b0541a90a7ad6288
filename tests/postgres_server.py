"""A real PostgreSQL server on a loopback port."""

import glob
import os
import shutil
import subprocess
import tempfile

import pytest

from tests.redis_server import free_port


@pytest.fixture
def postgres(need):
    """The URL of an empty server. It will not run as root, so root starts it as `postgres`."""
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]
    need(found[-1] and shutil.which("psql"), "PostgreSQL is not installed")
    programs, port = os.path.dirname(found[-1]), free_port()
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="reco-postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [f"{programs}/{program}", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--auth=trust", "--username=reco", "--no-sync", "--encoding=UTF8")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -F"
        run("pg_ctl", "--wait", "-l", f"{folder}/log", "-o", options, "start")
        try:
            yield f"postgresql://reco@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "--wait", "-m", "immediate", "stop")
