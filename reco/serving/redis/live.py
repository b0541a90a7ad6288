"""A graph kept in Redis, which answers as `reco suggest` would at that moment."""

import math
import numbers
import re
from collections.abc import Sequence
from typing import Self, cast

from reco.config.options import names, pick, refuse_unknown
from reco.config.reading import EdgeFormat
from reco.config.serving import Named
from reco.errors import InputError
from reco.serving.redis.keys import INTEGER_ID, Keys
from reco.serving.redis.server import Server

Id = int | str
Argument = bytes | str | float

_INTEGER = re.compile(INTEGER_ID.encode())


class LiveGraph:
    """Weighted, directed edges under one name. Each call but `load` is atomic on the server.

    The first edge settles whether the graph's ids are integers or text. One object can serve many
    threads, and any number of processes can share a name.
    """

    def __init__(self, redis: str, name: str) -> None:
        settings = Named(redis=redis, name=name)
        self._keys = Keys.named(settings.name)
        self._server = Server(settings.redis)
        self._scripts = {
            script: self._server.script("graph", script) for script in ("link", "unlink", "suggest")
        }

    def link(self, a: Id, b: Id, weight: float = 1, both_ways: bool = False) -> None:
        """Add `weight` to the edge from `a` to `b`, and with `both_ways` to its reverse too."""
        if _finite("weight", weight) < 0:
            raise InputError(f"weight: {weight} is too small; the least is 0.")
        edges = _edges(a, b, both_ways)
        kind = "text" if isinstance(a, str) or isinstance(b, str) else "integer"
        text_id = next((id for id in map(_encoded, (a, b)) if not _INTEGER.fullmatch(id)), b"")
        self._call("link", list(edges), [kind, text_id, float(weight), *edges.values()])

    def unlink(self, a: Id, b: Id, both_ways: bool = False) -> None:
        """Remove the edge from `a` to `b`, whatever its weight, if it is there."""
        edges = _edges(a, b, both_ways)
        self._call("unlink", list(edges), list(edges.values()))

    def suggestions(self, id: Id, cutoff: float = 1, limit: int = 50) -> list[tuple[Id, float]]:
        """Up to `limit` (id, score) pairs that score above `cutoff`, best first, ties by id."""
        if isinstance(limit, bool) or not isinstance(limit, numbers.Integral) or limit < 1:
            raise InputError(f"limit: expected a whole number from 1, got {limit!r}.")
        node = _encoded(id)
        arguments: list[Argument] = [
            node,
            self._keys.edges(b""),
            _finite("cutoff", cutoff),
            int(limit),
        ]
        kind, *reply = self._call("suggest", [node], arguments)
        found = map(int if kind == b"integer" else bytes.decode, reply[::2])
        return list(zip(found, map(float, reply[1::2]), strict=True))

    def load(self, source: object, **options: object) -> int:
        """Store the edges of a file or frame, and return how many there are once repeats merge.

        The options are those of `reco.suggest` for reading: `from_column`, `to_column`,
        `weight_column`, `undirected`, `separator`, `no_header` and `encoding`. Each edge takes the
        file's weight and other edges stay, so an interrupted load can simply be run again.
        """
        # Here, so that an application that only links and asks never imports NumPy or Arrow.
        from reco.serving.redis import loading

        refuse_unknown(options, names(EdgeFormat))
        edges = loading.read_edges(source, pick(EdgeFormat, options))
        if len(edges):
            self._call("link", [], loading.id_kind(edges))
            with self._server.explaining():
                loading.store(self._server.client, self._keys, edges)
        return len(edges)

    def close(self) -> None:
        self._server.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, script: str, nodes: list[bytes], arguments: Sequence[Argument]) -> list[bytes]:
        keys = [self._keys.graph, *map(self._keys.edges, nodes)]
        with self._server.explaining():
            return cast(list[bytes], self._scripts[script](keys, arguments))


def _edges(a: Id, b: Id, both_ways: bool) -> dict[bytes, bytes]:
    """Source -> target. A self-loop is its own reverse, so it is there once."""
    source, target = _encoded(a), _encoded(b)
    return {source: target, target: source} if both_ways else {source: target}


def _encoded(id: object) -> bytes:
    if isinstance(id, bool) or not isinstance(id, str | numbers.Integral) or id == "":
        raise InputError(f"{id!r} cannot be an id: expected an integer or some text.")
    return id.encode() if isinstance(id, str) else b"%d" % int(id)


def _finite(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name}: expected a finite number, got {value!r}.")
    return float(value)
