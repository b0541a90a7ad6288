"""Locations as text: a local path, or a URI that may carry keys and options."""

import os
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

# A secret is often pasted with its "/" or "@" unescaped. `host:8020/` is a port, except on S3.
_URI = re.compile(
    r"(?P<scheme>[^:]*)://"
    r"(?:(?P<keys>(?:(?<=s3://)|(?![^/@]*:\d+/))[^/:@?]*:[^@]*(?:@[^/@]*)*)@)?"
    r"(?P<host>[^/?]*)/?(?P<path>[^?]*)\??(?P<query>.*)",
    re.DOTALL,
)
SECRET_NAME = re.compile(r"secret|token|passw|passphrase|_key$|_key_id$|^sig$", re.IGNORECASE)
_SHORTEST_SECRET = 4


class Uri(NamedTuple):
    scheme: str
    keys: str
    host: str
    path: str
    query: str

    @classmethod
    def parse(cls, uri: str) -> "Uri":
        found = _URI.search(uri)
        assert found, "a local path is not a URI"
        return cls(**found.groupdict(""))

    @property
    def store(self) -> str:
        """The URI of the bucket or host alone, as Arrow parses it."""
        keys = quote(self.keys, safe=":%") + "@" if self.keys else ""
        return f"{self.scheme}://{keys}{self.host or '/'}?{self.query}".removesuffix("?")

    def path_below(self, root: str) -> str:
        """The path that Arrow's filesystem takes. `root` is the one that it gives for `store`."""
        root = root.rstrip("/")
        path = f"{root}/{self.path}" if self.path else root
        # Where the host is only an Azure account, the path begins with the container.
        return path.removeprefix("/") if self.scheme in ("abfs", "abfss") else path


def is_local(uri: str) -> bool:
    return "://" not in uri


def absolute(location: str | os.PathLike[str]) -> str:
    """The form that every other function takes, and that means the same on any worker."""
    uri = os.fspath(location).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(uri)) if is_local(uri) else join(uri)


def join(folder: str, *names: str) -> str:
    base, mark, query = (folder, "", "") if is_local(folder) else folder.partition("?")
    return "/".join([base.rstrip("/"), *names]) + mark + query


def name_of(uri: str) -> str:
    return (uri if is_local(uri) else uri.partition("?")[0]).rpartition("/")[2]


def shown(uri: str) -> str:
    """The URI without keys or query, fit for a message or a manifest."""
    if is_local(uri):
        return uri
    parts = Uri.parse(uri)
    return f"{parts.scheme}://{parts.host}/{parts.path}".removesuffix("/")


def secrets_in(uri: str) -> list[str]:
    if is_local(uri):
        return []
    parts = Uri.parse(uri)
    options = [value for name, value in parse_qsl(parts.query) if SECRET_NAME.search(name)]
    return [*unquote(parts.keys).split(":", 1), *options]


def redacted(text: str, *secrets: str) -> str:
    """Another library's message without these secrets, the environment's, or any URI's keys."""
    text = re.sub(r"\w+://[^\s'\"]+", lambda found: shown(found[0]), text)
    known = {*secrets, *(value for name, value in os.environ.items() if SECRET_NAME.search(name))}
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return text
