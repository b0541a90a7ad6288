"""Options for the HTTP server, and for publishing to Redis, pulling from it and the live graph."""

import os
import re
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlsplit

from reco.config.execution import DropLimit, Quiet
from reco.config.options import REQUIRED, Options, option
from reco.units import parse_bytes, parse_duration

_MAX_TTL_DAYS = 36500
_GLOB_TOKEN = re.compile(r"(?P<wild>[*?]|\[(?:\\.|[^\]\\])*\])|\\?(?P<literal>.)", re.DOTALL)


def redis_url(value: object) -> str:
    """Refuse what redis-py would read as another server or database. Never quotes the URL."""
    # Naming a variable keeps the password out of job files and the process list.
    if isinstance(value, str) and (variable := re.fullmatch(r"\$(\w+)", value)):
        value = os.environ.get(variable[1])
        if not value:
            raise ValueError(f"the environment variable {variable[1]} is not set.")
    form = "Write it like redis://:PASSWORD@HOST:6379/0, with rediss:// for TLS, or unix:///PATH."
    if not isinstance(value, str) or not value.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError(f"this is not a Redis URL. {form}")
    try:
        url = urlsplit(value)
        if url.scheme == "unix":
            clear = bool(url.path and not url.hostname)
        else:
            clear = bool(url.hostname and url.port != 0 and re.fullmatch(r"/?(\d+/?)?", url.path))
        if clear and "#" not in value and "@" not in url.query:
            return value
    except ValueError:
        pass
    raise ValueError(
        f"the URL's host, port or database is unclear. {form} "
        "In a password, write / as %2F, ? as %3F, # as %23, @ as %40 and [ as %5B."
    )


def _text(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"expected some text, got {value!r}.")
    value.encode()
    return value


def _lifetime(value: object) -> int:
    text = f"{value.total_seconds():f}" if isinstance(value, timedelta) else str(value)
    seconds = parse_duration(text) or parse_duration(f"{text}s")
    if seconds is None:
        raise ValueError(f"{value!r} is not a duration; write it like 3600, 90m, 36h or 7d.")
    if not 1 <= seconds <= timedelta(days=_MAX_TTL_DAYS).total_seconds():
        raise ValueError(f"{value!r} is not between 1s and {_MAX_TTL_DAYS}d.")
    return round(seconds)


def literal_ends(pattern: str) -> tuple[str, str]:
    """The text before and after a glob's wildcards. What they match is the user's id."""
    tokens = [token["literal"] for token in _GLOB_TOKEN.finditer(pattern)]
    wild = [position for position, literal in enumerate(tokens) if literal is None]
    if not wild or len(wild) != wild[-1] - wild[0] + 1:
        raise ValueError(
            f"{pattern!r} must have wildcards in exactly one place, where the user's id is, "
            "like 'likes:*' or 'user:*:likes'."
        )
    prefix, suffix = "".join(tokens[: wild[0]]), "".join(tokens[wild[-1] + 1 :])
    if "[" in (token[0] for token in _GLOB_TOKEN.finditer(pattern)):
        raise ValueError(f"{pattern!r} has a [ that is not closed. For a plain one, write \\[.")
    return prefix, suffix


def _pattern(value: object) -> str:
    literal_ends(_text(value))
    return str(value)


@dataclass(frozen=True, kw_only=True)
class OnRedis(Options):
    redis: str = option(
        REQUIRED,
        "The server, such as redis://HOST:6379/0, or '$NAME' to take it from the environment.",
        metavar="URL",
        parse=redis_url,
    )


@dataclass(frozen=True, kw_only=True)
class Named(OnRedis):
    name: str = option(REQUIRED, "Each list's key is NAME:ID.", metavar="NAME", parse=_text)


@dataclass(frozen=True, kw_only=True)
class Publish(Quiet, DropLimit, Named):
    ttl: int | None = option(
        None,
        "Let the lists expire after this long, such as 3600 or 36h. [default: never]",
        metavar="DURATION",
        parse=_lifetime,
    )


@dataclass(frozen=True, kw_only=True)
class Pull(OnRedis):
    match: str = option(
        REQUIRED,
        "The keys to read, with * where the user's id is, such as 'likes:*'.",
        metavar="PATTERN",
        parse=_pattern,
    )
    overwrite: bool = option(False, "Replace an existing file.")


@dataclass(frozen=True, kw_only=True)
class Serve(Quiet):
    host: str = option(
        "127.0.0.1",
        "The address to listen on. Any but loopback needs a token in RECO_TOKEN.",
        metavar="ADDRESS",
        parse=_text,
    )
    port: int = option(8000, "The port, or 0 for any free one.", minimum=0, maximum=65535)
    memory: int | None = option(
        None,
        "A result that needs more than this to answer live gives only its stored lists. "
        "[default: half of what is available]",
        metavar="SIZE",
        parse=parse_bytes,
    )
