"""`--measure after` and `before`, from an index by user that has kept its rows."""

from functools import partial

import numpy as np

from reco.config.similar import Similar
from reco.engine.partition_plan import working_bytes
from reco.engine.stages import Run
from reco.inputs.columns import LEFT, RIGHT
from reco.jobs.similar.plan import ListPlan, product_plan
from reco.kernels.allowed import Allowed
from reco.kernels.ragged import sum_by_row
from reco.kernels.steps import StepKernel, find_followers
from reco.kernels.sum import MeasureKernel, Numbering
from reco.limits import limits
from reco.matrix.gather import Gather, PaddedShard, ShardedMatrix
from reco.matrix.index import Index
from reco.matrix.item_queries import ItemQueries
from reco.matrix.shard_totals import add_up_shards
from reco.matrix.user_matrix import UserMatrix
from reco.storage import files
from reco.storage.array_files import narrowed
from reco.types import Array

_SECONDS_PER_ROW = 1.5e-7


def plan_in_order(run: Run, index: Index, settings: Similar, allowed: Allowed) -> ListPlan:
    items, seconds = len(index.sizes), index.scanned.rows * _SECONDS_PER_ROW
    find = partial(_find_followers, settings.window, settings.measure == "before", items)
    table = ShardedMatrix.of(run.map("steps", find, index.shards, seconds=seconds), items)
    totals = add_up_shards(run, "step-totals", table.shards, ["entries", "cells"], items)
    leaders = ItemQueries(table, totals["entries"], totals["cells"], one_sided=False, alpha=None)
    gather = Gather.plan(run, "compare", table, working_bytes(run.plan, index.catalogue))
    kernel_of = partial(_kernel, index.right_sizes, settings, allowed)
    return product_plan(gather, kernel_of, leaders, settings.top)


def _kernel(users: Array, settings: Similar, allowed: Allowed, top: int) -> StepKernel:
    summing = MeasureKernel.build(
        is_cosine=False,
        numbering=Numbering.build(users),
        own=np.ones(len(users)),
        theirs=users.astype(np.float64) ** settings.discount,
        shrink=0,
        top=top,
        min_common=settings.min_common,
        min_score=settings.min_score,
        allowed=allowed,
        tuning=limits().summing,
    )
    return StepKernel(summing, len(users))


def _find_followers(
    window: int, backwards: bool, items: int, shard: files.Stored, uri: str
) -> PaddedShard:
    matrix = UserMatrix.read(shard.uri).unmerged()
    times = matrix.attributes["time"]
    flags = {"lead": LEFT, "follow": RIGHT}
    sides = {side: matrix.attributes[n] for side, n in flags.items() if n in matrix.attributes}
    found = find_followers(matrix.memberships, ~times if backwards else times, sides, window, items)
    arrays = {
        "member_offsets": found.offsets,
        "pointers": found.pointers,
        "cell_count": found.cell_count,
        "member_weights": found.step_sizes,
        "labels": found.labels,
        "entries": np.diff(found.offsets),
        "cells": sum_by_row(found.cell_count, found.offsets),
    }
    return PaddedShard.write(uri, found.table, {name: narrowed(a) for name, a in arrays.items()})
