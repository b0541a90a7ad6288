"""Walk the keys that match a pattern, and their members, in batches of bounded size."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from reco.config.serving import literal_ends
from reco.errors import InputError
from reco.progress import progress, say
from reco.serving.redis.keys import shown
from reco.serving.redis.server import Server

SCAN_COUNT = 500
BATCH_BYTES = 32 << 20
_PYTHON_BYTES_PER_ROW = 100
_LONGEST_KEPT_WHOLE = 32
_SCAN_COMMANDS = {b"set": "SSCAN", b"zset": "ZSCAN"}

Scores = dict[bytes, float | None]
"""Member -> score, which is None in a plain set."""


class Page(NamedTuple):
    """Some of one user's causes. None of them is in another page."""

    user: bytes
    scores: Scores
    is_first: bool


@dataclass
class _SetScan:
    """How far one key has been read."""

    key: bytes
    command: str
    cursor: int = 0
    seen: set[bytes] = field(default_factory=set)
    has_rows: bool = False

    def advance(self, cursor: int, found: list[bytes] | list[tuple[bytes, float]]) -> Scores:
        """The members of a reply that no earlier reply had."""
        scores: Scores = dict(found) if self.command == "ZSCAN" else dict.fromkeys(found)  # type: ignore[arg-type]
        if self.cursor or cursor:
            scores = {id: score for id, score in scores.items() if _is_new(id, self.seen)}
        self.cursor = cursor
        return scores


def pages(server: Server, pattern: str) -> Iterator[list[Page]]:
    """Every membership once, less those with an empty id, in batches of about `BATCH_BYTES`."""
    prefix, suffix = (len(end.encode()) for end in literal_ends(pattern))
    skipped = 0
    for replies in _replies(server, pattern):
        batch = []
        for scan, scores in replies:
            user = scan.key[prefix : len(scan.key) - suffix]
            if not user:
                skipped += len(scores)
                continue
            if b"" in scores:
                skipped += 1
                del scores[b""]
            if scores:
                batch.append(Page(user, scores, not scan.has_rows))
                scan.has_rows = True
        yield batch
    if skipped:
        say(f"Skipped {skipped:,} rows with an empty id.")


def _replies(server: Server, pattern: str) -> Iterator[list[tuple[_SetScan, Scores]]]:
    """One round trip at a time, which asks each of several keys for its next members.

    Redis cannot limit a reply's bytes. So the first trip asks one key, and each later one as many
    as would fit if all sent a full reply of the longest id seen so far.
    """
    pipeline = server.client.pipeline(transaction=False)
    width, longest_member = 1, 0
    for keys in _matching_keys(server, pattern):
        waiting = deque(_scans(server, keys))
        longest_key = max(map(len, keys), default=0)
        while waiting:
            asked = [waiting.popleft() for _ in range(min(width, len(waiting)))]
            for scan in asked:
                pipeline.execute_command(scan.command, scan.key, scan.cursor, "COUNT", SCAN_COUNT)
            found = [
                (scan, scan.advance(*reply))
                for scan, reply in zip(asked, pipeline.execute(), strict=True)
            ]
            # Unfinished keys go first, so that few sets of seen members are held at once.
            waiting.extendleft(scan for scan in asked if scan.cursor)
            lengths = (max(map(len, scores), default=0) for _, scores in found)
            longest_member = max(longest_member, *lengths)
            row_bytes = longest_key + longest_member + _PYTHON_BYTES_PER_ROW
            width = max(1, BATCH_BYTES // (SCAN_COUNT * row_bytes))
            yield found


def _matching_keys(server: Server, pattern: str) -> Iterator[list[bytes]]:
    seen: set[bytes] = set()
    cursor = percent = 0
    with progress("pull", 100) as advance:
        while True:
            cursor, keys = server.client.scan(cursor, pattern, SCAN_COUNT)
            yield [key for key in cast(list[bytes], keys) if _is_new(key, seen)]
            # The cursor counts through the table with its bits reversed.
            reached = int(f"{cursor:064b}"[::-1], 2) * 100 >> 64 if cursor else 100
            advance(max(reached - percent, 0))
            percent = max(reached, percent)
            if not cursor:
                return


def _is_new(name: bytes, seen: set[bytes]) -> bool:
    """A scan repeats names when the server resizes its table. Long ones are noted by a hash."""
    if len(name) > _LONGEST_KEPT_WHOLE:
        name = hashlib.blake2b(name, digest_size=_LONGEST_KEPT_WHOLE + 1).digest()
    if name in seen:
        return False
    seen.add(name)
    return True


def _scans(server: Server, keys: list[bytes]) -> Iterator[_SetScan]:
    """One for each key that still exists."""
    pipeline = server.client.pipeline(transaction=False)
    for key in keys:
        pipeline.type(key)
    for key, found in zip(keys, pipeline.execute(), strict=True):
        if found in _SCAN_COMMANDS:
            yield _SetScan(key, _SCAN_COMMANDS[found])
        elif found != b"none":
            raise InputError(
                f"The key {shown(key)} holds a {found.decode()}, and pull reads only sets and "
                "sorted sets. Narrow --match so that it leaves this key out."
            )
