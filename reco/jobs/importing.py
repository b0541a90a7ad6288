"""`reco import`: rows of (id, id, score) from elsewhere, ranked and written as a result."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from reco.config.jobs import Import
from reco.engine.ranges import WrittenPart, deliver, part_uri, refuse_repeated_names
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.batches import Batch
from reco.inputs.columns import Column
from reco.inputs.csv.delimited import TextSpan
from reco.inputs.id_values import FORMULA
from reco.inputs.source import Input, open_input
from reco.kernels.matrices import LARGEST_WEIGHT, TopN
from reco.kernels.narrow import sort_with
from reco.kernels.ragged import run_starts, spans
from reco.matrix.rewritten import rewritten
from reco.matrix.scan import Roles, scan
from reco.matrix.shuffle import Shard, Shuffle, read_shard
from reco.progress import answer, say
from reco.storage import ids, keys
from reco.types import IdType, Source
from reco.units import counted

_UNNAMED = {
    "causes": ("cause_id", "similar_cause_id"),
    "users": ("user_id", "similar_user_id"),
    "recommendations": ("user_id", "cause_id"),
}
_SCORES = ("score", "similarity")
_RANKS = ("rank", "position", "ranking", "rnk", "rn", "row_number", "pos")
"""Names of a column whose lowest value is the best. Only the first two are looked for."""
_ENOUGH_TO_TELL = 100
"""In fewer rows, as in a few lists made by hand, owners and entries may well be apart."""
_PART_BYTES_PER_ROW = 50
"""Counted as wider keys, so that shards leave room for building their parts."""


@dataclass(frozen=True)
class _Ranked:
    written: WrittenPart
    longest: int
    owners_listed: int
    """Owners that are in some list themselves."""
    own_entries: int
    """Entries that were left out for being their list's own id."""


def import_job(source: Source, settings: Import) -> Job:
    told = settings.of or _kind_by_header(source, settings)
    settings = replace(settings, of=told or "causes")
    rank = partial(_rank, settings, told is None)
    return Job("import", asdict(settings), partial(_open, source, settings), rank)


def _kind_by_header(
    source: Source, settings: Import
) -> Literal["causes", "users", "recommendations"] | None:
    """What the lists are, if their columns are named as those of a result."""
    names = _open(source, settings).names
    owner, listed = names["user"], names["item"]
    if owner == "group" and listed != "similar_group":
        return "recommendations"  # Best sellers, whose owners are no items either.
    if listed in (f"similar_{owner}", "suggested_id"):
        return "users" if owner == "user_id" else "causes"
    with suppress(InputError):
        because = Column("because", "text", "because", None, None, "--of")
        open_input(source, [*_id_columns(settings), because], settings)
        return "recommendations"
    is_for_owners = owner == "group" or (owner, listed) == _UNNAMED["recommendations"]
    return "recommendations" if is_for_owners else None


def _id_columns(settings: Import) -> list[Column]:
    """The owner of a list has the role `user`, and its entries `item`."""
    return [
        Column("user", "id", settings.from_column, None, 1, "--from-column"),
        Column("item", "id", settings.to_column, None, 2, "--to-column"),
    ]


def _open(source: Source, settings: Import) -> Input:
    """With the role `rank`, `score` or both, as the options and the header say."""

    def with_columns(**chosen: str | None) -> Input:
        values = [
            Column(role, "score", name, None, None, "--score-column")
            for role, name in chosen.items()
            if name
        ]
        return open_input(source, _id_columns(settings) + values, settings)

    def first_present(names: tuple[str, ...]) -> str | None:
        for name in names:
            with suppress(InputError):  # Any other fault comes up again below.
                with_columns(score=name)
                return name
        return None

    if not settings.score_column:
        score, rank = first_present(_SCORES), first_present(_RANKS[:2])
        if score or rank:
            return with_columns(score=score, rank=rank)
    opened = with_columns(score=(chosen := settings.score_column or "3"))
    name = opened.names["score"]
    if list(opened.names.values()).count(name) > 1:
        raise InputError(f"{name!r} holds ids, and is no score. Choose one with --score-column.")
    return with_columns(rank=chosen) if name.casefold() in _RANKS else opened


def _without_guards(_piece: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Take off the apostrophe that `reco export` put before text like a formula."""
    for batch in batches:
        arrays = dict(batch.arrays)
        for role in ("user", "item"):
            if batch.rows and ids.is_text(arrays[role].type):
                arrays[role] = pc.replace_substring_regex(arrays[role], f"^'({FORMULA[1:]})", r"\1")
        yield replace(batch, arrays=arrays)


def _rank(settings: Import, is_assumed: bool, run: Run, source: Input) -> Outcome | None:
    """`is_assumed` says that neither the user nor the header told what the lists are."""
    owner, listed = source.names["user"], source.names["item"]
    names = _UNNAMED[str(settings.of)] if (owner, listed) == ("user", "item") else (owner, listed)
    refuse_repeated_names(*names)
    values = tuple(role for role in ("rank", "score") if role in source.names)
    if len(values) == 2 and isinstance(source.pieces[0].spans[0], TextSpan):  # As an export.
        source = rewritten(source, _without_guards)
    scanned = scan(run, source, Roles("item", "user", values))
    if run.dry:
        answer(f"rows          {scanned.rows:,} ({scanned.skipped:,} skipped)")
        return None
    if settings.of != "recommendations":
        id_type = ids.common_type(scanned.id_types.values())
        scanned = scanned.retyped(dict.fromkeys(scanned.id_types, id_type))
    shuffle = Shuffle(run, replace(scanned, key_bytes=scanned.key_bytes + _PART_BYTES_PER_ROW))

    rank = partial(_rank_shard, names, scanned.id_types, settings.of != "recommendations")
    ranked = shuffle.map("rank", rank, partial(part_uri, run))
    parts, own_entries = [r.written.part for r in ranked], sum(r.own_entries for r in ranked)
    if is_assumed:
        _check_one_kind(names[0], ranked, scanned.rows)
    if own_entries:
        say(f"Left out {counted(own_entries, 'row')} where an id is listed as similar to itself.")
    counts = {
        "rows_read": scanned.rows + scanned.skipped,
        "rows_skipped": scanned.skipped,
        "rows_merged": scanned.rows - own_entries - sum(part.rows for part in parts),
        "users": sum(part.lists for part in parts),
        "causes": len(scanned.catalogue),
    }
    used = (
        f"Ranked the {names[1]} of each {names[0]} by {source.names[values[0]]}. "
        f"The lists name {counts['causes']:,} different ids."
    )
    longest: dict[str, float] = {"top": max(each.longest for each in ranked)}
    return Outcome(names[0], scanned.id_types["user"], names[1], counts, parts, used, longest)


def _check_one_kind(owner: str, ranked: list[_Ranked], rows: int) -> None:
    """Refuse lists that were assumed to be of similar ones, and look like lists for each user.

    Tools that list an id as similar to itself do so in most lists. In a few, it is more likely a
    user and an item that share a number, and that row must not be left out.
    """
    own, lists = sum(r.own_entries for r in ranked), sum(r.written.part.lists for r in ranked)
    if rows >= _ENOUGH_TO_TELL and not any(each.owners_listed for each in ranked):
        doubt = f"No {owner} that has a list is in any list"
    elif 0 < 2 * own < lists:
        doubt = f"The list's own id is in {own:,} of {lists:,} lists"
    else:
        return
    raise InputError(
        f"{doubt}, so these may be lists for each user. Say which they are, with "
        "--of recommendations, --of causes or --of users."
    )


def _rank_shard(
    names: tuple[str, str], id_types: dict[str, IdType], one_kind: bool, shard: Shard, uri: str
) -> _Ranked:
    """By any given rank, then by score. Rows with a rank alone score 1 ÷ their place."""
    rows, catalogue = read_shard(shard), shard.catalogue.load()
    pairs, values = sort_with(rows.pairs, rows.values)
    ranks, scores = (values.get(name, np.zeros(len(pairs))) + 0.0 for name in ("rank", "score"))
    owners, columns = pairs >> rows.packing.item_bits, rows.packing.items(pairs)
    if (largest := np.abs(scores).max(initial=0)) > LARGEST_WEIGHT:
        raise InputError(f"A score is {largest:g}. Scale them to {LARGEST_WEIGHT:g} or less.")
    is_new = run_starts(pairs)
    if len(clashes := np.flatnonzero(~is_new & (run_starts(scores) | run_starts(ranks)))[:1]):
        [owner] = ids.spelled(ids.from_keys(rows.keys_of(owners[clashes]), id_types["user"]))
        [entry] = keys.names(catalogue, columns[clashes], id_types["item"])
        raise InputError(f"The list of {owner!r} has {entry!r} twice, and differently. Keep one.")

    is_first = run_starts(owners)
    owner_keys, owners = rows.keys_of(owners[is_first]), is_first.cumsum() - 1
    as_entries = keys.positions(catalogue, owner_keys) if one_kind else np.full(len(owner_keys), -1)
    kept = np.flatnonzero(is_new & (as_entries.take(owners) != columns))
    order = kept.take(np.lexsort((-scores.take(kept), ranks.take(kept), owners.take(kept))))
    lengths = np.bincount(owners.take(kept), minlength=len(owner_keys))
    lists = TopN(lengths, columns, scores, columns).with_entries(lengths, order)
    if "score" not in values:
        lists = replace(lists, scores=1 / spans(np.ones_like(lengths), lengths))
    owner_ids = ids.from_keys(owner_keys, id_types["user"])
    return _Ranked(
        deliver(uri, lists, names, owner_ids, ids.from_keys(catalogue, id_types["item"]), {}),
        int(lengths.max(initial=0)),
        int(np.count_nonzero(as_entries >= 0)),
        int(is_new.sum()) - len(kept),
    )
