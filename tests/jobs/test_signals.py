"""`after`, `before` and `content`, against oracles written from their definitions."""

import math
import re
from collections import Counter, defaultdict

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from tests.small_limits import squeezed

QUICK = settings(
    max_examples=20, deadline=None, derandomize=True, database=None, phases=["generate"]
)


def scores_of(source, **options):
    try:
        table = reco.similar(source, quiet=True, **options).to_arrow()
    except reco.InputError as error:
        assert "nothing to list" in str(error)
        return {}
    return {(row[0], row[1]): row[3] for row in zip(*table.to_pydict().values(), strict=True)}


def after(rows, window, beta, leads="vb", follows="vb"):
    steps, users, sums = defaultdict(lambda: defaultdict(dict)), defaultdict(set), Counter()
    for user, item, at, event in rows:
        steps[user][at].setdefault(item, set()).add(event)
        if event in follows:
            users[item].add(user)
    for own in steps.values():
        ordered = [own[at] for at in sorted(own)]
        for s, early in enumerate(ordered):
            for lag, late in enumerate(ordered[s + 1 : s + 1 + window], 1):
                for i in (i for i in early if early[i] & set(leads)):
                    for j in (j for j in late if j != i and late[j] & set(follows)):
                        sums[i, j] += 1 / (lag * math.sqrt(len(early) * len(late)))
    return {(i, j): total / len(users[j]) ** beta for (i, j), total in sums.items()}


def log_of(rows):
    return pa.table(
        dict(zip(["user_id", "cause_id", "at", "event"], zip(*rows, strict=True), strict=True))
    )


@QUICK
@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.integers(0, 9),
            st.sampled_from([-(2**62), -1, 0, 1, 2, 3, 4, 5, 2**62]),
            st.sampled_from("vb"),
        ),
        min_size=10,
        max_size=90,
    ),
    st.sampled_from(["after", "before"]),
    st.sampled_from([1, 2, 10]),
    st.booleans(),
    st.sampled_from([None, 3000]),
)
def test_order_equals_the_definition(rows, measure, window, two_sides, memory):
    rows = [*rows, (0, 0, 0, "v"), (0, 1, 1, "b")]
    sides = {"from_where": "event=v", "to_where": "event=b"} if two_sides else {}
    with squeezed(memory):
        found = scores_of(log_of(rows), measure=measure, order_column="at", window=window, **sides)
    turned = [(user, item, at if measure == "after" else -at, e) for user, item, at, e in rows]
    assert found == pytest.approx(after(turned, window, 0.2, *"vb" * two_sides), rel=3e-7)


def test_a_history_longer_than_the_stored_step_numbers():
    rows = [(1, step * step % 7, step, "v") for step in range(1200)]
    found = scores_of(log_of(rows), measure="after", order_column="at", window=1000, beta=0)
    assert found == pytest.approx(after(rows, 1000, 0), rel=3e-7)


def test_times_as_text(tmp_path):
    lines = ["user_id,cause_id,day", "1,B,2024-01-10", "1,A,2024-01-02", "1,C,2024-02-01"]
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    expected = {("A", "B"): 1, ("A", "C"): 0.5, ("B", "C"): 1}
    assert scores_of(path, measure="after", time_column="day") == expected


def content(items, most):
    terms = {
        id: {
            (n, w) for n, text in enumerate(texts) for w in re.findall(r"[^\W_]+", text.casefold())
        }
        for id, texts in items.items()
    }
    counts = Counter(term for own in terms.values() for term in own)
    weights = {t: math.log(len(items) / n) ** 2 * (n <= most) for t, n in counts.items()}
    norms = {id: math.sqrt(sum(map(weights.get, own))) for id, own in terms.items()}
    products = {(i, j): sum(map(weights.get, terms[i] & terms[j])) for i in items for j in items}
    return {(i, j): p / norms[i] / norms[j] for (i, j), p in products.items() if p and i != j}


WORDS = st.lists(
    st.sampled_from(["Red", "RED", "straße", "STRASSE", "x-2", "帽子", "a_b", "?"]), max_size=4
)


@QUICK
@given(st.lists(st.tuples(WORDS, WORDS), min_size=3, max_size=12), st.sampled_from([3, 100]))
def test_content_equals_the_definition(rows, most):
    catalogue = {
        "title": pa.array([", ".join(title) or None for title, _ in rows], pa.string()),
        "id": range(len(rows)),
        "tags": pa.array([tags or None for _, tags in rows], pa.list_(pa.string())),
    }
    options = {"measure": "content", "features": "title,tags", "max_memberships": most}
    expected = content(
        {id: [" ".join(words) for words in row] for id, row in enumerate(rows)}, most
    )
    assert scores_of(pa.table(catalogue), **options) == pytest.approx(expected, rel=3e-7)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"measure": "after"}, "--time-column or --order-column"),
        ({"measure": "after", "order_column": "step"}, "'step'"),
        ({"measure": "before", "order_column": "event"}, "'event'.*not a whole number"),
        ({"measure": "after", "time_column": "event"}, "'event'"),
        ({"measure": "content"}, "--features"),
        ({"measure": "content", "features": "title", "item_column": "cause_id"}, "'title'"),
        ({"measure": "cosine", "window": 3}, "--window has no effect"),
    ],
)
def test_a_missing_or_unreadable_column_is_refused_by_name(options, named):
    with pytest.raises(reco.InputError, match=named):
        reco.similar(log_of([(1, 2, 3, "v"), (1, 3, 4, "b")]), **options)
