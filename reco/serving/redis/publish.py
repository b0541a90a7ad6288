"""Write a result's lists to Redis, each replaced in one step.

A list is built in a draft key by plain ZADDs, so the server's memory limit applies and a long list
never blocks it. A script then renames the draft and records it in the name's ledger.
"""

import json
import math
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa

from reco.config.recipe import Recipe, is_same_recipe, recipe_of
from reco.config.serving import Publish
from reco.errors import InputError
from reco.progress import progress, record
from reco.serving.redis import wire
from reco.serving.redis.keys import Keys, shown
from reco.serving.redis.server import Server, connected
from reco.storage import buffers, files
from reco.storage.result_folder import ResultFolder
from reco.types import Array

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
    keys, recipe = Keys.named(settings.name), recipe_of(folder.manifest)
    if not folder.manifest.size["lists"]:
        raise InputError(
            f"{files.shown(folder.uri)} has no lists, so nothing was published, even with "
            "--max-drop off. Check the input of its job, and run that again."
        )
    with connected(settings.redis) as server:
        if not server.client.exists(keys.ledger):
            _refuse_taken_name(server, keys, folder)
        elif _holds_recipe(server, keys, recipe):
            old, where = _published_lists(server, keys), f"published as {settings.name!r}"
            settings.check_drop({"lists": old}, folder.manifest.size, where)
        run = begin(server, keys, settings.ttl)
        written, blocked, first_blocked = _write_lists(server, run, folder)
        removed = _remove_others(server, run)
        server.script("ledger", "finish")([keys.ledger], [run.token, json.dumps(recipe)])
    record(outcome="published", counts={"lists": written, "removed": removed})
    if blocked:
        raise InputError(
            f"Published {written:,} lists but not {blocked:,}, whose keys hold something that reco "
            f"did not write, or that has been changed since. The first is {shown(first_blocked)}. "
            "Delete those keys and publish again, or choose another --name."
        )
    return {"prefix": keys.list(b"").decode(), "lists": written, "removed": removed}


def _holds_recipe(server: Server, keys: Keys, recipe: Recipe) -> bool:
    """Whether the published lists were made with these settings, or the ledger does not tell."""
    if server.client.type(keys.ledger) != b"hash":
        return False  # `begin` refuses it.
    with suppress(ValueError):
        return is_same_recipe(json.loads(server.client.hget(keys.ledger, "recipe") or ""), recipe)
    return True


def _published_lists(server: Server, keys: Keys) -> int:
    """Counted by their keys, since some may have expired or been evicted."""
    count = cursor = 0
    while True:
        cursor, entries = server.client.hscan(keys.ledger, cursor, ":*", _KEYS_PER_CALL)
        if lists := [keys.list(field[1:]) for field in cast(dict[bytes, bytes], entries)]:
            count += server.client.exists(*lists)
        if not cursor:
            return count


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
                "published. Choose another --name, or delete the keys that are in the way. "
                f"If they are reco's, {shown(keys.ledger)} was deleted or evicted."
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
    for table in folder.tables([manifest.id_column, manifest.neighbour_column, "score", "rank"]):
        if manifest.job == "import":
            table = table.set_column(2, "score", buffers.from_numpy(_falling_scores(table)))
        for chunks in wire.chunk_batches(table.drop_columns("rank")):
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


def _falling_scores(table: pa.Table) -> Array:
    """Scores that Redis sorts as `rank` does, which in imported lists need not follow them.

    A score that is not below the one before it becomes the next double below that one.
    """
    scores, ranks = buffers.to_numpy(table["score"]).copy(), buffers.to_numpy(table["rank"])
    for at in (np.flatnonzero((scores[1:] >= scores[:-1]) & (ranks[1:] > 1)) + 1).tolist():
        while at < len(scores) and ranks[at] > 1 and scores[at] >= scores[at - 1]:
            scores[at] = math.nextafter(scores[at - 1], -math.inf)
            at += 1
    return scores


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
