"""`reco explain`: work one pair out again from the input, and compare with the result."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.options import pick
from reco.config.recommend import Recommend
from reco.inputs.rows import CHOSEN, SEEN, Rows
from reco.results.explain_rules import broken_rule
from reco.results.explain_similar import explain_similar
from reco.results.explanation import Explanation, Question, agree
from reco.results.members import distinct_pairs
from reco.results.names import NamedLists, texts
from reco.results.recorded_input import CHANGED, has_changed, reopen
from reco.results.text import number
from reco.storage import buffers, ids
from reco.types import Keys, Source

_PATHS_SHOWN = 10


def explain(lists: NamedLists, id: object, neighbour: object, source: Source | None) -> Explanation:
    question = Question(lists, id, neighbour)
    answer = Explanation(rank=question.stored("rank"))
    if answer.rank and question.row is not None and "because" in question.row.column_names:
        return _recommended(question, answer)  # The row itself says enough.

    rows = reopen(lists, source, all_seen=True)
    if has_changed(lists, rows):
        answer.warnings.append(CHANGED)
    reason = _EXPLAINERS[lists.manifest.job](question, rows, answer)
    if not answer.rank:
        answer.verdict = question.unlisted(reason or "yet by this input it should be")
        return answer
    answer.verdict = question.listed()
    stored = question.stored("score")
    if reason:
        answer.warnings.append(f"By this input it should not be listed: {reason}.")
    elif answer.score is not None and not agree(answer.score, stored):
        answer.warnings.append(f"The result gives it another score: {number(stored)}.")
    return answer


def _recommended(question: Question, answer: Explanation) -> Explanation:
    assert question.row is not None
    lists = question.lists
    answer.score, answer.verdict = question.stored("score"), question.listed()
    answer.steps.append(("score", number(question.stored("score"))))
    if question.stored("because") is not None:
        label = lists.labels if "because" in lists.named_columns else texts
        [because] = label(question.row["because"])
        answer.steps.append(("because", f"{because} gave the largest part of it"))
    elif lists.manifest.settings.get("factors"):
        answer.steps.append(("because", "the score is the product of their two vectors"))
    elif question.stored("score") <= 0:
        answer.steps.append(("because", "it is popular, and tops up a short list"))
    return answer


def _not_recommended(question: Question, rows: Rows, answer: Explanation) -> str:
    user = question.lists.kind.owner.noun
    own_rows = pa.concat_tables(rows.matching("user", question.keys[0]))
    owned, seen = (
        (own_rows.filter(own_rows[role]) if role in own_rows.column_names else own_rows)["item"]
        for role in (CHOSEN, SEEN)
    )
    answer.size = len(owned.unique())
    if question.lists.kind.excludes_seen and _holds(seen, question.keys[1]):
        return f"the {user} already has it"
    if rule := broken_rule(
        question, rows, answer, pick(Recommend, question.lists.manifest.settings)
    ):
        return rule
    if question.list is not None and "recommended_at" in question.list.column_names:
        return "no run so far has scored it highly enough, or newer ones have since displaced it"
    if question.cut is not None:
        top = question.lists.manifest.settings["top"]
        return f"it does not pass the score at the cut (--top {top}), {number(question.cut)}"
    if not len(own_rows):
        return f"the {user} is not in the input"
    if question.list is None and (filters := question.lists.filters):
        return f"the {user} has no list under {filters}"
    return f"nothing that the {user} has leads to it"


def _suggested(question: Question, rows: Rows, answer: Explanation) -> str | None:
    start, end = question.keys
    if start == end:
        return "a node is never suggested to itself"
    targets = buffers.whole(distinct_pairs(rows, "user", start)["partner"])
    if not len(targets):
        return f"{question.labels[0]} points to nothing in the input"
    if _holds(targets, end):
        return f"{question.labels[0]} already points to it"
    arriving = distinct_pairs(rows, "item", end)
    paths = arriving.filter(pc.is_in(arriving["partner"], value_set=targets))
    answer.size, answer.neighbour_size, answer.common = len(targets), len(arriving), len(paths)
    if not len(paths):
        return "no path of two steps leads to it"

    weights = paths["weight"].to_numpy() if "weight" in paths.column_names else np.ones(len(paths))
    answer.score = float(weights.sum())
    heaviest = np.argsort(-weights, kind="stable")[:_PATHS_SHOWN]
    through = ids.from_keys(paths["partner"].take(heaviest), question.lists.listed_type)
    for weight, label in zip(weights[heaviest], question.lists.labels(through), strict=True):
        answer.steps.append((number(weight), f"through {label}"))
    if rest := len(paths) - len(heaviest):
        answer.steps.append((number(np.delete(weights, heaviest).sum()), f"through {rest:,} more"))
    answer.steps.append((number(answer.score), "in all"))
    cutoff = question.lists.manifest.settings["cutoff"]
    if answer.score <= cutoff:
        return f"its score, {number(answer.score)}, is not above --cutoff {cutoff:g}"
    return None if answer.rank else question.below_the_cut(answer.score)


def _holds(keys: Keys, key: Keys) -> bool:
    return bool(pc.any(pc.equal(keys, key[0])).as_py())


_EXPLAINERS: dict[str, Callable[[Question, Rows, Explanation], str | None]] = {
    "similar": explain_similar,
    "recommend": _not_recommended,
    "suggest": _suggested,
}
"""By job. Each fills in the figures, and says why the pair should be unlisted, if it should."""
