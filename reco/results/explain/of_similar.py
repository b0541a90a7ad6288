"""One pair of a `similar` result, worked out again from the input."""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.options import pick
from reco.config.similar import Similar
from reco.inputs.columns import LEFT, RIGHT
from reco.kernels.measures import MEASURES, UNLISTED, Scorer
from reco.matrix.keyed_rows import Rows, other_role
from reco.results.explain.broken_rules import PairRules
from reco.results.explain.dropped_rows import Sides, filter_to_blame, side_flags
from reco.results.explain.explanation import Explanation, Question
from reco.results.explain.of_learned import explain_learned
from reco.results.explain.user_sets import FilteredInput, distinct_pairs, sizes
from reco.results.text import number
from reco.storage import buffers, ids
from reco.types import Array, Keys, Source


def explain_similar(
    question: Question, rows: Rows, answer: Explanation, source: Source | None = None
) -> str | None:
    """Fill in the figures. Return why the pair is unlisted, or None if it should be listed.

    `source` is what `rows` was opened from, if that is not their own list of files.
    """
    if question.keys[0] == question.keys[1]:
        return f"a {question.lists.kind.owner.noun} is never its own neighbour"
    settings = pick(Similar, question.lists.manifest.settings)
    source = rows.input.sources if source is None else source
    role, sides = question.lists.kind.listed.role, Sides.of(rows, source, settings)
    users, flags = FilteredInput(sides.either, settings), side_flags(settings)
    found = distinct_pairs(sides.either, role, pa.concat_arrays(question.keys))
    left = users.with_partners_left(
        role, weighed_words(rows, found) if settings.features else found
    )

    kept = []
    for side, (key, label) in enumerate(zip(question.keys, question.labels, strict=True)):
        before, after = (pairs.filter(pc.equal(pairs["key"], key[0])) for pairs in (found, left))
        partners = _partners(sides, role, question, side) if any(flags) else before["partner"]
        if not len(partners):
            is_found = partial(_has_rows, role, question, side)
            return _why_absent(
                label, flags[side], filter_to_blame(rows, source, settings, is_found)
            )
        if reason := _why_dropped(label, len(before), len(after), settings):
            return reason
        kept.append(after.filter(pc.is_in(after["partner"], value_set=partners)))

    own, other = kept
    in_own, in_other = _intersect(own["partner"].to_numpy(), other["partner"].to_numpy())
    answer.size, answer.neighbour_size, answer.common = len(own), len(other), len(in_own)
    noun = "terms" if settings.features else "members" if role == "item" else "memberships"
    for letter, pairs, label, flag in zip("ab", kept, question.labels, flags, strict=True):
        meaning = f"{noun} of {label}{f', by {flag}' if flag else ''}"
        answer.steps.append((f"{letter} = {len(pairs):,}", meaning))
    answer.steps.append((f"c = {len(in_own):,}", f"{noun} in common"))
    if not answer.common:
        blamed = filter_to_blame(rows, source, settings, partial(_have_common, role, question))
        return f"they have no {noun} in common{f' after {blamed}' if blamed else ''}"

    shared, omitted = buffers.whole(own["partner"].take(in_own)), None
    if MEASURES[settings.measure].kernel == "learned":
        omitted = explain_learned(question, rows, answer, settings, shared)
    elif MEASURES[settings.measure].kernel == "steps":
        terms = step_terms(question, rows, users, shared, settings)
        when = f"{settings.measure} {question.labels[0]} within --window {settings.window}"
        answer.common, total = len(terms), float(terms.sum())
        if not answer.common:
            return f"no one took it {when}"
        answer.steps += [
            (f"n = {len(terms):,}", f"times that one took it {when}, in steps s and t"),
            (
                f"S = {number(total)}",
                "Σ 1 / (|t − s|·√(|s|·|t|)) over those; |s| is a step's items",
            ),
        ]
        formula, values = MEASURES[settings.measure].formula, {"S": total, "b": len(other)}
        _state(answer, settings, formula, values, total / len(other) ** settings.discount)
    elif settings.is_weighted:
        if settings.features:
            list_words(answer, own.take(in_own), settings)
        weights, other_weights = own["weight"].to_numpy(), other["weight"].to_numpy()
        product = float(weights[in_own] @ other_weights[in_other])
        _score_weighted(answer, product, weights, other_weights, settings)
    elif MEASURES[settings.measure].kernel == "sum":
        theirs = distinct_pairs(sides.neighbour, other_role(role), shared)
        degrees = sizes(users.with_partners_left(other_role(role), theirs), shared)
        _score_walk(answer, degrees, settings)
    else:
        population = "users" if role == "item" else "causes"
        _score_counts(answer, population, question.lists.manifest.counts[population], settings)
    return _why_unlisted(question, rows, answer, settings, omitted)


def _partners(sides: Sides, role: str, question: Question, side: int) -> pa.ChunkedArray:
    """The users of the first id (0) or the second (1) on its own side, before filters on size."""
    rows = sides.neighbour if side else sides.own
    return distinct_pairs(rows, role, question.keys[side])["partner"]


def _has_rows(role: str, question: Question, side: int, sides: Sides) -> bool:
    return len(_partners(sides, role, question, side)) > 0


def _have_common(role: str, question: Question, sides: Sides) -> bool:
    own, other = (_partners(sides, role, question, side) for side in (0, 1))
    return bool(pc.any(pc.is_in(own, value_set=other)).as_py())


def _intersect(one: Array, other: Array) -> tuple[Array, Array]:
    """Positions in each of the keys that two sorted arrays of distinct keys share."""
    if not len(other):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    nearest = np.minimum(np.searchsorted(other, one), len(other) - 1)
    in_one = np.flatnonzero(other[nearest] == one)
    return in_one, nearest[in_one]


def _why_absent(label: str, side_flags: str, blamed: str | None) -> str:
    rows = f"row that meets {side_flags}" if side_flags else "row"
    if blamed:
        return f"{label} has no {rows} after {blamed}"
    return f"{label} has no {rows}" if side_flags else f"{label} is not in the input"


def _why_dropped(label: str, before: int, after: int, settings: Similar) -> str | None:
    most, least = settings.max_memberships, settings.min_members
    if settings.of == "users":
        if most is not None and before > most:
            return f"{label} has {before:,} memberships, more than --max-memberships {most}"
        return None if after else f"--min-members {least} drops all the causes of {label}"
    if not after and settings.features:
        return f"{label} has no term that some items lack and at most --max-memberships {most} have"
    if not after:
        return f"--max-memberships {most} drops all the members of {label}"
    if after < least:
        counted = f" after --max-memberships {most}" if after < before else ""
        return f"the size of {label}{counted} is {after:,}, less than --min-members {least}"
    return None


def _score_counts(answer: Explanation, population: str, total: int, settings: Similar) -> None:
    values = {"c": answer.common or 0, "a": answer.size or 0, "b": answer.neighbour_size or 0}
    arrays = (np.array([value], np.float64) for value in values.values())
    scorer = Scorer(settings.measure, total, settings.shrink, settings.alpha, settings.discount)
    score = float(scorer.score(*arrays)[0])
    formula = MEASURES[settings.measure].formula
    if "U" in formula:
        answer.steps.append((f"U = {total:,}", f"{population} in all"))
    if score != UNLISTED:
        _state(answer, settings, formula, {**values, "U": total}, score)


def _score_weighted(
    answer: Explanation, product: float, weights: Array, other_weights: Array, settings: Similar
) -> None:
    own, other = float(weights @ weights), float(other_weights @ other_weights)
    answer.steps += [
        (f"P = {number(product)}", "the two weights multiplied, summed over those in common"),
        (f"A = {number(own)}", "the squared weights of the first, summed"),
        (f"B = {number(other)}", "the squared weights of the second, summed"),
    ]
    score = product / (np.sqrt(own) * np.sqrt(other) + settings.shrink) if product else 0.0
    formula = MEASURES[settings.measure].weighted_formula or MEASURES[settings.measure].formula
    _state(answer, settings, formula, {"P": product, "A": own, "B": other}, score)


def _score_walk(answer: Explanation, degrees: Array, settings: Similar) -> None:
    a, b = answer.size or 1, answer.neighbour_size or 1
    total = float(np.sum(degrees.astype(np.float64) ** -settings.alpha))
    degree = "a user's memberships" if settings.of == "causes" else "a cause's members"
    degree += " by --to-where" if settings.to_where else ""
    answer.steps.append((f"S = {number(total)}", f"Σ 1 / d^α over those in common; d is {degree}"))
    score = total / (a**settings.alpha * b**settings.discount)
    _state(
        answer, settings, MEASURES[settings.measure].formula, {"S": total, "a": a, "b": b}, score
    )


def _state(
    answer: Explanation, settings: Similar, formula: str, values: dict[str, float], score: float
) -> None:
    if settings.shrink:
        answer.steps.append((f"h = {number(settings.shrink)}", "--shrink"))
    else:
        # A lone term beside h needs no brackets without it.
        formula = re.sub(r"\((\w*√?(?:\([^()]*\))?) \+ h\)", r"\1", formula).replace(" + h", "")
    values = {**values, "h": settings.shrink, "α": settings.alpha, "β": settings.discount}
    # Without thousands separators, which would be lost among the formula's own commas.
    filled = re.sub(
        rf"\b[{''.join(values)}]\b", lambda m: number(values[m[0]]).replace(",", ""), formula
    )
    answer.score = float(score)
    stages = [formula, *([] if formula == "c" else [filled]), number(score)]
    answer.steps.append((settings.measure, " = ".join(stages)))


def _why_unlisted(
    question: Question,
    rows: Rows,
    answer: Explanation,
    settings: Similar,
    omitted: str | None,
) -> str | None:
    """`omitted` is the measure's own reason, which a rule's comes before."""
    id_type = question.lists.folder.id_type
    key, owner = question.keys[0][0].as_py(), question.labels[0]
    if settings.begin_at is not None and key < ids.parse_key(settings.begin_at, id_type):
        return f"{owner} comes before --begin-at {settings.begin_at}, so it has no list"
    if settings.end_at is not None and key > ids.parse_key(settings.end_at, id_type):
        return f"{owner} comes after --end-at {settings.end_at}, so it has no list"
    if (answer.common or 0) < settings.min_common:
        return (
            f"they have {answer.common:,} in common, fewer than --min-common {settings.min_common}"
        )
    if answer.score is None and not omitted:
        return "they have no more in common than chance would give (U·c ≤ a·b), as llr requires"
    if answer.score == 0 and settings.is_weighted:
        return "their weights give a score of 0"
    if question.row is not None:
        return omitted
    rules = PairRules(question, rows, answer, settings)
    if reason := rules.forbidden() or omitted:
        return reason
    score = answer.score or 0.0
    if settings.min_score is not None and score < settings.min_score:
        return f"its score, {number(score)}, is below --min-score {settings.min_score:g}"
    return rules.capped(score) or question.below_the_cut(score)


_WORDS_SHOWN = 10


def step_terms(
    question: Question, rows: Rows, filtered: FilteredInput, users: Keys, settings: Similar
) -> Array:
    """1 / ((t − s)·√(|s|·|t|)) for each time that one of `users` took the two within the window."""
    table = pa.concat_tables(rows.matching("user", users))
    for role, side, key in zip(("own", "other"), (LEFT, RIGHT), question.keys, strict=True):
        if side not in table.column_names:
            table = table.append_column(side, pa.repeat(True, len(table)))
        table = table.append_column(role, pc.and_(table[side], pc.equal(table["item"], key[0])))
    table = table.filter(pc.or_(table[LEFT], table[RIGHT]))
    table = table.filter(pc.is_in(table["item"], filtered.items_left(table["item"].unique())))
    direction = "ascending" if settings.measure == "after" else "descending"
    steps = (
        table.group_by(["user", "time"])
        .aggregate([("item", "count_distinct"), ("own", "any"), ("other", "any")])
        .sort_by([("user", "ascending"), ("time", direction)])
    )
    user = buffers.to_numpy(pc.index_in(steps["user"], users))
    size, has_other = steps["item_count_distinct"].to_numpy(), steps["other_any"].to_numpy()
    starts, terms = np.flatnonzero(steps["own_any"].to_numpy()), []
    for gap in range(1, settings.window + 1):
        starts = starts[starts + gap < len(user)]
        first = starts[(user[starts + gap] == user[starts]) & has_other[starts + gap]]
        terms.append(1 / (gap * np.sqrt(size[first] * size[first + gap])))
    return np.concatenate(terms)


def weighed_words(rows: Rows, pairs: pa.Table) -> pa.Table:
    """Some items' terms with the weight ln(items ÷ items that have it), if that is above 0."""
    terms = pairs["partner"].unique()
    having = sizes(distinct_pairs(rows, "user", terms), terms)
    # The reader gives every item one term in common, so the commonest has them all.
    weights = np.log(having.max(initial=1) / having)[pc.index_in(pairs["partner"], terms)]
    return pairs.append_column("weight", [weights]).filter(weights > 0)


def list_words(answer: Explanation, shared: pa.Table, settings: Similar) -> None:
    """Add a step for each of the heaviest terms in common."""
    shown = shared.sort_by([("weight", "descending")])[:_WORDS_SHOWN]
    terms = ids.from_keys(buffers.whole(shown["partner"]), pa.string()).to_pylist()
    for term, weight in zip(terms, shown["weight"].to_pylist(), strict=True):
        column, word = term.split(" ", 1)
        feature = (settings.features or ())[int(column)]
        answer.steps.append((f"  {number(weight)}", f"the weight of {word!r} in {feature}"))
