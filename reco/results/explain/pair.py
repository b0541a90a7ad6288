"""`reco explain`: work one pair out again from the input, and compare with the result."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow.compute as pc

from reco.matrix.keyed_rows import Rows
from reco.results.explain.explanation import Explanation, Question, agree
from reco.results.explain.of_model import related
from reco.results.explain.of_popular import explain_popular
from reco.results.explain.of_recommend import describe_row, explain_recommend
from reco.results.explain.of_similar import explain_similar
from reco.results.explain.user_sets import distinct_pairs
from reco.results.names import NamedLists
from reco.results.recorded_input import CHANGED, InputGone, has_changed, reopen
from reco.results.text import number
from reco.storage import buffers, ids
from reco.types import Keys, Source

_PATHS_SHOWN = 10


def explain(lists: NamedLists, id: object, neighbour: object, source: Source | None) -> Explanation:
    question = Question(lists, id, neighbour)
    answer = Explanation(rank=question.stored("rank"))
    if (is_model := lists.manifest.job == "fit") or not lists.kind.has_input:
        answer.score = question.stored("score")
        absent = related(question, answer) if is_model else "the imported file lacks the pair"
        answer.verdict = question.listed() if answer.rank else question.unlisted(absent)
        return answer
    says_why = question.row is not None and "because" in question.row.column_names
    if says_why:
        describe_row(question, answer)
    try:
        rows = reopen(lists, source)
    except InputGone as error:
        if not says_why:
            raise
        answer.verdict = question.listed()
        answer.warnings.append(f"The terms of the score cannot be listed. {error}")
        return answer
    if has_changed(lists, rows):
        answer.warnings.append(CHANGED)
    # Each fills in the figures, and says why the pair should be unlisted, if it should.
    explainers: dict[str, Callable[[Question, Rows, Explanation], str | None]] = {
        "similar": partial(explain_similar, source=source),
        "recommend": explain_recommend,
        "popular": explain_popular,
        "suggest": _suggested,
    }
    reason = explainers[lists.manifest.job](question, rows, answer)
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
