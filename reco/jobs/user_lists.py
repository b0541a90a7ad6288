"""The last stage of a job with a list for each user: one task scores and writes one range."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from reco.engine.ranges import Range, WrittenPart, deliver
from reco.kernels.matrices import Csr, TopN
from reco.kernels.merging import merge_lists
from reco.kernels.ragged import offsets_of
from reco.matrix.side_inputs import RowsByOwner, SideInput
from reco.matrix.user_ranges import UserShards
from reco.models.protocol import Histories, Model, Reasons
from reco.models.rules import Walked
from reco.storage import ids, keys
from reco.storage.buffers import from_numpy
from reco.types import Array, IdType, Keys, Mask


@dataclass(frozen=True)
class Dating:
    """How to give the lists their `recommended_at`, and what to merge them into."""

    now: int
    keep: int
    previous: SideInput | None
    catalogue: Keys
    listable: Mask


@dataclass(frozen=True)
class UserLists:
    """What every range task needs."""

    users: UserShards
    model: Model
    top: int
    excludes_seen: bool
    dating: Dating | None
    names: tuple[str, str]
    user_type: IdType
    item_ids: pa.Array
    """The catalogue, in the result's own type."""


def write_range(job: UserLists, span: Range, uri: str) -> WrittenPart:
    histories = Histories.of(job.users.read(span).only_active(), job.excludes_seen)
    users = histories.users
    lists = job.model.best(histories, job.top)
    more = job.model.reasons(histories, lists)
    if dating := job.dating:
        dates = np.full(len(lists.scores), dating.now)
        if dating.previous:
            earlier = dating.previous.between(*job.users.bounds(span))
            users, lists, more, dates = _merged(histories, lists, more, earlier, dating, job.model)
        more["recommended_at"] = from_numpy(dates).view(pa.timestamp("us", "UTC"))
    return deliver(uri, lists, job.names, ids.from_keys(users, job.user_type), job.item_ids, more)


def _merged(
    today: Histories,
    lists: TopN,
    reasons: Reasons,
    earlier: RowsByOwner,
    dating: Dating,
    model: Model,
) -> tuple[Keys, TopN, Reasons, Array]:
    """While they merge, an entry's payload is its place among today's and then the earlier ones."""
    users, columns = keys.union([today.users, earlier.owners]), earlier.columns

    def for_all_users(values: Array, owners: Keys) -> Array:
        spread = np.zeros(len(users), values.dtype)
        spread[keys.positions(users, owners)] = values
        return spread

    items = keys.indexes_in(dating.catalogue, [columns["item"]])
    places = np.arange(len(lists.scores) + len(items))
    lengths = for_all_users(earlier.lengths, earlier.owners)
    old = TopN(lengths, items, columns["score"], places[len(lists.scores) :])
    still_listable = dating.listable.take(items)
    dates = columns.get("date", np.full(len(items), dating.now))[still_listable]

    lengths = for_all_users(lists.lengths, today.users)
    new = replace(lists, lengths=lengths, payload=places[: len(lists.scores)])
    seen = Csr(offsets_of(for_all_users(today.seen.lengths, today.users)), today.seen.columns)
    active = for_all_users(np.ones(len(today), bool), today.users)
    rules = (
        partial(model.rules.taken, Histories(seen, seen, users))
        if isinstance(model, Walked)
        else None
    )
    merged, dates = merge_lists(
        old.where(still_listable), dates, new, seen, active, dating.keep, dating.now, rules
    )
    kept = {}
    for name, todays in reasons.items():
        olds = pa.nulls(len(items), todays.type)
        if name in columns:
            given = np.where(columns[f"has_{name}"], np.arange(len(items)), -1)
            olds = keys.take_or_null(ids.from_keys(columns[name], todays.type), given)
        kept[name] = keys.take(pa.concat_arrays([todays, olds]), merged.payload)
    return users, merged, kept, dates
