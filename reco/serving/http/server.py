"""Starting the server: its socket, its token and its process."""

import os
import re
import socket
from importlib.util import find_spec
from ipaddress import ip_address
from typing import Any

from reco.cluster.machine import free_memory
from reco.config.options import pick, takes
from reco.config.rules import ListRules
from reco.config.serving import Serve
from reco.errors import InputError
from reco.progress import say, warn
from reco.serving.http.watcher import Watcher
from reco.storage import files
from reco.types import Location

_TOKEN = "RECO_TOKEN"
_IDLE_SECONDS = 75
"""Longer than load balancers keep an idle connection, so that they never use one as it closes."""


@takes(Serve, ListRules)
def serve(folder: Location | Any, **options: object) -> None:
    """Answer HTTP requests from the result in `folder`, until the process is interrupted.

    A result may stand for its folder. The keywords are the flags of `reco serve`.
    """
    if not all(map(find_spec, ("fastapi", "uvicorn"))):
        raise InputError(
            'To serve over HTTP, install the extra: pip install ".[serve]" in reco\'s checkout.'
        )
    import uvicorn

    from reco.serving.http.routes import application

    settings, token = pick(Serve, options), _token()
    uri = files.absolute(folder) if isinstance(folder, str | os.PathLike) else folder._folder.uri
    memory = free_memory() // 2 if settings.memory is None else settings.memory
    with _listener(settings, token) as listener:
        watcher = Watcher(uri, options, memory)
        if watcher.answers.why_not_live:
            say(f"Only GET /lists/{{id}} will answer. {watcher.answers.why_not_live}")
        if options.get("skip"):
            warn("--skip holds for POST /recommend with a user. An item's stored list has no user.")
        config = uvicorn.Config(
            application(watcher, token, settings.host),
            # httptools is faster, but has no limit on headers, and drops the body of a request
            # that offers HTTP/2, as Java's client does.
            http="h11",
            ws="none",
            lifespan="off",
            proxy_headers=False,
            log_config=None,
            access_log=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        say(f"Serving on {url}, with the routes at {url}/docs")
        with watcher.watching(settings.quiet):
            uvicorn.Server(config).run([listener])


def _token() -> str:
    """Empty if there is none. A secret from a file often ends in a newline."""
    token = os.environ.get(_TOKEN, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(f"{_TOKEN} goes in a header, so it must be ASCII without spaces.")
    return token


def _listener(settings: Serve, token: str) -> socket.socket:
    """Opened before the result, so that a port in use is reported at once."""
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0])  # IPv4 if the name has both.
        if not (token or ip_address(address[0]).is_loopback):
            raise InputError(
                f"--host {settings.host} is open to other machines, so it needs a token. Set "
                f"{_TOKEN} to a long secret, such as `openssl rand -hex 32` prints."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error}. Choose another "
            "--host or --port."
        ) from None
    # Otherwise each reply's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
