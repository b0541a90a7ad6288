"""How well lists foresee rows that were held out, beside the best sellers: the figures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from reco.config.execution import Execution
from reco.engine.runner import temporary_run
from reco.errors import InputError
from reco.evaluation import streams
from reco.evaluation.baselines import baselines
from reco.evaluation.by_shard import Collected, Judging, Measured, collect, measure, train_rows_only
from reco.evaluation.metrics import STANDARD_ERRORS, Accuracy
from reco.inputs.columns import LEFT
from reco.inputs.source import Input
from reco.matrix.index import IndexSpec, index_rows
from reco.matrix.keyed_rows import ID_ROLES, Rows
from reco.matrix.rewritten import concatenated
from reco.matrix.rule_files import Rules
from reco.matrix.scan import Roles, scan
from reco.matrix.shuffle import Shuffle
from reco.progress import say
from reco.storage import ids
from reco.storage.array_files import ArrayFile
from reco.types import Array, Mask
from reco.units import counted

Figures = dict[str, Any]
"""As `reco evaluate --json` prints them."""

_COUNTS = ("test_users", "test_users_with_list", "test_rows")
_BASELINES = ("baseline", "recent_baseline")


@dataclass(frozen=True)
class TestedUsers:
    """The test users of some `groups`, as `stages.measure` wrote them. Memory: one shard's."""

    measured: Sequence[Measured]
    groups: Sequence[str]
    items: int
    """The length of the catalogue."""

    def count(self, name: str = "test_users") -> int:
        return sum(each.counts[group][name] for each in self.measured for group in self.groups)

    def figures(self, baselines: Iterable[str], listable: int) -> Figures | None:
        """None if there are no such users. Coverage is a share of `listable` items."""
        if not self.count():
            return None
        means = {name: self._means(name, listable) for name in baselines}
        stronger = max(means, key=lambda name: means[name]["recall"], default=None)
        return {
            **{name: self.count(name) for name in _COUNTS},
            **self._means("result", listable),
            **{name: means.get(name) for name in _BASELINES},
            "gain": stronger and self._gain(stronger),
        }

    def holds(self, method: str) -> Mask:
        """For each item, whether the method's lists have it for any of these users."""
        found = np.zeros(self.items, bool)
        for offered in self._arrays(method, "offered"):
            found[offered] = True
        return found

    def _means(self, method: str, listable: int) -> dict[str, float]:
        means = {name: self._mean(self._arrays(method, name)) for name in Accuracy._fields}
        coverage = int(np.count_nonzero(self.holds(method))) / max(listable, 1)
        return means | {"coverage": min(coverage, 1.0)}

    def _gain(self, baseline: str) -> Figures:
        """The mean over the users of their recall less the baseline's, with its 95% interval."""

        def gaps() -> Iterator[Array]:
            return map(
                np.subtract, *(self._arrays(name, "recall") for name in ("result", baseline))
            )

        mean, users = self._mean(gaps()), self.count()
        variance = self._mean((each - mean) ** 2 for each in gaps())
        margin = STANDARD_ERRORS * math.sqrt(variance / (users - 1)) if users > 1 else 2.0
        low, high = max(mean - margin, -1.0), min(mean + margin, 1.0)
        return {"over": baseline, "recall": mean, "low": low, "high": high}

    def _arrays(self, method: str, figure: str) -> Iterator[Array]:
        for file in (ArrayFile(each.file.uri) for each in self.measured):
            yield from (file.read(f"{group} {method} {figure}") for group in self.groups)

    def _mean(self, arrays: Iterable[Array]) -> float:
        """An exact sum does not depend on where the shards were cut."""
        return math.fsum(chain.from_iterable(map(np.ndarray.tolist, arrays))) / self.count()


_ENOUGH_TO_TELL = 100
"""In fewer test rows, it may be chance that all are repeats, or that all name unknown items."""
_CHECK_IDS = (
    "Check that the test file is the right one, that it spells ids as the result does, and that "
    "--user-column and --item-column are the right way round."
)


@dataclass(frozen=True)
class Evaluation:
    lists: Input
    """With the roles `user`, `item` and `rank`."""
    test: Input
    train: Rows | None
    """What the lists were made from."""
    behind: Input | None
    """The `streams.models_rows`, if they are not those of `train`."""
    has_times: bool
    """Whether the role `time` of `train` holds times, and not just an order."""
    rules: Sequence[Rules] | None
    """What the lists obey. Without them, or without `train`, there are no baselines."""
    judging: Judging
    listed_role: str
    """The train rows' role that the lists' entries come from."""
    listable: int | None
    """What coverage is a share of: the ids that could be listed. None counts those of `train`."""


def evaluate(evaluation: Evaluation, execution: Execution) -> Figures:
    source, judging, train = _all_rows(evaluation), evaluation.judging, evaluation.train
    values = ("tag", LEFT, "time") if evaluation.has_times else ("tag",)
    with temporary_run(source, execution) as run:
        scanned = scan(run, source, Roles("item", "user", values))
        if scanned.skipped:
            say(f"Skipped {counted(scanned.skipped, 'row')} with a missing id.")
        if judging.lists_its_own_kind:
            id_type = ids.common_type(scanned.id_types.values())
            scanned = scanned.retyped(dict.fromkeys(ID_ROLES, id_type))
        shuffle = Shuffle(run, scanned)
        collected = shuffle.map("collect", partial(collect, judging))
        _check_repeats(judging, collected)

        shuffle.choose_rows = train_rows_only
        index = index_rows(shuffle, IndexSpec(by_user=evaluation.has_times))
        models = {}
        if train and evaluation.rules is not None:
            models = baselines(run, index, evaluation.rules, train, evaluation.listed_role)
        in_train = index.sizes > 0
        measured = run.map("measure", partial(measure, judging, in_train, models), collected)
        everyone = TestedUsers(measured, ["known", "new"], len(in_train))
        _check_ids_match(everyone, in_train if train else None)
        listable = evaluation.listable or int(np.count_nonzero(in_train))
        known = TestedUsers(measured, ["known"], len(in_train)).figures(models, listable)
        figures = everyone.figures(models, listable) or {}
    return {"at": judging.at, **figures, "known_users": known}


def _all_rows(evaluation: Evaluation) -> Input:
    judging, has_times = evaluation.judging, evaluation.has_times
    sources = [
        streams.test_rows(evaluation.test, has_times),
        streams.list_entries(evaluation.lists, judging.at, has_times),
    ]
    if evaluation.train:
        roles = evaluation.listed_role, judging.predicts_input_rows
        sources.append(streams.train_rows(evaluation.train, *roles, has_times))
    if evaluation.behind:
        sources.append(evaluation.behind)
    return concatenated(sources)


def _check_repeats(judging: Judging, collected: Sequence[Collected]) -> None:
    """Test rows that the input has are a leak or repeat purchases. Only the user knows which."""
    rows, repeats = (sum(getattr(each, name) for each in collected) for name in ("rows", "repeats"))
    if not rows:
        raise InputError("The test input is empty: it has no row with both ids.")
    held = f"The result's input already holds {repeats:,} of the {rows:,} test rows"
    remake = "Make the result from the train rows alone, as `reco split` writes them."
    harm = "its lists never offer those"
    if any(each.leaked for each in collected):
        held = f"The result's --lists or --model has seen {repeats:,} of the {rows:,} test rows"
        remake = "Make that from the train rows alone, and recommend again."
        harm = "that would flatter the figures"
    if judging.repeats == "skip":
        if repeats == rows:
            raise InputError(f"{held}, so --repeats skip leaves none. {remake}")
        say(f"{held}. They are left out.")
    elif judging.repeats is None and judging.excludes_seen and repeats:
        raise InputError(
            f"{held}, and {harm}. {remake} If they are true repeats, add "
            "--repeats skip to leave them out, or --repeats keep to count them."
        )
    elif judging.repeats is None and repeats == rows >= _ENOUGH_TO_TELL:
        raise InputError(f"{held}. {remake} If all are true repeats, add --repeats keep.")


def _check_ids_match(users: TestedUsers, in_train: Mask | None) -> None:
    """Refuse test ids that match nothing, since every figure would then be 0."""
    if not users.count("test_users_with_list"):
        raise InputError(
            f"None of the {users.count():,} test users has a list. {_CHECK_IDS} New users, such as "
            "later sessions, get one from `reco recommend` on their own earlier rows."
        )
    if in_train is None or users.count("test_rows") < _ENOUGH_TO_TELL:
        return
    if not (users.holds("test") & (in_train | users.holds("result"))).any():
        raise InputError(
            f"No id that the test rows ask for is in the lists or their input. {_CHECK_IDS}"
        )
