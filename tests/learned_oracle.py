"""docs/learned.md, computed with whole dense matrices."""

import random
from collections import Counter

import numpy as np
import pytest


def learned_scores(members, *, ridge, beta=0.0, candidates=100, kept=None, allowed=None):
    """{cause: {candidate: score}}, negative scores too. `members` is {cause: set of users}."""
    causes = sorted(members)
    users = sorted(set().union(*members.values()))
    has = np.array([[user in members[cause] for cause in causes] for user in users], float)
    sizes, count = has.sum(axis=0), len(causes)
    whole = sum(np.outer(row, row) * row.sum() ** -0.5 for row in has)
    strength = whole / sizes**0.375
    strongest = [
        [j for j in np.argsort(-strength[i], kind="stable") if j != i and whole[i, j]]
        for i in range(count)
    ]
    gram = whole if kept is None else _cut(whole, strongest, strength, sizes, kept)
    gram, exact = (matrix.astype(np.float32).astype(float) for matrix in (gram, whole))
    scales = whole.diagonal().mean() + exact.diagonal()

    scores = {}
    for i, cause in enumerate(causes):
        chosen = [j for j in strongest[i] if not allowed or allowed(cause, causes[j])][:candidates]
        penalties, overlaps = ridge * scales, exact[i, chosen]
        while True:
            system = gram[np.ix_(chosen, chosen)] + np.diag(penalties[chosen])
            weights = np.linalg.solve(system, overlaps)
            if penalties[chosen] @ weights**2 <= weights @ overlaps <= exact[i, i]:
                break
            penalties = 2 * penalties
        residual = exact[i, i] + penalties[i] - weights @ overlaps
        scores[cause] = {}
        for j in chosen:
            twins = [members[causes[k]] == members[causes[j]] for k in chosen]
            score = weights[twins].mean() * penalties[j] / residual
            scores[cause][causes[j]] = score * (sizes[i] / sizes[j]) ** beta
    return scores


def _cut(whole, strongest, strength, sizes, kept):
    is_kept, ceilings = np.eye(len(whole), dtype=bool), np.zeros(len(whole))
    for i, row in enumerate(strongest):
        is_kept[i, row[:kept]] = True
        ceilings[i] = strength[i, row[kept]] if len(row) > kept else 0
    chance = np.outer(whole.sum(axis=1), whole.sum(axis=1)) / whole.sum()
    bounds = np.outer(ceilings, sizes**0.375)
    return np.where(is_kept | is_kept.T, whole, np.minimum(chance, np.minimum(bounds, bounds.T)))


def assert_lists_match(lists, scores, members, top=100, least=0.0, error=2e-6):
    """`lists` is {cause: [(neighbour, score, common), ...]}. Close scores may swap at the cut."""
    assert set(lists) <= set(scores)
    for cause, expected in scores.items():
        found = lists.get(cause, [])
        assert len(found) <= top
        assert found == sorted(found, key=lambda row: (-row[1], row[0]))
        slack = error * max(map(abs, expected.values()), default=0)
        for neighbour, score, common in found:
            assert score > 0 and score >= least
            assert score == pytest.approx(expected[neighbour], abs=slack)
            assert common == len(members[cause] & members[neighbour])
        cut = found[-1][1] if len(found) == top else least
        assert {n for n, s in expected.items() if s > cut + slack} <= {row[0] for row in found}


def members_of(pairs, of="causes", min_members=1, max_memberships=10**9, **_):
    """{cause: set of users} after the filters, or the other way round."""
    pairs = set(pairs)
    memberships = Counter(user for user, _ in pairs)
    pairs = [pair for pair in pairs if memberships[pair[0]] <= max_memberships]
    sizes = Counter(cause for _, cause in pairs)
    members = {}
    for user, cause in pairs:
        if sizes[cause] >= min_members:
            owner, member = (user, cause) if of == "users" else (cause, user)
            members.setdefault(owner, set()).add(member)
    return members


def skewed_pairs():
    """120 users in causes 0 to 39, the lower ones more popular, and 40 as a copy of 5."""
    generator = random.Random(0)
    pairs = [(u, c) for u in range(120) for c in range(40) if generator.random() < 2 / (c + 4)]
    return pairs + [(user, 40) for user, cause in pairs if cause == 5]
