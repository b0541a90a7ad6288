"""`reco import`: rows of (id, id, score) from elsewhere, ranked and written as a result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from reco.config.importing import Import
from reco.engine.checkpoints import Checkpoint
from reco.engine.delivery import deliver, refuse_repeated_names
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.columns import Column
from reco.inputs.source import Input, open_input
from reco.kernels.matrices import LARGEST_WEIGHT, TopN
from reco.kernels.narrow import sort_with
from reco.kernels.ragged import run_starts
from reco.matrix.scan import Roles, Scan, scan
from reco.matrix.shards import Shard, read_shard
from reco.matrix.shuffle import Shuffle
from reco.progress import answer
from reco.storage import files, ids, keys
from reco.storage.manifest import Part
from reco.storage.parts import part_name
from reco.types import IdType, Source
from reco.units import counted

_UNNAMED = {
    "causes": ("cause_id", "similar_cause_id"),
    "users": ("user_id", "similar_user_id"),
    "recommendations": ("user_id", "cause_id"),
}
_GUARDED = "^'[-+=@]"
_PART_BYTES_PER_ROW = 50
"""Counted as wider keys, so that shards leave room for building their parts."""


@dataclass(frozen=True)
class ImportTask:
    shard: Shard
    uri: str
    names: tuple[str, str]
    id_types: dict[str, IdType]

    @property
    def label(self) -> str:
        return self.shard.label


def import_job(source: Source, settings: Import) -> Job:
    return Job(
        "import", asdict(settings), partial(_open, source, settings), partial(_rank, settings)
    )


def _open(source: Source, settings: Import) -> Input:
    """The owner of a list has the role `user`, and its entries `item`."""

    def with_score(chosen: str) -> Input:
        columns = [
            Column("user", "id", settings.from_column, None, 1, "--from-column"),
            Column("item", "id", settings.to_column, None, 2, "--to-column"),
            Column("weight", "weight", chosen, None, None, "--score-column"),
        ]
        return open_input(source, columns, settings)

    if settings.score_column:
        return with_score(settings.score_column)
    try:
        return with_score("score")
    except InputError:  # Any other fault comes up again.
        opened = with_score("3")
    third = opened.names["weight"]
    if third.casefold() in ("rank", "position") or list(opened.names.values()).count(third) > 1:
        raise InputError(
            f"The third column is {third!r}, which is no score: the best entry must have the "
            "highest. Choose a column of scores with --score-column."
        )
    return opened


def _rank(settings: Import, run: Run, source: Input) -> Outcome | None:
    owner, listed = source.names["user"], source.names["item"]
    names = _UNNAMED[settings.of] if (owner, listed) == ("user", "item") else (owner, listed)
    refuse_repeated_names(*names)
    scanned = scan(run, source, Roles("item", "user", ("weight",)))
    if run.dry:
        answer(f"rows          {scanned.rows:,} ({scanned.skipped:,} skipped)")
        return None
    if settings.of != "recommendations":
        id_type = ids.common_type(scanned.id_types.values())
        scanned = scanned.retyped(dict.fromkeys(scanned.id_types, id_type))
    shuffle = Shuffle(run, replace(scanned, key_bytes=scanned.key_bytes + _PART_BYTES_PER_ROW))

    def task(shard: Shard, _: str) -> ImportTask:
        uri = files.join(run.staged, part_name(shard.number))
        return ImportTask(shard, uri, names, scanned.id_types)

    facts = [checkpoint.facts for checkpoint in shuffle.stage("rank", rank_shard, task)]
    parts = [Part(**each["part"]) for each in facts]
    counts = {
        "rows_read": scanned.rows + scanned.skipped,
        "rows_skipped": scanned.skipped,
        "rows_merged": scanned.rows - sum(part.rows for part in parts),
        "users": sum(part.lists for part in parts),
        "causes": len(scanned.catalogue),
    }
    used = (
        f"Ranked the {names[1]} of each {names[0]} by {source.names['weight']}. "
        f"The lists name {counts['causes']:,} different ids."
    )
    longest = {"top": max(each["longest"] for each in facts)}
    owner_type, warnings = scanned.id_types["user"], _warnings(scanned, facts, settings)
    return Outcome(names[0], owner_type, names[1], counts, parts, used, longest, warnings)


def _warnings(scanned: Scan, facts: Sequence[dict[str, Any]], settings: Import) -> list[str]:
    warnings = []
    if not keys.is_integer(scanned.catalogue):
        guarded = scanned.catalogue.filter(pc.match_substring_regex(scanned.catalogue, _GUARDED))
        if len(guarded):
            warnings.append(
                f"The id {guarded[0].as_py().decode(errors='replace')!r} was kept with its "
                "apostrophe. `reco export` adds one for spreadsheets, but not with --pairs or to "
                "a .jsonl file."
            )
    if settings.of != "recommendations":
        if not any(each["owners_listed"] for each in facts):
            warnings.append(
                "No id that has a list is in any list. If these are each user's recommendations, "
                "add --of recommendations."
            )
        if selves := sum(each["selves"] for each in facts):
            warnings.append(f"In {counted(selves, 'list')}, the list's own id is an entry.")
    return warnings


def rank_shard(task: ImportTask) -> Checkpoint:
    rows, catalogue = read_shard(task.shard), task.shard.catalogue.load()
    pairs, values = sort_with(rows.pairs, rows.values)
    scores = values["weight"] + np.float64(0)
    owners, columns = pairs >> rows.packing.cause_bits, rows.packing.causes(pairs)
    if scores.max(initial=0) > LARGEST_WEIGHT:
        raise InputError(f"A score is {scores.max():g}. Scale them to {LARGEST_WEIGHT:g} or less.")
    is_new = run_starts(pairs)
    if len(clashes := np.flatnonzero(~is_new & run_starts(scores))[:1]):
        [owner] = ids.spelled(ids.from_keys(rows.keys_of(owners[clashes]), task.id_types["user"]))
        [entry] = keys.names(catalogue, columns[clashes], task.id_types["item"])
        raise InputError(f"The list of {owner!r} has {entry!r} twice, with two scores. Keep one.")

    owners, columns, scores = owners[is_new], columns[is_new], scores[is_new]
    order, starts = np.lexsort((-scores, owners)), np.flatnonzero(run_starts(owners))
    lengths = np.diff(starts, append=len(owners))
    lists = TopN(lengths, columns, scores, columns).with_entries(lengths, order)
    owner_keys = rows.keys_of(owners.take(starts))
    owner_ids = ids.from_keys(owner_keys, task.id_types["user"])
    listed_ids = ids.from_keys(catalogue, task.id_types["item"])
    written = deliver(task.uri, lists, task.names, owner_ids, listed_ids, {})
    facts = {"part": written.facts, "longest": int(lengths.max(initial=0))}
    if task.id_types["user"] == task.id_types["item"]:
        as_entries = keys.positions(catalogue, owner_keys)
        facts["owners_listed"] = int(np.count_nonzero(as_entries >= 0))
        facts["selves"] = int(np.count_nonzero(as_entries.repeat(lengths) == columns))
    return replace(written, facts=facts)
