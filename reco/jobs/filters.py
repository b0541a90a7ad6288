"""`--max-memberships` and `--min-members`, in that order, whichever side is catalogued."""

from dataclasses import dataclass

import numpy as np

from reco.config.similar import Similar
from reco.engine.checkpoints import Checkpoint
from reco.engine.stages import Run
from reco.jobs.exchange import Exchange, Shard
from reco.jobs.shards import Filters, filtered, load_shard
from reco.storage.array_files import ArrayFile, narrowed, write_arrays
from reco.types import Array


@dataclass(frozen=True)
class FilterPlan:
    """`Filters` as a task carries them: the masks, being as long as the catalogue, are a file."""

    least_memberships: int = 1
    most_memberships: int | None = None
    masks_uri: str | None = None

    def load(self) -> Filters:
        masks = ArrayFile(self.masks_uri) if self.masks_uri else None
        first, last = (masks.read(n) if masks and n in masks else None for n in ("first", "last"))
        return Filters(first, self.least_memberships, self.most_memberships, last)


@dataclass(frozen=True)
class SizesTask:
    label: str
    shard: Shard
    filters: FilterPlan
    uri: str


def plan_filters(run: Run, exchange: Exchange, settings: Similar) -> FilterPlan:
    """A filter on the catalogued side needs every shard's counts, so it costs a stage."""
    least, most = settings.min_members, settings.max_memberships
    if settings.of == "users":
        if most is None:
            return FilterPlan(least_memberships=least)
        masks = {"first": _sizes(exchange, FilterPlan()) > most}
        return FilterPlan(least, None, write_arrays(run.uri("dropped"), masks).uri)
    if least == 1:
        return FilterPlan(most_memberships=most)
    masks = {"last": _sizes(exchange, FilterPlan(most_memberships=most)) < least}
    return FilterPlan(1, most, write_arrays(run.uri("dropped"), masks).uri)


def _sizes(exchange: Exchange, filters: FilterPlan) -> Array:
    checkpoints = exchange.stage(
        "filter", count_sizes, lambda label, shard, uri: SizesTask(label, shard, filters, uri)
    )
    sizes = (
        ArrayFile(checkpoint.written[0].uri).read("sizes").astype(np.int64)
        for checkpoint in checkpoints
    )
    return sum(sizes, np.zeros(1, np.int64))


def count_sizes(task: SizesTask) -> Checkpoint:
    memberships = filtered(load_shard(task.shard), task.filters.load()).memberships
    sizes = np.bincount(memberships.causes, minlength=task.shard.causes)
    return Checkpoint([write_arrays(task.uri, {"sizes": narrowed(sizes)})], {})
