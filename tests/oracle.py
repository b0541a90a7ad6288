"""`reco similar` in plain Python sets, straight from the definitions."""

import math
from collections import defaultdict
from decimal import Decimal

import pyarrow as pa
import pytest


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


def score(measure, c, a, b, users, h):
    return {
        "common": lambda: c,
        "confidence": lambda: c / (a + h),
        "jaccard": lambda: c / (a + b - c + h),
        "dice": lambda: 2 * c / (a + b + h),
        "cosine": lambda: cosine(c, a, b, h),
        "overlap": lambda: c / (min(a, b) + h),
        "lift": lambda: users * c / (a * b + h),
        "llr": lambda: g_squared(c, a, b, users) if users * c > a * b else None,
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


def similar(
    rows,
    *,
    of="causes",
    measure="common",
    top=100,
    shrink=0,
    min_common=1,
    min_score=None,
    min_members=1,
    max_memberships=None,
    exclude=(),
    begin_at=None,
    end_at=None,
):
    """(id, neighbour, rank, score, common) rows."""
    rows = filtered(rows, max_memberships, min_members)
    members = grouped(rows if of == "users" else ((c, u) for u, c in rows))
    users = len(set().union(*members.values()))
    result = []
    for cause, own in sorted(members.items()):
        if (begin_at is not None and cause < begin_at) or (end_at is not None and cause > end_at):
            continue
        candidates = []
        for other, theirs in members.items():
            common = len(own & theirs)
            if other == cause or other in exclude or common < min_common:
                continue
            value = score(measure, common, len(own), len(theirs), users, shrink)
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
    assert [row[3] for row in actual] == pytest.approx([row[3] for row in expected], rel=1e-11)
