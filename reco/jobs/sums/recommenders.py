"""The three ways for `recommend` to score causes. Each is a small record that a task carries."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reco.engine.node_cache import nearby
from reco.jobs import keys
from reco.jobs.sums.adding import Adder
from reco.jobs.sums.directory import lists_held, locate
from reco.jobs.sums.lookup import Key
from reco.jobs.sums.profiles import Profiles, read_lengths
from reco.jobs.sums.shelves import Shelves
from reco.jobs.sums.side_inputs import Side
from reco.jobs.sums.vectors import refuse_repeats
from reco.kernels.factors import best_products
from reco.kernels.index import Memberships
from reco.kernels.lacking import pairs, quotas
from reco.kernels.ragged import offsets_of, sum_by_row
from reco.kernels.weighted_lists import Goal, Held, Ranked, normalized
from reco.storage import files
from reco.storage.array_files import ArrayFile
from reco.types import Array


@dataclass(frozen=True)
class Request:
    """The active users of one range, whose keys lie within `bounds`."""

    profiles: Profiles
    bounds: tuple[Key | None, Key | None]
    user_type: Any
    directory: ArrayFile
    catalogue: Any
    top: int
    working_bytes: int

    def adder(self, shelves: Shelves) -> Adder:
        return Adder(shelves, Goal(shelves.targets, self.top, because=True), self.working_bytes)


Answer = tuple[Ranked, Any]
"""The users' lists, and the keys that their `notes` point to. A note of −1 gives no reason."""


@dataclass(frozen=True)
class ByCauses:
    """Add up the lists of the user's causes, which are on the `shelves`."""

    shelves: Shelves

    def answer(self, request: Request) -> Answer:
        has, weights = request.profiles.memberships, request.profiles.values.get("weight")
        held = lists_held(request.directory, has, weights)
        return _noting(request.adder(self.shelves).add_up(held, has), has.causes), request.catalogue


@dataclass(frozen=True)
class ByUsers:
    """Add up the causes of the user's `neighbours`. The `shelves` hold those of all `shards`."""

    neighbours: Side
    shelves: Shelves
    shards: tuple[files.Stored, ...]
    normalize: bool
    quota: int | None

    def answer(self, request: Request) -> Answer:
        lists = self.neighbours.between(*request.bounds).of(request.profiles.users)
        scores = lists.columns["score"]
        if not len(scores):
            return Ranked.empty(len(lists.lengths)), lists.columns["neighbour"]
        distinct, codes = keys.encode(pa.chunked_array([lists.columns["neighbour"]]), ordered=True)
        owners = ((n, *read_lengths(uri)) for n, uri in enumerate(nearby(self.shards)))
        located = locate(distinct, self.shelves, owners)

        by_id = np.argsort(pairs(lists.lengths, codes))
        codes = codes.take(by_id)
        held = Held(
            offsets_of(lists.lengths),
            located["first_cell"].take(codes),
            located["cell_count"].take(codes),
            (normalized(lists.lengths, scores) if self.normalize else scores).take(by_id),
            quotas(self.quota, scores.take(by_id)) if self.quota else None,
        )
        ranked = request.adder(self.shelves).add_up(held, request.profiles.memberships)
        return _noting(ranked, codes), distinct


@dataclass(frozen=True)
class ByVectors:
    """Multiply the user's vector by each cause's. `causes` has their `vectors` and `indexes`."""

    users: Side
    causes: files.Stored

    def answer(self, request: Request) -> Answer:
        found, causes = self.users.between(*request.bounds), ArrayFile(*nearby([self.causes]))
        refuse_repeats(found.owners, found.lengths, request.user_type, "users.parquet")
        found, indexes = found.of(request.profiles.users), causes.read("indexes")
        numbers = np.full(len(request.catalogue), -1)
        numbers[indexes] = np.arange(len(indexes))

        # The kernel sees only the users and causes that have a vector.
        rows, has = np.flatnonzero(found.lengths), request.profiles.memberships
        held = numbers.take(has.causes)
        counted = (held >= 0) & np.repeat(found.lengths > 0, has.lengths)
        has = Memberships(offsets_of(sum_by_row(counted, has.offsets).take(rows)), held[counted])
        vectors = found.columns["vector"].astype(np.float64)
        memory = request.working_bytes // 2
        best = best_products(vectors, causes.map("vectors"), has, request.top, memory)
        lengths = np.zeros_like(found.lengths)
        lengths[rows] = best.lengths
        ranked = Ranked(lengths, indexes.take(best.targets), best.scores, best.notes)
        return ranked, request.catalogue


@dataclass(frozen=True)
class ByNothing:
    """For lists that are all empty."""

    lists_of: str | None

    def answer(self, request: Request) -> Answer:
        reasons = request.profiles.users if self.lists_of == "users" else request.catalogue
        return Ranked.empty(len(request.profiles.users)), reasons


Recommender = ByCauses | ByUsers | ByVectors | ByNothing


def _noting(ranked: Ranked, held: Array) -> Ranked:
    """From places among the held lists to what is held there."""
    notes = held.take(ranked.notes).astype(np.int64)
    return Ranked(ranked.lengths, ranked.targets, ranked.scores, notes)
