"""`reco serve` as a real process, on a free port of loopback."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    client: httpx.Client

    def stored(self, id, **parameters):
        # A client would drop "." and ".." from a path.
        path = quote(str(id), safe="").replace(".", "%2E")
        return self.client.get(f"/lists/{path}", params=parameters)

    def live(self, ids, **keywords):
        return self.client.post("/recommend", json={"ids": ids, **keywords})

    def health(self):
        return self.client.get("/health").raise_for_status().json()


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Not within {seconds} s."
        time.sleep(0.02)
    return found


@contextmanager
def serving(folder, *flags, token="", program=("-m", "reco", "serve", "--port", "0")):
    command = [sys.executable, *program, *map(str, [folder, *flags])]
    environment = os.environ | {"RECO_TOKEN": token}
    with (
        tempfile.NamedTemporaryFile() as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process,
    ):
        log = Path(file.name)

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"Serving on (\S+),", log.read_text())

        try:
            headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
            url = eventually(address, 300)[1]
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30) as client:
                yield Server(process, log, client)
            assert "Traceback" not in log.read_text(), log.read_text()
        finally:
            process.kill()
