"""The key layout: a stored format, which docs/redis.md describes for readers in other languages.

In a name, `%` is written `%25` and `:` is written `%3A`. Ids are never changed. So a key's first
colon always ends its name, and `%` followed by a letter marks a key that can be nobody's list.
"""

from dataclasses import dataclass

LAYOUT_VERSION = 1
INTEGER_ID = "0|-?[1-9][0-9]*"


@dataclass(frozen=True)
class Keys:
    """Every key of one name."""

    stem: bytes

    @classmethod
    def named(cls, name: str) -> "Keys":
        return cls(name.replace("%", "%25").replace(":", "%3A").encode())

    def list(self, id: bytes) -> bytes:
        return self.stem + b":" + id

    @property
    def ledger(self) -> bytes:
        """A hash: `format`, `run`, `sequence`, `recipe`, and a field `:ID` for each list."""
        return self.stem + b"%lists"

    def draft(self, run: bytes) -> bytes:
        """Where one run builds each list before it takes the old one's place."""
        return self.stem + b"%draft:" + run

    @property
    def graph(self) -> bytes:
        """A hash: `format`, and `ids`, which is `integer` or `text`."""
        return self.stem + b"%graph"

    def edges(self, id: bytes) -> bytes:
        return self.stem + b"%edges:" + id


def shown(key: bytes) -> str:
    """Quoted, with control characters escaped, for a message."""
    return repr(key.decode(errors="backslashreplace"))
