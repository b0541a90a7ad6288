"""The last stage of `reco recommend`: one task scores, fills, merges and writes one range."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from reco.engine.checkpoints import Checkpoint
from reco.engine.node_cache import nearby
from reco.jobs import keys
from reco.jobs.sums.lookup import positions, take_or_null, union
from reco.jobs.sums.profiles import read_profiles
from reco.jobs.sums.recommenders import Recommender, Request
from reco.jobs.sums.side_inputs import Side
from reco.jobs.sums.tables import deliver_lists
from reco.jobs.sums.user_ranges import UserRange
from reco.kernels.index import Memberships
from reco.kernels.lacking import topped_up
from reco.kernels.merging import merged
from reco.kernels.ragged import offsets_of
from reco.kernels.weighted_lists import Ranked
from reco.storage import files, ids
from reco.storage.array_files import ArrayFile
from reco.storage.buffers import from_numpy
from reco.types import Array


@dataclass(frozen=True)
class Dating:
    """How to give the lists their `recommended_at`."""

    now: int
    keep: int
    previous: Side | None


@dataclass(frozen=True)
class RecommendTask:
    span: UserRange
    directory: files.Stored
    """Every cause's `keys`, where its list is, and for `--fill` the `spares` and their scores."""
    recommender: Recommender
    top: int
    dating: Dating | None
    working_bytes: int
    id_columns: tuple[str, str]
    type_names: tuple[str, str, str]
    """Of the user, the cause and `because`."""

    @property
    def label(self) -> str:
        return self.span.label


@dataclass(frozen=True)
class Recommendations:
    users: Any
    ranked: Ranked
    reasons: Any
    """The keys that `ranked.notes` point to."""
    dates: Array | None = None


def recommend_range(task: RecommendTask) -> Checkpoint:
    span, directory = task.span, ArrayFile(*nearby([task.directory]))
    user_type, cause_type, reason_type = map(ids.type_named, task.type_names)
    profiles = read_profiles(span.profiles.uri, span.begin, span.end).only_active()
    catalogue = directory.read_keys("keys")
    request = Request(
        profiles, span.bounds(), user_type, directory, catalogue, task.top, task.working_bytes
    )
    ranked, reasons = task.recommender.answer(request)
    if "spares" in directory:
        spares = directory.map("spares"), directory.map("spare_scores")
        ranked = topped_up(ranked, profiles.memberships, *spares, task.top)
    found = Recommendations(profiles.users, ranked, reasons)
    if task.dating:
        found = _dated(found, request, task.dating)

    more = {"because": take_or_null(ids.from_keys(found.reasons, reason_type), found.ranked.notes)}
    if found.dates is not None:
        more["recommended_at"] = from_numpy(found.dates).view(pa.timestamp("us", "UTC"))
    both = ids.from_keys(found.users, user_type), ids.from_keys(catalogue, cause_type)
    id_columns = dict(zip(task.id_columns, both, strict=True))
    return deliver_lists(span.part_uri, found.ranked, id_columns, more)


def _dated(today: Recommendations, request: Request, dating: Dating) -> Recommendations:
    if dating.previous is None:
        return replace(today, dates=np.full(len(today.ranked.scores), dating.now))
    earlier = dating.previous.between(*request.bounds)
    users, columns = union([today.users, earlier.owners]), earlier.columns

    def for_all_users(values: Array, owners: Any) -> Array:
        spread = np.zeros(len(users), values.dtype)
        spread[positions(users, owners)] = values
        return spread

    reasons, notes = today.reasons, np.full(len(columns["score"]), -1)
    if "because" in columns:
        notes = np.where(columns["has_because"], np.arange(len(notes)) + len(reasons), -1)
        reasons = pa.concat_arrays([reasons, columns["because"]])
    causes = keys.indexes_in(request.catalogue, [columns["cause"]])
    old = Ranked(for_all_users(earlier.lengths, earlier.owners), causes, columns["score"], notes)
    new = replace(today.ranked, lengths=for_all_users(today.ranked.lengths, today.users))
    has = request.profiles.memberships
    has = Memberships(offsets_of(for_all_users(has.lengths, today.users)), has.causes)
    active = for_all_users(np.ones(len(today.users), bool), today.users)
    dates = columns.get("date", np.full(len(notes), dating.now))
    ranked, dates = merged(old, dates, new, has, active, dating.keep, dating.now)
    return Recommendations(users, ranked, reasons, dates)
