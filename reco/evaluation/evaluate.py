"""`reco evaluate`: how well the lists foresee rows that were held out."""

from typing import Any

import numpy as np

from reco.config.inspecting import Evaluate
from reco.errors import InputError
from reco.evaluation.baseline import most_popular
from reco.evaluation.held_out import HeldOut
from reco.inputs.columns import Column
from reco.inputs.tables import read_table
from reco.progress import say
from reco.results.lists import Lists, keys_of
from reco.results.recorded_input import CHANGED, InputGone, has_changed, reopen
from reco.results.tally import Tally
from reco.storage import ids


def evaluate(lists: Lists, test_source: Any, source: Any, settings: Evaluate) -> dict[str, Any]:
    top = lists.full_length
    at = settings.at or top
    test = _read_test(lists, test_source, settings)
    if at > top:
        say(f"--at {at} is past the lists' full length of {top}. The rest are misses.")
    figures, offered, users_with_list = _measure(lists, test, at)
    listable = max(lists.kind.listed.population, 1)
    try:
        rows = reopen(lists, source)
    except InputGone as error:
        say(f"No most-popular baseline. {error}")
        baseline = None
    else:
        if has_changed(lists, rows):
            say(CHANGED)
        baseline, popular_offered = most_popular(lists, rows, test, at)
        baseline["coverage"] = min(popular_offered / listable, 1.0)
    return {
        "at": at,
        "test_users": len(test.users),
        "test_users_with_list": users_with_list,
        "test_rows": len(test.pair_users),
        **figures,
        "coverage": min(offered / listable, 1.0),
        "baseline": baseline,
    }


def _read_test(lists: Lists, source: Any, settings: Evaluate) -> HeldOut:
    try:
        table = read_table(source, _test_columns(lists, settings), settings)
    except InputError as error:
        if lists.manifest.job != "similar":
            raise
        raise InputError(
            f"{error} This result lists similar {lists.kind.listed.nouns}, so its test rows are "
            "pairs of those. To measure it against held-out memberships, evaluate the result of "
            "`reco recommend TRAIN --lists THIS_RESULT`."
        ) from None
    if not len(table):
        raise InputError("The test input is empty: it has no row with both ids.")
    return HeldOut(table)


def _test_columns(lists: Lists, settings: Evaluate) -> list[Column]:
    """Unless chosen, they are named or placed as in the job's own input."""
    job, recorded = lists.manifest.job, lists.manifest.settings

    def column(role: str, chosen: str | None, edge_end: str, name: str, position: int) -> Column:
        flag = f"--{role}-column"
        if job == "similar":
            # No position: a file of memberships without a header must not pass for pairs.
            return Column(role, "id", chosen, name, None, flag)
        if job == "suggest":
            return Column(role, "id", chosen or recorded.get(edge_end), None, position, flag)
        own = Column(role, "id", recorded.get(f"{role}_column"), name, position, flag)
        return Column(role, "id", chosen, name, own.chosen_position or position, flag)

    return [
        column("user", settings.user_column, "from_column", lists.manifest.id_column, 1),
        column("item", settings.item_column, "to_column", lists.manifest.neighbour_column, 2),
    ]


def _measure(lists: Lists, test: HeldOut, at: int) -> tuple[dict[str, float], int, int]:
    """The figures, the distinct ids offered to test users, and how many of those have a list."""
    offered = Tally(ids.key_type(lists.listed_type))
    hit_users, hit_ranks = [], []
    users_with_list = 0
    manifest = lists.manifest
    for table in lists.folder.tables([manifest.id_column, manifest.neighbour_column, "rank"]):
        users, ranks = test.users.find(table.column(0)), table["rank"].to_numpy().astype(np.int64)
        counted = (users >= 0) & (ranks <= at)
        users, ranks, listed = users[counted], ranks[counted], table.column(1).filter(counted)
        hits = test.holds(users, test.items.find(listed))
        hit_users.append(users[hits])
        hit_ranks.append(ranks[hits])
        users_with_list += int(np.count_nonzero(ranks == 1))
        offered.add(keys_of(listed))
    if lists.rows and not users_with_list:
        say(
            f"None of the {len(test.users):,} test ids has a list. If the test columns were "
            "mixed up, choose them with --user-column and --item-column."
        )
    figures = test.figures(np.concatenate(hit_users), np.concatenate(hit_ranks), at)
    return figures, len(offered.ranking()[0]), users_with_list
