"""Write a result's lists to Redis, each replaced in one step.

A list is built in a draft key by plain ZADDs, so the server's memory limit applies and a long list
never blocks it. A script then renames the draft and records it in the name's ledger.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from reco.config.serving import Publish
from reco.errors import InputError
from reco.progress import progress, record
from reco.serving import wire
from reco.serving.keys import Keys, shown
from reco.serving.server import Server, connected
from reco.storage import buffers
from reco.storage.result_folder import ResultFolder

_KEYS_PER_CALL = 500


@dataclass(frozen=True)
class Run:
    """One attempt to publish. Only the latest to begin under a name may write."""

    keys: Keys
    token: bytes
    ttl: bytes
    replace_sha: bytes

    @property
    def draft(self) -> bytes:
        return self.keys.draft(self.token)


def publish(folder: ResultFolder, settings: Publish) -> dict[str, Any]:
    keys = Keys.named(settings.name)
    with connected(settings.redis) as server:
        if not server.client.exists(keys.ledger):
            _refuse_taken_name(server, keys, folder)
        else:
            where = f"published as {settings.name!r}"
            settings.check_drop(_published_size(server, keys), folder.manifest.size, where)
        run = begin(server, keys, settings.ttl)
        written, blocked, first_blocked = _write_lists(server, run, folder)
        removed = _remove_others(server, run)
        server.script("ledger", "finish")([keys.ledger], [run.token, run.ttl])
    record(outcome="published", counts={"lists": written, "removed": removed})
    if blocked:
        raise InputError(
            f"Published {written:,} lists but not {blocked:,}, whose keys hold something that reco "
            f"did not write, or that has been changed since. The first is {shown(first_blocked)}. "
            "Delete those keys and publish again, or choose another --name."
        )
    return {"prefix": keys.list(b"").decode(), "lists": written, "removed": removed}


def _published_size(server: Server, keys: Keys) -> dict[str, int]:
    """Counted in the lists themselves, since some may have expired or been evicted."""
    size, cursor = {"lists": 0, "rows": 0}, 0
    while server.client.type(keys.ledger) == b"hash":  # If not, `begin` says what is wrong.
        cursor, entries = server.client.hscan(keys.ledger, cursor, ":*", _KEYS_PER_CALL)
        pipeline = server.client.pipeline(transaction=False)
        for field in cast(dict[bytes, bytes], entries):
            pipeline.zcard(keys.list(field[1:]))
        lengths = [n for n in pipeline.execute(raise_on_error=False) if isinstance(n, int) and n]
        size = {"lists": size["lists"] + len(lengths), "rows": size["rows"] + sum(lengths)}
        if not cursor:
            break
    return size


def _refuse_taken_name(server: Server, keys: Keys, folder: ResultFolder) -> None:
    """Stop a first publish before it mixes lists in with another application's keys."""
    for table in folder.tables([folder.manifest.id_column, "rank"]):
        is_first = buffers.from_numpy(buffers.to_numpy(table["rank"]) == 1)
        for batch in table.filter(is_first).to_batches(_KEYS_PER_CALL):
            wanted = [keys.list(id) for id in wire.id_bytes(batch.column(0))]
            if wanted and server.client.exists(*wanted):
                _refuse_first_present(server, keys, wanted)


def _refuse_first_present(server: Server, keys: Keys, wanted: list[bytes]) -> None:
    for key in wanted:
        found = cast(bytes, server.client.type(key)).decode()
        # With a ledger by now, the key is the work of another first publish.
        if found != "none" and not server.client.exists(keys.ledger):
            raise InputError(
                f"The key {shown(key)} holds a {found} that reco did not write, so nothing was "
                "published. Choose another --name, or delete the keys that are in the way."
            )


def begin(server: Server, keys: Keys, ttl: int | None) -> Run:
    sha = server.client.script_load(server.script("ledger", "replace").script)
    run = Run(keys, secrets.token_hex(6).encode(), b"%d" % (ttl or 0), sha.encode())
    server.script("begin")([keys.ledger, run.draft], [run.token])
    return run


def commands(run: Run, folder: ResultFolder) -> Iterator[wire.Batch[dict[int, bytes]]]:
    """Every command that writes a list. A batch's tag maps each `replace`'s position to its id."""
    draft = run.draft
    head = b"*11\r\n" + b"".join(
        map(wire.bulk, [b"EVALSHA", run.replace_sha, b"3", run.keys.ledger, draft])
    )
    shared = wire.bulk(run.token) + wire.bulk(run.ttl)
    drafted: bytes | None = None
    sequence = length = 0

    def replace(id: bytes) -> bytes:
        rest = map(wire.bulk, (b"%d" % sequence, b"%d" % length, b":" + id))
        return b"".join([head, wire.bulk(run.keys.list(id)), shared, *rest])

    manifest = folder.manifest
    for table in folder.tables([manifest.id_column, manifest.neighbour_column, "score"]):
        for chunks in wire.chunk_batches(table):
            batch: wire.Batch[dict[int, bytes]] = wire.Batch([], {})
            for chunk in chunks:
                if drafted is not None and chunk.owner != drafted:
                    batch.tag[len(batch.commands)] = drafted
                    batch.commands.append(replace(drafted))
                    sequence, length = sequence + 1, 0
                batch.commands.append(chunk.zadd(draft))
                drafted, length = chunk.owner, length + chunk.count
            yield batch
    if drafted is not None:
        yield wire.Batch([replace(drafted)], {0: drafted})


def _write_lists(server: Server, run: Run, folder: ResultFolder) -> tuple[int, int, bytes]:
    """Counts of the lists written and of those blocked by other keys, and the first such key."""
    from redis import RedisError

    written, blocked, first_blocked = 0, 0, b""
    try:
        with progress("publish", folder.manifest.size["lists"]) as advance:
            for replaced, replies in wire.pipelined(server.client, commands(run, folder)):
                refused = [id for position, id in replaced.items() if not replies[position]]
                if refused and not blocked:
                    first_blocked = run.keys.list(refused[0])
                written, blocked = written + len(replaced) - len(refused), blocked + len(refused)
                advance(len(replaced))
    finally:
        # If the server is gone, the name's next publish removes the draft.
        with suppress(RedisError):
            server.client.unlink(run.draft)
    return written, blocked, first_blocked


def _remove_others(server: Server, run: Run) -> int:
    remove, keys = server.script("ledger", "remove"), run.keys
    cursor = removed = 0
    while True:
        cursor, entries = server.client.hscan(keys.ledger, cursor, ":*", _KEYS_PER_CALL)
        pairs = cast(dict[bytes, bytes], entries).items()
        if fields := [field for field, entry in pairs if not entry.endswith(run.token)]:
            lists = [keys.list(field[1:]) for field in fields]
            removed += remove([keys.ledger, *lists], [run.token, *fields])
        if not cursor:
            return removed
