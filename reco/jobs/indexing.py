"""The third stage: build the counting kernel's index, one file per shard."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.jobs import keys
from reco.jobs.exchange import Exchange, Shard
from reco.jobs.filters import FilterPlan
from reco.jobs.shards import Loaded, filtered, load_shard
from reco.kernels.index import build_index
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array

BUSIEST = 5


@dataclass(frozen=True)
class IndexTask:
    label: str
    shard: Shard
    filters: FilterPlan
    user_type_name: str
    uri: str


@dataclass(frozen=True)
class IndexShard:
    file: files.Stored
    cells: int


@dataclass(frozen=True)
class Census:
    """What the filters left, on the sharded side."""

    users: int
    repeats: int
    work: int
    busiest: list[tuple[int, str]]
    """The membership counts and ids of the users who cause the most work."""


@dataclass(frozen=True)
class Index:
    shards: tuple[IndexShard, ...]
    sizes: Array
    cells: Array
    """Per cause, the cells that its members fill."""
    census: Census


def index(exchange: Exchange, filters: FilterPlan, user_type: Any) -> Index:
    type_name = ids.type_name(user_type)
    checkpoints = exchange.stage(
        "index",
        index_shard,
        lambda label, shard, uri: IndexTask(label, shard, filters, type_name, uri),
    )
    member_offsets = cells = np.zeros(1, np.int64)
    for checkpoint in checkpoints:
        bundle = ArrayFile(checkpoint.written[0].uri)
        member_offsets = member_offsets + bundle.read("offsets")
        cells = cells + bundle.read("cells_per_cause")
    shards = tuple(IndexShard(r.written[0], r.facts["cells"]) for r in checkpoints)
    return Index(shards, np.diff(member_offsets), cells, total_census(checkpoints))


def index_shard(task: IndexTask) -> Checkpoint:
    loaded = filtered(load_shard(task.shard), task.filters.load())
    table, members = build_index(loaded.memberships, task.shard.causes)
    arrays = {
        "table": table,
        "offsets": narrowed(members.offsets),
        "first_cell": members.first_cell,
        "cell_count": members.cell_count,
        "cells_per_cause": narrowed(members.cells_per_cause()),
    }
    facts = {"cells": len(table), **census_facts(loaded, task.user_type_name)}
    return Checkpoint([write_arrays(task.uri, arrays)], facts)


def census_facts(loaded: Loaded, user_type_name: str) -> dict[str, Any]:
    lengths = loaded.memberships.lengths
    busiest = np.argpartition(lengths, -min(BUSIEST, len(lengths)))[-BUSIEST:]
    names = keys.names(loaded.users, busiest, ids.type_named(user_type_name))
    return {
        "users": len(lengths),
        "repeats": loaded.repeats,
        "work": int(lengths @ lengths),
        "busiest": list(zip(lengths.take(busiest).tolist(), names, strict=True)),
    }


def total_census(checkpoints: list[Checkpoint]) -> Census:
    users, repeats, work = (
        sum(r.facts[n] for r in checkpoints) for n in ("users", "repeats", "work")
    )
    busiest = [(count, name) for r in checkpoints for count, name in r.facts["busiest"]]
    return Census(users, repeats, work, sorted(busiest, reverse=True)[:BUSIEST])
