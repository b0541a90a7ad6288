"""Locations: local paths, and URIs that may carry keys and options.

A location is text, so that it pickles and hashes. Only this module splits or joins one.
"""

import fnmatch
import os
import re
from collections.abc import Sequence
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
_BESIDE_DATA = (".crc", "_$folder$")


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


def _split_query(uri: str) -> tuple[str, str]:
    """The location, and its query with the "?". In a local path a "?" is part of a name."""
    base, mark, query = (uri, "", "") if is_local(uri) else uri.partition("?")
    return base, mark + query


def join(folder: str, *names: str) -> str:
    base, query = _split_query(folder)
    return "/".join([base.rstrip("/"), *names]) + query


def name_of(uri: str) -> str:
    return _split_query(uri)[0].rpartition("/")[2]


def parent(uri: str) -> str:
    """The folder above, with the same keys and query. Empty above a bucket or a top folder."""
    if not is_local(uri) and not Uri.parse(uri).path:
        return ""
    base, query = _split_query(uri)
    return base.rpartition("/")[0] + query


def relative(uri: str, folder: str) -> str:
    """The path of `uri` below `folder`, which holds it."""
    return shown(uri)[len(shown(folder).rstrip("/")) + 1 :]


def resolved(uri: str) -> str:
    """The location with local links followed."""
    return os.path.realpath(uri) if is_local(uri) else uri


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


def has_wildcard(text: str) -> bool:
    return re.search(r"[*?[]", text) is not None


def is_hidden(name: str) -> bool:
    """Whether this is what Spark, Hive or a file manager puts beside the data."""
    is_partition = "=" in name or name == "_NULL_"  # Snowflake's folder for a null key.
    is_marked = name.startswith(".") or (name.startswith("_") and not is_partition)
    return is_marked or name.endswith(_BESIDE_DATA)


def matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a glob matches a path or a folder above it. Both are split at each "/".

    A wildcard does not match a hidden name.
    """
    if not patterns or not names:
        return not any(map(is_hidden, names)) and all(each == "**" for each in patterns)
    if patterns[0] == "**":
        deeper = not is_hidden(names[0]) and matches(names[1:], patterns)
        return deeper or matches(names, patterns[1:])
    visible = not is_hidden(names[0]) or is_hidden(patterns[0])
    return (
        visible and fnmatch.fnmatchcase(names[0], patterns[0]) and matches(names[1:], patterns[1:])
    )
