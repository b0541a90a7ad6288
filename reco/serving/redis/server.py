"""A Redis server, its scripts, and its failures in words that hold no password."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import TYPE_CHECKING

from reco.errors import InputError, RecoError, RunError
from reco.serving.redis.keys import LAYOUT_VERSION

# redis-py is optional, so it is imported only once a server is used.
if TYPE_CHECKING:
    from redis.commands.core import Script

_CONNECT_SECONDS = 10
_REPLY_SECONDS = 60
_CONNECTIONS = 100
_REFUSAL = "RECO "


class Server:
    """Connects on first use. `url` has passed `config.serving.redis_url`."""

    def __init__(self, url: str) -> None:
        try:
            import redis
        except ImportError:
            raise InputError("This needs redis-py: pip install 'reco-dask[redis]'") from None
        defaults = {
            "socket_connect_timeout": _CONNECT_SECONDS,
            "socket_timeout": _REPLY_SECONDS,
            # Further threads wait their turn, which the two limits above keep from being endless.
            "max_connections": _CONNECTIONS,
            "timeout": None,
        }
        try:
            given = redis.connection.parse_url(url)
            # A pool made this way never retries, which would add a link's weight twice.
            pool = redis.BlockingConnectionPool(
                **{**defaults, **given, "protocol": 2, "decode_responses": False}
            )
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError):
            # The parser's own words could quote part of a password.
            raise InputError(
                "--redis: redis-py does not accept the options after the URL's '?'."
            ) from None
        self.client = redis.Redis.from_pool(pool)
        self.address: str = given.get("path") or f"{given['host']}:{given.get('port', 6379)}"

    def script(self, *names: str) -> "Script":
        """The files lua/NAME.lua as one script, which is called with `keys` and `args`."""
        folder = files("reco.serving.redis") / "lua"
        sources = [(folder / f"{name}.lua").read_text("utf-8") for name in ("layout", *names)]
        return self.client.register_script(f"local LAYOUT = {LAYOUT_VERSION}\n" + "".join(sources))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        from redis import RedisError

        try:
            yield
        except RedisError as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> RecoError:
        from redis import exceptions

        at, said = f"Redis at {self.address}", str(error)
        if said.startswith(_REFUSAL):
            # Some servers append the script's hash and line after the closing mark.
            status, _, words = said.removeprefix(_REFUSAL).rpartition("\t")[0].partition(" ")
            return (InputError if status == "input" else RunError)(f"{at}: {words}")
        if isinstance(
            error, exceptions.AuthenticationError | exceptions.AuthenticationWrongNumberOfArgsError
        ):
            return InputError(
                f"{at} refused the login: the password is wrong, missing or not wanted. "
                "Give it as redis://:PASSWORD@HOST:PORT, or redis://USER:PASSWORD@HOST:PORT."
            )
        if isinstance(error, exceptions.BusyLoadingError):
            return RunError(f"{at} is still loading its data. Try again when it has finished.")
        if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
            return RunError(
                f"Cannot reach {at}: {said.rstrip('.')}. Check the URL, and that the server is up."
            )
        # Redis 6 wraps an error raised inside a script, so these go by their words, not class.
        if "maxmemory" in said:
            return RunError(
                f"{at} is out of memory: it has reached its maxmemory. Nothing is half-written. "
                "Raise the limit or free some memory, and try again."
            )
        if "read only replica" in said:
            return InputError(f"{at} is a read-only replica. Give the URL of its primary.")
        if "WRONGTYPE" in said:
            return InputError(
                f"{at} has a key of the wrong type where reco expects a set or a sorted set. "
                "Move it, or choose another name."
            )
        if "same slot" in said:
            return InputError(
                f"{at} is part of a Redis Cluster, where all of a name's keys must share a slot. "
                "Put the name in braces, like {similar}."
            )
        if isinstance(error, exceptions.AskError) or said.startswith("MOVED "):
            return InputError(
                f"{at} is part of a Redis Cluster, and this name's slot is on "
                f"{said.rpartition(' ')[2]}. Give that node's URL."
            )
        return RunError(f"{at} answered: {said}")


@contextmanager
def connected(url: str) -> Iterator[Server]:
    server = Server(url)
    with server.explaining(), server.client:
        yield server
