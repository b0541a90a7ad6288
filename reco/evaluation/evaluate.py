"""How well lists foresee rows that were held out, beside a most-popular baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from reco.config.execution import Execution
from reco.engine.runner import temporary_run
from reco.errors import InputError
from reco.evaluation import streams
from reco.evaluation.metrics import Accuracy
from reco.evaluation.stages import Measured, Rules, collect, measure
from reco.inputs.rows import ID_ROLES, Rows
from reco.inputs.source import Input
from reco.matrix.rewritten import concatenated
from reco.matrix.scan import Roles, Scan, scan
from reco.matrix.shuffle import Shuffle
from reco.models.popular import Popular
from reco.models.protocol import Model
from reco.progress import say, warn
from reco.storage import buffers, files, ids, keys
from reco.storage.array_files import ArrayFile
from reco.types import Array, IdType
from reco.units import counted

Figures = dict[str, Any]
"""As `reco evaluate --json` prints them."""

_COUNTS = ("test_users", "test_users_with_list", "test_rows")


@dataclass(frozen=True)
class Evaluation:
    lists: Input | None
    """With the roles `user`, `item` and `rank`. None if there are no lists."""
    test: Input
    train: Rows | None
    """What the lists were made from. Without it there is no baseline."""
    at: int
    rules: Rules
    listed_role: str
    """The train rows' role that the lists' entries come from."""
    listable: int | None
    """What coverage is a share of: the ids that could be listed. None counts those of `train`."""


def evaluate(evaluation: Evaluation, execution: Execution) -> Figures:
    source, rules = _all_rows(evaluation), evaluation.rules
    with temporary_run(source, execution) as run:
        scanned = scan(run, source, Roles(catalogued="item", sharded="user", values=("tag",)))
        if scanned.skipped:
            say(f"Skipped {counted(scanned.skipped, 'row')} with a missing id.")
        if rules.lists_its_own_kind:
            id_type = ids.common_type(scanned.id_types.values())
            scanned = scanned.retyped(dict.fromkeys(ID_ROLES, id_type))
        shuffle = Shuffle(run, scanned)
        collected = shuffle.map("collect", partial(collect, rules))
        shuffle.discard()

        members = _members(scanned, collected)
        listable = evaluation.listable or int(np.count_nonzero(members))
        baselines = _baselines(evaluation, scanned, members)
        task = partial(measure, rules, evaluation.at, members > 0, baselines)
        measured = run.map("measure", task, collected)
        everyone, known = (
            _figures(evaluation, measured, groups, len(scanned.catalogue), listable)
            for groups in (["known", "new"], ["known"])
        )
    if everyone is None:
        raise InputError("The test input is empty: it has no row with both ids.")
    _warn(evaluation, everyone, sum(each.leaked for each in measured))
    return {"at": evaluation.at, **everyone, "known_users": known}


def _all_rows(evaluation: Evaluation) -> Input:
    sources = [streams.test_rows(evaluation.test)]
    if evaluation.lists:
        sources.append(streams.list_entries(evaluation.lists, evaluation.at))
    if evaluation.train:
        roles = evaluation.listed_role, evaluation.rules.predicts_input_rows
        sources.append(streams.train_rows(evaluation.train, *roles))
    return concatenated(sources)


def _members(scanned: Scan, collected: Sequence[files.Stored]) -> Array:
    """Each cause's members in the train rows."""
    members = np.zeros(len(scanned.catalogue), np.int64)
    for file in (ArrayFile(each.uri) for each in collected):
        members[file.read("causes")] += file.read("members")
    return members


def _baselines(evaluation: Evaluation, scanned: Scan, members: Array) -> dict[str, Model]:
    if evaluation.train is None:
        return {}
    order = _id_order(scanned, members, evaluation.train.id_type(evaluation.listed_role))
    return {"baseline": Popular(members - (0.0 if order is None else order / len(order)))}


def _id_order(scanned: Scan, members: Array, listed_type: IdType) -> Array | None:
    """Ties go to the lower id. Numbers that were scanned together with text sort as text."""
    if ids.is_numeric(scanned.id_types["item"]) or not ids.is_numeric(listed_type):
        return None
    causes = np.flatnonzero(members)
    numbers = keys.take(scanned.catalogue, causes).cast(pa.string()).cast(listed_type)
    order = np.zeros(len(members), np.int64)
    order[causes] = keys.encode(ids.to_keys(buffers.whole(numbers), listed_type))[1]
    return order


def _figures(
    evaluation: Evaluation,
    measured: Sequence[Measured],
    groups: Sequence[str],
    causes: int,
    listable: int,
) -> Figures | None:
    """The counts and the means for the users of these groups, or None if there are none."""
    counts = {
        name: sum(each.counts[group][name] for each in measured for group in groups)
        for name in _COUNTS
    }
    if not counts["test_users"]:
        return None

    def means(method: str) -> dict[str, float]:
        def arrays(name: str) -> chain[Array]:
            shards = (ArrayFile(each.file.uri) for each in measured)
            return chain(
                file.read(f"{group} {method} {name}") for file in shards for group in groups
            )

        # An exact sum does not depend on where the shards were cut.
        figures = {
            name: math.fsum(chain.from_iterable(map(np.ndarray.tolist, arrays(name))))
            / counts["test_users"]
            for name in Accuracy._fields
        }
        is_offered = np.zeros(causes, bool)
        for offered in arrays("offered"):
            is_offered[offered] = True
        coverage = int(np.count_nonzero(is_offered)) / max(listable, 1)
        return figures | {"coverage": min(coverage, 1.0)}

    return counts | means("result") | {"baseline": means("baseline") if evaluation.train else None}


def _warn(evaluation: Evaluation, figures: Figures, leaked: int) -> None:
    if evaluation.lists and not figures["test_users_with_list"]:
        warn(
            f"None of the {figures['test_users']:,} test ids has a list. If the test columns were "
            "mixed up, choose them with --user-column and --item-column."
        )
    if leaked:
        warn(
            f"The result's input also holds {leaked:,} of the {figures['test_rows']:,} test rows. "
            "What a user has is never listed, so they lower the figures. Make the result from "
            "the train rows alone, as `reco split` writes them."
        )
