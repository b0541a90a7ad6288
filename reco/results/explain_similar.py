"""One pair of a `similar` result, worked out again from the input."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.options import pick
from reco.config.similar import Similar
from reco.errors import InputError
from reco.inputs.rows import Rows, other_role
from reco.inputs.tables import read_ids
from reco.kernels.measures import MEASURES, UNLISTED, Scorer
from reco.results.explain_learned import explain_learned
from reco.results.explanation import Explanation, Question
from reco.results.members import FilteredInput, distinct_pairs
from reco.results.text import number
from reco.storage import buffers, ids


def explain_similar(question: Question, rows: Rows, answer: Explanation) -> str | None:
    """Fill in the figures. Return why the pair is unlisted, or None if it should be listed."""
    if question.keys[0] == question.keys[1]:
        return f"a {question.lists.kind.owner.noun} is never its own neighbour"
    settings = pick(Similar, question.lists.manifest.settings)
    role, members = question.lists.kind.listed.role, FilteredInput(rows, settings)
    found = distinct_pairs(rows, role, pa.concat_arrays(question.keys))
    left = members.with_partners_left(role, found)
    own, other = (left.filter(pc.equal(left["key"], key[0])) for key in question.keys)
    for key, label, kept in zip(question.keys, question.labels, (own, other), strict=True):
        before = len(found.filter(pc.equal(found["key"], key[0])))
        if reason := _why_dropped(label, before, len(kept), settings):
            return reason

    in_own, in_other = _intersect(own["partner"], other["partner"])
    answer.size, answer.neighbour_size, answer.common = len(own), len(other), len(in_own)
    noun = "members" if role == "item" else "memberships"
    answer.steps += [
        (f"a = {len(own):,}", f"{noun} of {question.labels[0]}"),
        (f"b = {len(other):,}", f"{noun} of {question.labels[1]}"),
        (f"c = {len(in_own):,}", f"{noun} in common"),
    ]
    if not answer.common:
        return f"they have no {noun} in common"

    shared = buffers.whole(own["partner"].take(in_own))
    if settings.measure == "learned":
        omitted = explain_learned(question, rows, answer, settings, shared)
        return _why_unlisted(question, rows, answer, settings, omitted)
    if settings.measure == "rp3beta":
        _score_walk(answer, members.degrees(other_role(role), shared), settings)
    elif settings.weight_column:
        weights, other_weights = own["weight"].to_numpy(), other["weight"].to_numpy()
        product = float(weights[in_own] @ other_weights[in_other])
        _score_weighted(answer, product, weights, other_weights, settings)
    else:
        population = "users" if role == "item" else "causes"
        _score_counts(answer, population, question.lists.manifest.counts[population], settings)
    return _why_unlisted(question, rows, answer, settings)


def _intersect(one: Any, other: Any) -> tuple[Any, Any]:
    """Positions in each of the keys that two sorted arrays of distinct keys share."""
    one, other = one.to_numpy(), other.to_numpy()
    nearest = np.minimum(np.searchsorted(other, one), len(other) - 1)
    in_one = np.flatnonzero(other[nearest] == one)
    return in_one, nearest[in_one]


def _why_dropped(label: str, before: int, after: int, settings: Similar) -> str | None:
    most, least = settings.max_memberships, settings.min_members
    if not before:
        return f"{label} is not in the input"
    if settings.of == "users":
        if most is not None and before > most:
            return f"{label} has {before:,} memberships, more than --max-memberships {most}"
        return None if after else f"--min-members {least} drops all the causes of {label}"
    if not after:
        return f"--max-memberships {most} drops all the members of {label}"
    if after < least:
        counted = f" after --max-memberships {most}" if after < before else ""
        return f"the size of {label}{counted} is {after:,}, less than --min-members {least}"
    return None


def _score_counts(answer: Explanation, population: str, total: int, settings: Similar) -> None:
    values: dict[str, Any] = {"c": answer.common, "a": answer.size, "b": answer.neighbour_size}
    arrays = (np.array([value], np.float64) for value in values.values())
    scorer = Scorer(settings.measure, total, settings.shrink, settings.alpha, settings.beta)
    score = float(scorer.score(*arrays)[0])
    formula = MEASURES[settings.measure].formula
    if "U" in formula:
        answer.steps.append((f"U = {total:,}", f"{population} in all"))
    if score != UNLISTED:
        _state(answer, settings, formula, {**values, "U": total}, score)


def _score_weighted(
    answer: Explanation, product: float, weights: Any, other_weights: Any, settings: Similar
) -> None:
    own, other = float(weights @ weights), float(other_weights @ other_weights)
    answer.steps += [
        (f"P = {number(product)}", "the two weights multiplied, summed over those in common"),
        (f"A = {number(own)}", "the squared weights of the first, summed"),
        (f"B = {number(other)}", "the squared weights of the second, summed"),
    ]
    score = product / (np.sqrt(own) * np.sqrt(other) + settings.shrink) if product else 0.0
    _state(answer, settings, "P / (√(A·B) + h)", {"P": product, "A": own, "B": other}, score)


def _score_walk(answer: Explanation, degrees: Any, settings: Similar) -> None:
    a, b = answer.size or 1, answer.neighbour_size or 1
    total = float(np.sum(degrees.astype(np.float64) ** -settings.alpha))
    degree = "a user's memberships" if settings.of == "causes" else "a cause's members"
    answer.steps.append((f"S = {number(total)}", f"Σ 1 / d^α over those in common; d is {degree}"))
    values = {"S": total, "a": a, "b": b, "α": settings.alpha, "β": settings.beta}
    score = total / (a**settings.alpha * b**settings.beta)
    _state(answer, settings, "S / (a^α · b^β)", values, score)


def _state(
    answer: Explanation, settings: Similar, formula: str, values: dict[str, Any], score: float
) -> None:
    if settings.shrink:
        answer.steps.append((f"h = {number(settings.shrink)}", "--shrink"))
    else:
        formula = formula.replace("(√(a·b) + h)", "√(a·b)").replace("(√(A·B) + h)", "√(A·B)")
        formula = formula.replace("(a + h)", "a").replace("(min(a, b) + h)", "min(a, b)")
        formula = formula.replace(" + h", "")
    values = {**values, "h": settings.shrink, "α": settings.alpha, "β": settings.beta}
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
    omitted: str | None = None,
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
    if answer.score == 0 and settings.weight_column:
        return "their weights give a score of 0"
    if question.row is not None:
        return omitted
    score = answer.score or 0.0
    if settings.min_score is not None and score < settings.min_score and not omitted:
        return f"its score, {number(score)}, is below --min-score {settings.min_score:g}"
    if settings.exclude:
        try:
            if _is_excluded(question, rows, settings):
                return f"it is in the --exclude file, {settings.exclude}"
        except InputError as error:
            answer.warnings.append(f"The --exclude file could not be checked. {error}")
    return omitted or question.below_the_cut(score)


def _is_excluded(question: Question, rows: Rows, settings: Similar) -> bool:
    def held(keys: Any) -> Any:
        return distinct_pairs(rows, question.lists.kind.listed.role, keys)["key"]

    id_type, heading = question.lists.folder.id_type, question.lists.manifest.id_column
    excluded = read_ids(settings.exclude, id_type, held, settings.encoding, heading)
    return bool(pc.is_in(question.keys[1], excluded)[0].as_py())
