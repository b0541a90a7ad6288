"""What any recommender has to beat: the most popular ids that a user does not have yet.

No list is built. An id's rank is its place in the order of popularity, less the ids before it
that the user has.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from reco.evaluation.buckets import by_user
from reco.evaluation.held_out import HeldOut, Indexes, is_among
from reco.progress import say
from reco.results.lists import Lists
from reco.results.rows import ID_ROLES, Rows
from reco.results.tally import Tally
from reco.storage import buffers, ids


def most_popular(lists: Lists, rows: Rows, test: HeldOut, at: int) -> tuple[dict[str, float], int]:
    """The figures, and how many distinct ids the test users are offered."""
    role = lists.kind.listed.role
    pairs = (table.select(ID_ROLES) for table in rows.tables())
    with by_user(pairs, rows.input.estimated_rows) as buckets:
        popularity = Tally(ids.key_type(lists.listed_type))
        for table in buckets():
            popularity.add(buffers.whole(_distinct(table)[role]))
        order = popularity.ranking()[0]
        at_most = min(at, len(order))
        # The entries of a `similar` list are not what its owner lacks: only itself is ruled out.
        owned = (
            iter(()) if lists.manifest.job == "similar" else _owned(lists, test, order, buckets())
        )
        skipped = np.sort(np.concatenate(list(_skipped(lists, test, order, owned, at_most))))

    places = np.full(len(test.items), -1)
    items = test.items.find(ids.from_keys(order, lists.listed_type))
    places[items[items >= 0]] = np.flatnonzero(items >= 0)
    known = places[test.pair_items] >= 0
    users, place = test.pair_users[known], places[test.pair_items[known]]
    codes = users * len(order) + place
    ahead = np.searchsorted(skipped, codes) - np.searchsorted(skipped, users * len(order))
    ranks = place - ahead + 1
    hits = (ranks <= at) & ~is_among(codes, skipped)
    offered = _offered(skipped, len(test.users), len(order), at_most)
    return test.figures(users[hits], ranks[hits], at), offered


def _distinct(table: Any) -> Any:
    return table.group_by(list(ID_ROLES), use_threads=False).aggregate([])


def _owned(
    lists: Lists, test: HeldOut, order: Any, buckets: Iterator[Any]
) -> Iterator[tuple[Indexes, Indexes]]:
    """The test users' input rows, as users and places. Warns of those that are test rows too."""
    items, shared = test.items.find(ids.from_keys(order, lists.listed_type)), 0
    for table in buckets:
        users = test.users.find(ids.from_keys(table["user"], lists.folder.id_type))
        places = buffers.to_numpy(pc.index_in(table["item"], value_set=order))[users >= 0]
        users = users[users >= 0]
        shared += len(np.unique((users * len(order) + places)[test.holds(users, items[places])]))
        yield users, places
    if shared:
        say(
            f"The result's input also holds {shared:,} of the {len(test.pair_users):,} test rows. "
            "What a user has is never listed, so they lower the figures. Make the result from "
            "the train rows alone, as `reco split` writes them."
        )


def _skipped(
    lists: Lists, test: HeldOut, order: Any, owned: Iterator[tuple[Indexes, Indexes]], at: int
) -> Iterator[Indexes]:
    """As user × len(order) + place: the ids that a test user's list passes over."""
    own_codes = np.full(len(test.users), -1)
    if lists.kind.lists_its_own_kind:
        users = test.users.find(ids.from_keys(order, lists.listed_type))
        own_codes[users[users >= 0]] = users[users >= 0] * len(order) + np.flatnonzero(users >= 0)
    for users, places in owned:
        yield _within_reach(
            np.append(users * len(order) + places, own_codes[users]), len(order), at
        )
        own_codes[users] = -1
    yield _within_reach(own_codes, len(order), at)


def _within_reach(codes: Indexes, width: int, at: int) -> Indexes:
    """The distinct codes, other than −1, that come up before their user's list is full."""
    codes = np.sort(codes)
    codes = codes[np.diff(codes, prepend=-1) > 0]
    users, places = np.divmod(codes, width)
    earlier = np.arange(len(codes)) - np.searchsorted(users, users)
    reached: Indexes = codes[places - earlier < at]
    return reached


def _offered(skipped: Indexes, user_count: int, width: int, at: int) -> int:
    """A place is offered if more users' lists reach it than pass over it."""
    users, places = np.divmod(skipped, width)
    reaches = np.sort(at + np.bincount(users, minlength=user_count))
    reaching = user_count - np.searchsorted(reaches, np.arange(width), "right")
    return int(np.count_nonzero(reaching > np.bincount(places, minlength=width)))
