"""Row filters, catalogue rules and two kinds of row, alone and combined, through whole jobs."""

from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from reco.kernels.allowed import SharedValues
from reco.kernels.matrices import Csr
from tests import oracle, sums_oracle
from tests.oracle import listed
from tests.small_limits import squeezed

EVENTS = {"view": 1, "cart": 0.5, "purchase": 5}
START, CAUSES = 1_700_000_000, 14
memories = st.sampled_from([None, 4000])


@st.composite
def shops(draw):
    """A log of (user, cause, event, rating, time), and a catalogue that lacks some causes."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    name = draw(st.sampled_from([int, "sku-{}".format]))
    log = [
        (
            int(random.integers(16)),
            name(int(CAUSES * random.random() ** 1.4)),
            list(EVENTS)[n % 3 if n < 3 else random.integers(3)],
            9 if n < 3 else int(random.integers(1, 10)),
            START + 5 if n < 3 else START + int(random.integers(10)),
        )
        for n in range(130)
    ]
    items = {
        name(n): {
            "in_stock": bool(random.random() < 0.8),
            "price": float(random.choice([5, 99.5, 100])),
            "category": [None, "hats", "hats", "hats", "bags", "bags"][random.integers(6)],
            "brand": int(random.integers(2)),
            "parent": n // 2 if n % 5 else None,
            "tags": [f"t{tag}" for tag in random.choice(90, random.choice([0, 1, 3, 40]))],
        }
        for n in range(CAUSES + 2)
        if n == 1 or random.random() < 0.9
    }
    return log, items


def table_of(log):
    names = ["user_id", "cause_id", "event", "rating", "time"]
    return pa.table(dict(zip(names, zip(*log, strict=True), strict=True)))


def saved(items, path):
    pq.write_table(pa.Table.from_pylist([{"cause_id": k, **v} for k, v in items.items()]), path)
    return path


FILTERS = [
    ({}, lambda row: True),
    ({"where": ["rating>=3", "event!=cart"]}, lambda row: row[3] >= 3 and row[2] != "cart"),
    (
        {"time_column": "time", "since": START + 2, "until": START + 9},
        lambda row: START + 2 <= row[4] < START + 9,
    ),
]


def for_sale(items):
    return {id for id, item in items.items() if item["in_stock"] and item["price"] < 100}


def rp3beta(left, right, rules, top):
    degrees = Counter(user for user, _ in set(right))
    members, theirs = (oracle.grouped((c, u) for u, c in side) for side in (left, right))
    rows = []
    for cause, own in sorted(members.items()):
        scores = {
            other: sums_oracle.total(
                (1 / degrees[user] for user in own & users), 1 / (len(own) * len(users))
            )
            for other, users in theirs.items()
            if other != cause and own & users and oracle.allows(cause, other, **rules)
        }
        for rank, (other, score) in enumerate(sums_oracle.best(scores, top), 1):
            rows.append((cause, other, rank, score, len(own & theirs[other])))
    return rows


@settings(max_examples=40)
@given(
    shop=shops(),
    chosen=st.sampled_from(FILTERS),
    sides=st.sampled_from([(None, None), ("view", "purchase"), ("view", None), (None, "purchase")]),
    only=st.booleans(),
    same=st.sampled_from([[], ["category"], ["category", "brand"], ["tags"]]),
    different=st.sampled_from([[], ["parent"], ["parent", "brand"], ["tags"]]),
    measure=st.sampled_from(["common", "cosine", "llr", "lift", "rp3beta"]),
    top=st.sampled_from([1, 3, 100]),
    memory=memories,
)
def test_similar(folder, shop, chosen, sides, only, same, different, measure, top, memory):
    (log, items), (options, passes) = shop, chosen
    left, right = (
        [row[:2] for row in log if passes(row) and event in (None, row[2])] for event in sides
    )
    rules = {
        "only": for_sale(items) if only else None,
        "same": [{id: item[name] for id, item in items.items()} for name in same],
        "different": [{id: item[name] for id, item in items.items()} for name in different],
    }
    options = options | {"measure": measure, "top": top, "same": same, "different": different}
    for name, event in zip(("from_where", "to_where"), sides, strict=True):
        options[name] = event and f"event={event}"
    if only or same or different:
        options |= {"items": saved(items, folder()), "only": ["in_stock", "price<100"] * only}
    if measure == "rp3beta":
        options["beta"], expected = 1, rp3beta(left, right, rules, top)
    else:
        expected = oracle.similar(left, to_rows=right, measure=measure, top=top, **rules)
    if not expected:
        with pytest.raises(reco.InputError):
            reco.similar(table_of(log), folder(), **options)
        return
    with squeezed(memory, joined=top == 3):
        result = reco.similar(table_of(log), folder(), **options)
    oracle.assert_same(listed(result), expected)
    assert result.counts["users"] == len({user for user, _ in left + right})


@settings(max_examples=30)
@given(
    shop=shops(),
    chosen=st.sampled_from(FILTERS),
    seen=st.sampled_from(["all", "none", "event=purchase"]),
    of=st.sampled_from(["causes", "users"]),
    flags=st.fixed_dictionaries(dict.fromkeys(["fill", "normalize"], st.booleans())),
    weighted=st.booleans(),
    only=st.booleans(),
    memory=memories,
)
def test_recommend(folder, shop, chosen, seen, of, flags, weighted, only, memory):
    (log, items), (options, passes) = shop, chosen
    lists = reco.similar(table_of(log), folder(), of=of, measure="jaccard", top=6)
    flags |= {"top": 4, "quota": 3 if of == "users" and only and not options else None}
    if weighted:
        options = options | {"event_column": "event", "event_weights": EVENTS}
    if only:
        options = options | {"items": saved(items, folder()), "only": ["in_stock", "price<100"]}
    with squeezed(memory):
        result = reco.recommend(table_of(log), folder(), lists=lists, seen=seen, **options | flags)
    assert listed(result) == sums_oracle.recommend(
        [(*row[:2], EVENTS[row[2]]) for row in log if passes(row)],
        listed(lists),
        of=of,
        weighted=weighted,
        seen={row[:2] for row in log if seen in ("all", f"event={row[2]}")},
        listable=for_sale(items) if only else None,
        **flags,
    )


@settings(max_examples=4)
@given(shops())
def test_event_weights_and_filters_equal_doing_them_beforehand(folder, shop):
    log, options = shop[0], {"event_column": "event", "event_weights": "view=1,purchase=5"}
    kept = [row for row in log if row[3] > 2 and row[2] != "cart"]
    beforehand = table_of(kept).append_column("w", [[float(EVENTS[row[2]]) for row in kept]])
    for job, own in [
        (reco.similar, {"measure": "cosine"}),
        (reco.suggest, {"undirected": True, "time_column": "time"}),
    ]:
        result = job(table_of(log), folder(), where="rating>2", **options, **own)
        assert listed(result) == listed(job(beforehand, folder(), weight_column="w", **own))
        assert result.counts["rows_read"] == len(log)


ROWS = oracle.rows_of(A={1, 2, 3}, B={1, 2}, C={1}, D={4})


@pytest.fixture
def lists(folder):
    return reco.similar(oracle.table_of(ROWS), folder())


def causes_of(result, user):
    return [row[1] for row in listed(result) if row[0] == user]


def test_excluded_ids_stay_out_of_sums_fill_and_earlier_lists(folder, lists):
    (banned := folder()).write_text("B\nD\n")
    table, dated = oracle.table_of(ROWS), {"lists": lists, "keep": 5, "now": "2024-01-01"}
    filled = reco.recommend(table, folder(), lists=lists, fill=True, exclude=banned)
    assert (causes_of(filled, 3), causes_of(filled, 4)) == (["C"], ["A", "C"])

    earlier = reco.recommend(table, folder(), **dated)
    assert causes_of(earlier, 3) == ["B", "C"]
    without_3 = oracle.table_of([row for row in ROWS if row[0] != 3])
    merged = reco.recommend(without_3, folder(), previous=earlier, exclude=banned, **dated)
    assert [row for row in listed(merged) if row[0] == 3] == [
        (3, "C", 1, 1.0, "A", datetime(2024, 1, 1, tzinfo=UTC))
    ]


def test_fill_follows_the_rule_that_only_the_lists_had(folder):
    (banned := folder()).write_text("B\n")
    lists = reco.similar(oracle.table_of(ROWS), folder(), exclude=banned)
    filled = reco.recommend(oracle.table_of(ROWS), folder(), lists=lists, fill=True)
    assert causes_of(filled, 4) == ["A", "C"]


def test_vectors_obey_the_rules_and_fill_never_outranks_them(folder):
    (factors := folder()).mkdir()
    pq.write_table(pa.table({"id": [4], "vector": [[1.0]]}), factors / "users.parquet")
    causes = {"id": ["A", "X"], "vector": [[-5.0], [9.0]]}
    pq.write_table(pa.table(causes), factors / "causes.parquet")
    (items := folder()).write_text("id,in_stock\nA,yes\nB,TRUE\nC,1\nX,no\n")
    result = reco.recommend(
        oracle.table_of(ROWS), folder(), factors=factors, fill=True, items=items, only="in_stock"
    )
    assert [row[1:4] for row in listed(result) if row[0] == 4] == [
        ("A", 1, -5),
        ("B", 2, -5.5),
        ("C", 3, -5.75),
    ]


def test_causes_that_the_catalogue_lacks_are_counted_and_it_is_fingerprinted(folder, capsys):
    (items := folder()).write_text("id,kind\nA,x\nB,x\nB,x\nD,\n")
    options, out = {"items": items, "same": "kind"}, folder()
    assert [r[:2] for r in listed(reco.similar(oracle.table_of(ROWS), out, **options))] == [
        ("A", "B"),
        ("B", "A"),
    ]
    printed = capsys.readouterr().err
    assert "--items lacks 1 of the input's 4 ids" in printed
    assert "1 of the input's 4 ids have no 'kind'" in printed
    items.write_text("id,kind\nA,x\nB,y\n")
    with pytest.raises(reco.InputError, match="--overwrite"):
        reco.similar(oracle.table_of(ROWS), out, **options)


@pytest.mark.parametrize("rule", [{"same": "price"}, {"only": "price<100"}])
@pytest.mark.parametrize("second_row", ["A,200,hat", "A,6,hat"])
def test_two_differing_rows_for_one_id_are_refused(folder, rule, second_row):
    (items := folder()).write_text(f"id,price,name\nA,5,hat\nB,5,bag\n{second_row}\n")
    with pytest.raises(reco.InputError, match="two differing rows for the id 'A'"):
        reco.similar(oracle.table_of(ROWS), folder(), items=items, **rule)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "in_stock"}, "--only needs --items"),
        ({"items": "items.csv"}, "--items needs a rule: --only or --same or --different"),
        ({"from_where": "a=1", "measure": "cosine", "weight_column": "w"}, "cosine on weights"),
        ({"event_column": "e", "event_weights": "a=1"}, "no effect on --measure common"),
    ],
)
def test_options_that_make_no_sense_together(folder, options, message):
    with pytest.raises(reco.InputError, match=message):
        reco.similar(oracle.table_of(ROWS), folder(), **options)


@pytest.mark.parametrize("must_share", [True, False])
@pytest.mark.parametrize("values", [5, 300, 5000])
def test_shared_values_equal_sets(values, must_share):
    random = np.random.default_rng(values)
    sets = [set(random.integers(values, size=random.integers(12)).tolist()) for _ in range(150)]
    columns = np.array([value for each in sets for value in sorted(each)], np.uint32)
    codes = Csr(np.cumsum([0, *map(len, sets)]), columns)
    rule, items = SharedValues.build(codes, must_share, np.ones(150, bool)), np.arange(150)
    expected = [[bool(own & other) == must_share for other in sets] for own in sets]
    is_other = items[:, None] != items
    assert (rule.allows(items[:, None], items) == expected)[is_other].all()
    assert (rule.allows(np.int64(7), items) == expected[7])[is_other[7]].all()
