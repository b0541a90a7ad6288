"""`reco similar` in plain Python sets, straight from the definitions."""

import math
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from functools import cache

import pyarrow as pa
import pytest

COUNTING_MEASURES = [
    *("common", "confidence", "jaccard", "dice", "cosine", "overlap", "lift", "llr"),
    *("asymmetric-cosine", "tversky"),
]


def table_of(rows):
    """(user, cause) pairs as reco's default columns."""
    users, causes = zip(*rows, strict=True)
    return pa.table({"user_id": users, "cause_id": causes})


def rows_of(**members):
    """`rows_of(A={1, 2})` gives (1, "A") and (2, "A")."""
    return [(user, cause) for cause, users in members.items() for user in users]


def g_squared(c, a, b, users):
    cells = [(c, a, b), (a - c, a, users - b), (b - c, users - a, b)]
    cells.append((users - a - b + c, users - a, users - b))
    terms = (
        seen * (Decimal(seen * users) / (row * column)).ln() for seen, row, column in cells if seen
    )
    return float(2 * sum(terms))


def cosine(c, a, b, h):
    """In 28 digits, so that equal values round alike however they are written."""
    return float(c / (Decimal(a * b).sqrt() + Decimal(h)))


@cache
def power(base, exponent):
    return Decimal(base) ** exponent


def asymmetric_cosine(c, a, b, h, alpha):
    alpha = Decimal(str(alpha))
    return float(c / (power(a, alpha) * power(b, 1 - alpha) + Decimal(h)))


def tversky(c, a, b, h, alpha, beta):
    """The parameters are the decimals that the user typed."""
    h, alpha, beta = (Fraction(str(value)) for value in (h, alpha, beta))
    return float(c / (c + alpha * (a - c) + beta * (b - c) + h))


@cache
def score(measure, c, a, b, users, h, alpha=1, beta=0):
    return {
        "common": lambda: c,
        "confidence": lambda: c / (a + h),
        "jaccard": lambda: c / (a + b - c + h),
        "dice": lambda: 2 * c / (a + b + h),
        "cosine": lambda: cosine(c, a, b, h),
        "overlap": lambda: c / (min(a, b) + h),
        "lift": lambda: users * c / (a * b + h),
        "llr": lambda: g_squared(c, a, b, users) if users * c > a * b else None,
        "asymmetric-cosine": lambda: asymmetric_cosine(c, a, b, h, alpha),
        "tversky": lambda: tversky(c, a, b, h, alpha, beta),
    }[measure]()


def grouped(pairs):
    groups = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return groups


def filtered(rows, max_memberships=None, min_members=1):
    causes_of = grouped(rows)
    rows = {(u, c) for u, c in rows if len(causes_of[u]) <= (max_memberships or math.inf)}
    members = grouped((c, u) for u, c in rows)
    return {(u, c) for u, c in rows if len(members[c]) >= min_members}


def allows(cause, other, only, same, different):
    """`only` is a set of ids. `same` and `different` are lists of {id: its value or values}."""
    if only is not None and other not in only:
        return False
    if any(one not in groups for groups in (*same, *different) for one in (cause, other)):
        return False

    def share(groups):
        own, others = (g if isinstance(g, list) else [g] for g in (groups[cause], groups[other]))
        return bool({*own} & {*others} - {None})

    return all(map(share, same)) and not any(map(share, different))


def similar(
    rows,
    *,
    to_rows=None,
    of="causes",
    measure="common",
    top=100,
    shrink=0,
    alpha=1,
    beta=0,
    min_common=1,
    min_score=None,
    min_members=1,
    max_memberships=None,
    exclude=(),
    only=None,
    same=(),
    different=(),
    begin_at=None,
    end_at=None,
):
    """(id, neighbour, rank, score, common) rows.

    With `to_rows`, lists belong to the causes of `rows` and hold the causes of `to_rows`. The
    filters on sizes then count the memberships of either side.
    """
    sides = set(rows), set(rows if to_rows is None else to_rows)
    kept = filtered(sides[0] | sides[1], max_memberships, min_members)
    members, to_members = (
        grouped(side & kept if of == "users" else ((c, u) for u, c in side & kept))
        for side in sides
    )
    users = len(set().union(*members.values(), *to_members.values()))
    result = []
    for cause, own in sorted(members.items()):
        if (begin_at is not None and cause < begin_at) or (end_at is not None and cause > end_at):
            continue
        candidates = []
        for other, theirs in to_members.items():
            common = len(own & theirs)
            if other == cause or other in exclude or common < min_common:
                continue
            if not allows(cause, other, only, same, different):
                continue
            value = score(measure, common, len(own), len(theirs), users, shrink, alpha, beta)
            if value is not None and (min_score is None or value >= min_score):
                candidates.append((-value, other, common))
        for rank, (value, other, common) in enumerate(sorted(candidates)[:top], 1):
            result.append((cause, other, rank, -value, common))
    return result


def listed(result):
    """A result's rows, as the oracle gives them."""
    return [tuple(row.values()) for row in result.to_arrow().to_pylist()]


def assert_same(actual, expected):
    assert [row[:3] + row[4:] for row in actual] == [row[:3] + row[4:] for row in expected]
    scores = [row[3] for row in actual]
    are_sums = all(math.ldexp(math.frexp(score)[0], 24).is_integer() for score in scores)
    assert scores == pytest.approx([row[3] for row in expected], rel=2e-7 if are_sums else 1e-11)
