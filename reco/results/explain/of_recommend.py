"""One pair of a `recommend` result: what each of the user's items added, or what kept it out."""

import time
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.jobs import row_filters_in_force
from reco.config.options import pick
from reco.config.recommend import Recommend
from reco.errors import InputError
from reco.inputs.columns import LEFT, RIGHT
from reco.inputs.times import parse_time
from reco.kernels.matrices import MOST_HALF_LIVES
from reco.matrix.keyed_rows import Rows
from reco.results.explain.broken_rules import PairRules
from reco.results.explain.explanation import Explanation, Question, agree
from reco.results.explain.of_model import model_score
from reco.results.lists import Lists
from reco.results.names import texts
from reco.results.text import number
from reco.storage import buffers, ids
from reco.storage.result_folder import ResultFolder
from reco.types import Array, Keys
from reco.units import parse_duration

_TERMS_SHOWN = 10


def describe_row(question: Question, answer: Explanation) -> None:
    """What a listed row says by itself, with no need of the input."""
    assert question.row is not None
    answer.score = question.stored("score")
    answer.steps.append(("score", number(question.stored("score"))))
    reason = question.stored("reason") if "reason" in question.row.column_names else None
    answer.steps += [("reason", reason)] if reason else []
    if question.stored("because") is not None:
        [because] = _labels(question, question.row["because"])
        answer.steps.append(("because", f"{because} gave the largest part of {reason or 'it'}"))
    elif question.lists.manifest.settings.get("factors"):
        answer.steps.append(("because", "the score is the product of their two vectors"))
    elif question.stored("score") <= 0:
        answer.steps.append(("because", "it is popular, and tops up a short list"))


def explain_recommend(question: Question, rows: Rows, answer: Explanation) -> str | None:
    """Fill in the terms of the score. Return why the pair is unlisted, if it is."""
    settings = pick(Recommend, question.lists.manifest.settings)
    user = question.lists.kind.owner.noun
    own_rows = pa.concat_tables(rows.matching("user", question.keys[0]))
    scoring, seen = _side(own_rows, LEFT), _side(own_rows, RIGHT)
    answer.size = len(scoring["item"].unique())
    rules, total = PairRules(question, rows, answer, settings), None
    if len(scoring) and not (settings.factors or settings.quota):
        flag = "--model" if settings.model else "--lists"
        try:
            total = _add_terms(question, rows, scoring, settings, answer)
        except InputError as error:
            answer.warnings.append(f"The terms of the score cannot be listed. {flag}: {error}")
    boost, pin = rules.boost(), rules.pin()
    if (settings.boost and boost is None) or (settings.pin and pin != 0):
        total = None
    if pin:
        answer.steps = [step for step in answer.steps if step[0] != "because"]
        answer.steps.append(("pinned", f"it is number {pin} in --pin, which sets its score"))
    elif boost is not None:
        total = total and total * boost
        outcome = f", which makes {number(total)}" if total else ""
        answer.steps.append((f"× {number(boost)}", f"--boost {settings.boost}{outcome}"))
    if answer.rank:
        if total is not None and not agree(total, max(question.stored("score"), 0)):
            answer.warnings.append(
                f"The terms do not add up to the score: the input, {flag} or a rule's file has "
                "changed since this row was written."
            )
        return None

    had = seen["item"].unique()
    if settings.excludes_seen and pc.is_in(question.keys[1], had)[0].as_py():
        by = f", by --seen {' and '.join(settings.seen)}" if settings.seen else ""
        return f"the {user} already has it{by}"
    if reason := rules.forbidden() or rules.skipped() or rules.seen_by(had):
        return reason
    if boost == 0:
        return f"its --boost {settings.boost} is 0"
    if not len(scoring) and question.list is None:
        filters = row_filters_in_force(question.lists.manifest.settings)
        absence = f"has no row that passes {filters}" if filters else "is not in the input"
        return f"the {user} {absence}"
    return _why_outranked(question, rules, total, settings)


def _why_outranked(
    question: Question, rules: PairRules, total: float | None, settings: Recommend
) -> str | None:
    """For a pair that no rule forbids by itself. `total` is its score, if that is known."""
    lists, user, cut = question.lists, question.lists.kind.owner.noun, question.cut
    has_no_score = total == 0 and not settings.fill
    if not has_no_score and (capped := rules.capped(None if settings.previous else total or None)):
        return capped
    is_above = bool(total and not question.below_the_cut(total))
    if lists.skips_its_past and (is_above or total is None or (cut is None and not has_no_score)):
        return "--skip named this result's earlier lists, which cannot be read again"
    if question.list is not None and settings.is_dated:
        return "no run so far has scored it highly enough, or newer ones have since displaced it"
    if question.list is None and lists.filters and total != 0:
        return f"the {user} has no list under {lists.filters}"
    if is_above:
        return None
    if cut is not None:
        return f"it does not pass the score at the cut (--top {settings.top}), {number(cut)}"
    filters = row_filters_in_force(lists.manifest.settings)
    return f"nothing that the {user} has leads to it{f' after {filters}' if filters else ''}"


def _side(table: pa.Table, role: str) -> pa.Table:
    return table.filter(table[role]) if role in table.column_names else table


def _labels(question: Question, givers: pa.Array | pa.ChunkedArray) -> list[str]:
    """Of items, or of similar users, who have no names."""
    lists = question.lists
    return lists.labels(givers) if "because" in lists.named_columns else texts(givers)


def _add_terms(
    question: Question, rows: Rows, scoring: pa.Table, settings: Recommend, answer: Explanation
) -> float | None:
    """Add a step for each of the largest terms, and return the sum of all, if it has terms."""
    if settings.model:
        return model_score(
            question, scoring, _row_weights(scoring, rows, settings), settings, answer
        )
    lists = Lists(ResultFolder.open(str(settings.lists)))
    if lists.manifest.job == "popular":
        answer.steps.append(("lists", f"the best sellers in {settings.lists}"))
        return None
    id_types, [item] = rows.id_types, ids.spelled(_ids(question.keys[1], rows, "item"))
    if question.lists.manifest.settings["lists_of"] == "users":
        [user] = ids.spelled(_ids(question.keys[0], rows, "user"))
        similarities = _scores_in(lists, [user], settings).get(user, {})
        users = _side(pa.concat_tables(rows.matching("item", question.keys[1])), LEFT)
        givers, weights = _weights(users, "user", rows, settings)
        givers = ids.from_keys(givers, id_types["user"])
        scores = [similarities.get(giver, 0.0) for giver in ids.spelled(givers)]
    else:
        givers, weights = _weights(scoring, "item", rows, settings)
        givers = ids.from_keys(givers, id_types["item"])
        found = _scores_in(lists, ids.spelled(givers), settings)
        scores = [found.get(giver, {}).get(item, 0.0) for giver in ids.spelled(givers)]

    terms = np.array(scores) * weights
    order = np.argsort(-terms, kind="stable")[: np.count_nonzero(terms)]
    shown, rest = order[:_TERMS_SHOWN], order[_TERMS_SHOWN:]
    for at, label in zip(shown, _labels(question, givers.take(shown)), strict=True):
        parts = f": {number(scores[at])} × a weight of {number(weights[at])}"
        answer.steps.append((number(terms[at]), f"from {label}{parts * bool(weights[at] != 1)}"))
    if len(rest):
        answer.steps.append((number(terms.take(rest).sum()), f"from {len(rest):,} more"))
    if len(order) > 1:
        answer.steps.append((number(terms.sum()), "in all"))
    return float(terms.sum())


def _ids(keys: Keys, rows: Rows, role: str) -> pa.Array:
    return ids.from_keys(keys, rows.id_types[role])


def _scores_in(
    lists: Lists, owners: list[str], settings: Recommend
) -> dict[object, dict[str, float]]:
    """The lists of these ids, as scores by neighbour. As text, since id types may differ."""
    found = {}
    for owner, table in lists.find_each(filter(partial(_is_id, lists), owners)).items():
        scores = buffers.to_numpy(table["score"])
        scores = scores / (scores.sum() or 1) if settings.normalize else scores
        found[owner] = dict(zip(ids.spelled(table.column(1)), scores.tolist(), strict=True))
    return found


def _is_id(lists: Lists, text: str) -> bool:
    try:
        ids.parse_key(text, lists.folder.id_type)
    except InputError:
        return False
    return True


def _weights(table: pa.Table, role: str, rows: Rows, settings: Recommend) -> tuple[Keys, Array]:
    """The distinct keys in `role`, ascending, and what their rows weigh together."""
    distinct = table[role].unique().sort()
    if not ("weight" in table.column_names or settings.half_life):
        return distinct, np.ones(len(distinct))
    places = buffers.to_numpy(pc.index_in(table[role], value_set=distinct))
    return distinct, np.bincount(places, _row_weights(table, rows, settings), len(distinct))


def _row_weights(table: pa.Table, rows: Rows, settings: Recommend) -> Array:
    weights: Array = np.ones(len(table))
    if "weight" in table.column_names:
        weights *= buffers.to_numpy(table["weight"])
    if settings.half_life:
        ages = (present_of(rows, settings.now) - buffers.to_numpy(table["time"])) / 1e6
        half_lives = ages / (parse_duration(settings.half_life) or 1)
        weights *= 0.5 ** np.clip(half_lives, 0, MOST_HALF_LIVES)
    return weights


def present_of(rows: Rows, now: str | None) -> int:
    """`--now`, or else the time of the newest row that is not after the clock."""
    if now:
        return parse_time(now, "--now")
    tables = (_side(table, LEFT) for piece in rows.input.pieces for table in rows.tables(piece))
    clock, past, any_row = time.time_ns() // 1000, [], []
    for times in (buffers.to_numpy(table["time"]) for table in tables if len(table)):
        any_row.append(times.max())
        past += [times[times <= clock].max()] if times.min() <= clock else []
    return int(max(past or any_row))
