"""The last stage of `reco recommend`: one task scores, fills, merges and writes one range."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from reco.engine.checkpoints import Checkpoint
from reco.engine.delivery import deliver
from reco.engine.ranges import RangeTask
from reco.inputs.columns import LEFT, RIGHT
from reco.jobs.recommend.scorers import Request, Scorer
from reco.kernels.matrices import Csr, TopN
from reco.kernels.merging import merge_lists
from reco.kernels.popular import PopularFallback
from reco.kernels.ragged import offsets_of
from reco.matrix.side_inputs import RowsByOwner, SideInput
from reco.matrix.user_ranges import UserShards
from reco.storage import ids, keys
from reco.storage.buffers import from_numpy
from reco.types import Array, IdType, Keys, Mask


@dataclass(frozen=True)
class Dating:
    """How to give the lists their `recommended_at`."""

    now: int
    keep: int
    previous: SideInput | None
    catalogue: Keys
    listable: Mask


@dataclass(frozen=True)
class Recommending:
    """What every range task needs."""

    users: UserShards
    scorer: Scorer
    top: int
    excludes_seen: bool
    fallback: PopularFallback | None
    dating: Dating | None
    names: tuple[str, str]
    user_type: IdType
    cause_ids: pa.Array
    """The catalogue, in the result's own type."""


@dataclass(frozen=True)
class Recommendations:
    users: Keys
    lists: TopN
    reasons: pa.Array
    """The ids that the lists' payload points to."""
    dates: Array | None = None


def recommend_range(task: RangeTask[Recommending]) -> Checkpoint:
    shared = task.shared.load()
    matrix = shared.users.read(task.span).only_active()
    seen = matrix.side(RIGHT) if shared.excludes_seen else Csr.empty(len(matrix.users))
    lists, reasons = shared.scorer.score(Request(matrix.users, matrix.side(LEFT), seen, shared.top))
    if shared.fallback:
        lists = shared.fallback.fill(lists, seen, shared.top)
    found = Recommendations(matrix.users, lists, reasons)
    if (dating := shared.dating) and dating.previous:
        earlier = dating.previous.between(*shared.users.bounds(task.span))
        found = _merged(found, seen, earlier, dating)
    elif dating:
        found = replace(found, dates=np.full(len(lists.scores), dating.now))

    because = found.lists.payload.astype(np.int64, copy=False)
    more = {"because": keys.take_or_null(found.reasons, because)}
    if found.dates is not None:
        more["recommended_at"] = from_numpy(found.dates).view(pa.timestamp("us", "UTC"))
    user_ids = ids.from_keys(found.users, shared.user_type)
    return deliver(task.uri, found.lists, shared.names, user_ids, shared.cause_ids, more)


def _merged(
    today: Recommendations, seen: Csr, earlier: RowsByOwner, dating: Dating
) -> Recommendations:
    users, columns = keys.union([today.users, earlier.owners]), earlier.columns

    def for_all_users(values: Array, owners: Keys) -> Array:
        spread = np.zeros(len(users), values.dtype)
        spread[keys.positions(users, owners)] = values
        return spread

    reasons, payload = today.reasons, np.full(len(columns["score"]), -1)
    if "because" in columns:
        payload = np.where(columns["has_because"], np.arange(len(payload)) + len(reasons), -1)
        reasons = pa.concat_arrays([reasons, ids.from_keys(columns["because"], reasons.type)])
    causes = keys.indexes_in(dating.catalogue, [columns["cause"]])
    old = TopN(for_all_users(earlier.lengths, earlier.owners), causes, columns["score"], payload)
    still_listable = dating.listable.take(causes)
    dates = columns.get("date", np.full(len(payload), dating.now))[still_listable]

    new = replace(today.lists, lengths=for_all_users(today.lists.lengths, today.users))
    seen = Csr(offsets_of(for_all_users(seen.lengths, today.users)), seen.columns)
    active = for_all_users(np.ones(len(today.users), bool), today.users)
    lists, dates = merge_lists(
        old.where(still_listable), dates, new, seen, active, dating.keep, dating.now
    )
    return Recommendations(users, lists, reasons, dates)
