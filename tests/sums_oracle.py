"""The summing jobs in plain Python, straight from their definitions.

Sums are exact and then rounded as a score is stored, so most results can be compared bit for bit.
"""

import math
from collections import Counter, defaultdict
from fractions import Fraction

import reco
from tests import oracle


def unless_empty(job, *arguments, **options):
    """The job's result, or None where it is refused for having no lists."""
    try:
        return job(*arguments, **options)
    except reco.InputError as error:
        if not str(error).startswith(("There is nothing to list", "None of the input's")):
            raise
        return None


def rows_unless_empty(job, *arguments, **options):
    result = unless_empty(job, *arguments, **options)
    return [] if result is None else oracle.listed(result)


def stored(score):
    """To 24 significant bits, rounding up from a little under half a step."""
    fraction, exponent = math.frexp(score)
    steps = math.floor(abs(fraction) * 2**24 + 0.5 + 0x9E377 / 2**29)
    return math.copysign(math.ldexp(steps, exponent - 24), score)


def total(terms, factor=1.0):
    return stored(math.fsum(terms) * factor)


def largest(terms):
    """The lowest key of the largest of `terms`, compared as they would be stored."""
    return best({key: stored(term) for key, term in terms.items()}, 1)[0][0]


def added(terms):
    """One after another. The built-in `sum` compensates for rounding."""
    total = 0.0
    for term in terms:
        total += term
    return total


def profiles(rows, weighted):
    """{user: {cause: weight}} from (user, cause, weight) rows."""
    found = defaultdict(lambda: defaultdict(list))
    for user, cause, weight in rows:
        found[user][cause].append(weight)
    return {
        user: {cause: added(sorted(each)) if weighted else 1.0 for cause, each in has.items()}
        for user, has in found.items()
    }


def best(scores, top):
    return sorted(scores.items(), key=lambda pair: (-pair[1], pair[0]))[:top]


def suggest(edges, *, weighted=False, undirected=False, cutoff=1, top=50):
    if undirected:
        edges = [*edges, *((b, a, weight) for a, b, weight in edges if a != b)]
    graph, result = profiles(edges, weighted), []
    for node, own in sorted(graph.items()):
        terms = defaultdict(list)
        for middle in own:
            for target, weight in graph.get(middle, {}).items():
                terms[target].append(weight)
        scores = {t: total(each) for t, each in terms.items() if t != node and t not in own}
        scores = {target: score for target, score in scores.items() if score > stored(cutoff)}
        result += [(node, t, rank, s) for rank, (t, s) in enumerate(best(scores, top), 1)]
    return result


def recommend(
    rows,
    lists,
    *,
    of="causes",
    weighted=False,
    top=10,
    normalize=False,
    fill=False,
    quota=None,
    times=None,
    active=None,
    seen=None,
    listable=None,
):
    """`lists` are the rows of a similar result, and `times` has the newest of each membership.

    `seen` has the (user, cause) pairs never to recommend, by default those of `rows`. `listable`
    has the causes that may be recommended, by default all.
    """
    seen = {row[:2] for row in rows} if seen is None else seen

    def is_open(user, cause):
        return (user, cause) not in seen and (listable is None or cause in listable)

    has, result = profiles(rows, weighted), []
    sizes = Counter(cause for own in has.values() for cause in own)
    similar = defaultdict(dict)
    for owner, neighbour, _, score, _ in lists:
        similar[owner][neighbour] = score

    def scaled(owner):
        whole = added(similar[owner].values()) if normalize else 1
        return {neighbour: score / whole for neighbour, score in similar[owner].items()}

    def passed_on(user, neighbour):
        merit = {c: times[neighbour, c] if times else sizes[c] for c in has.get(neighbour, {})}
        lacking = [cause for cause, _ in best(merit, None) if is_open(user, cause)]
        similarity = Fraction(similar[user][neighbour]).limit_denominator(10**6)
        return lacking[: math.ceil(quota * similarity) if quota else None]

    for user, own in sorted(has.items()):
        if active is not None and user not in active:
            continue
        terms = defaultdict(dict)
        for source, weight in sorted((own if of == "causes" else scaled(user)).items()):
            if of == "causes":
                offered = scaled(source)
            else:
                offered = {cause: has[source][cause] for cause in passed_on(user, source)}
            for cause, value in offered.items():
                terms[cause][source] = weight * value
        scores = {
            cause: total(each.values()) for cause, each in terms.items() if is_open(user, cause)
        }
        scores = {cause: score for cause, score in scores.items() if score > 0}
        because = {cause: largest(terms[cause]) for cause in scores}
        if fill:
            scores = {
                c: size / len(has) - 1 for c, size in sizes.items() if is_open(user, c)
            } | scores
        for rank, (cause, score) in enumerate(best(scores, top), 1):
            result.append((user, cause, rank, score, because.get(cause)))
    return result


def merge(previous, today, rows, active, keep, now):
    """`previous` has dates, and `today` none. Both are result rows."""
    has, lists, current = {row[:2] for row in rows}, defaultdict(dict), {row[:2] for row in today}
    for user, cause, _, score, because, date in previous:
        if user not in active or (user, cause) not in has:
            lists[user][cause] = (score, because, date)
    for user, cause, _, score, because in today:
        if lists[user].get(cause, [None])[0] != score:
            lists[user][cause] = (score, because, now)
    result = []
    for user, entries in sorted(lists.items()):
        while user in active and len(entries) > keep:
            stale = [c for c in sorted(entries, reverse=True) if (user, c) not in current]
            del entries[min(stale, key=lambda c: (entries[c][2], entries[c][0]))]
        ranked = best({cause: entry[0] for cause, entry in entries.items()}, None)
        result += [(user, c, rank, *entries[c]) for rank, (c, _) in enumerate(ranked, 1)]
    return result


def similar_scores(
    rows,
    *,
    measure,
    of="causes",
    alpha=1,
    beta=0,
    shrink=0,
    min_common=1,
    min_members=1,
    max_memberships=None,
    exclude=(),
):
    """{(id, neighbour): (score, common)} by rp3beta or weighted cosine, uncut."""
    left = oracle.filtered([row[:2] for row in rows], max_memberships, min_members)
    rows = [(u, c, w) if of == "users" else (c, u, w) for u, c, w in rows if (u, c) in left]
    members = profiles(rows, weighted=True)
    degrees = Counter(user for own in members.values() for user in own)
    result = {}
    for cause, own in members.items():
        for other, theirs in members.items():
            shared = own.keys() & theirs.keys()
            if other == cause or other in exclude or len(shared) < min_common:
                continue
            if measure == "rp3beta":
                walks = sum((1 / len(own)) ** alpha * (1 / degrees[u]) ** alpha for u in shared)
                result[cause, other] = walks / len(theirs) ** beta, len(shared)
            elif product := sum(own[user] * theirs[user] for user in shared):
                norms = math.hypot(*own.values()) * math.hypot(*theirs.values())
                result[cause, other] = product / (norms + shrink), len(shared)
    return result
