"""Rules on a whole list, in a batch and live, against a plain walk down the uncut ranking."""

from collections import Counter, defaultdict

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from tests import oracle
from tests.oracle import listed
from tests.small_limits import squeezed

pytestmark = pytest.mark.slow

ITEMS = 60
ROWS = [(user, (user * 7 + n * n) % ITEMS) for user in range(40) for n in range(user % 7 + 2)]
LOG = oracle.table_of(ROWS)
OWN = {user: [item for who, item in ROWS if who == user] for user, _ in ROWS}


def by_owner(result):
    lists = defaultdict(list)
    for owner, item, _, score, *_ in listed(result):
        lists[owner].append((item, score))
    return lists


@pytest.fixture(scope="module")
def models():
    """Each kind of model, with every user's uncut ranking."""
    kinds = {"lists": reco.similar(LOG, measure="cosine"), "model": reco.fit(LOG, quiet=True)}
    uncut = {k: by_owner(reco.recommend(LOG, top=ITEMS, **{k: kinds[k]})) for k in kinds}
    return {kind: (kinds[kind], uncut[kind]) for kind in kinds}


def values(most):
    return st.lists(st.frozensets(st.integers(0, most), max_size=2), min_size=ITEMS, max_size=ITEMS)


def catalogue_of(**columns):
    cells = {n: ["|".join(map("v{}".format, each)) for each in own] for n, own in columns.items()}
    return {"cause_id": range(ITEMS), **cells}


def walked(ranking, top, caps):
    taken, counts = [], Counter()
    for item in ranking:
        own = [((n, value), most) for n, (of, most) in enumerate(caps) for value in of[item]]
        if len(taken) < top and all(counts[value] < most for value, most in own):
            taken.append(item)
            counts.update(value for value, _ in own)
    return taken


@settings(max_examples=12, phases=["generate"])
@given(
    st.sampled_from(["lists", "model"]),
    values(30),
    values(3),
    st.lists(st.sampled_from([None, 0, 0.25, 1, 64]), min_size=ITEMS, max_size=ITEMS),
    st.lists(st.integers(0, ITEMS - 1), min_size=1, max_size=3, unique=True),
    st.sets(st.tuples(st.integers(0, 39), st.integers(0, ITEMS - 1)), min_size=1, max_size=200),
    st.sets(st.sampled_from(["at_most", "boost", "pin", "seen_by", "skip"]), min_size=2),
    st.sampled_from([1, 3, 8]),
)
def test_rules_combine(models, kind, parents, kinds, boosts, pins, skipped, chosen, top):
    model, uncut = models[kind]
    items = catalogue_of(parent=parents, kind=kinds) | {"boost": pa.array(boosts, pa.float64())}
    every = {
        "at_most": ["parent=1", "kind=2"],
        "boost": "boost",
        "pin": pins,
        "seen_by": "parent",
        "skip": oracle.table_of(sorted(skipped)),
    }
    rules = {name: every[name] for name in chosen}
    rules |= {"items": pa.table(items | {"live": [n != 5 for n in range(ITEMS)]}), "only": "live"}
    with squeezed(200_000):
        found = by_owner(reco.recommend(LOG, top=top, quiet=True, **{kind: model}, **rules))
    live = reco.Recommender(model, **rules)

    factors = [1 if each is None or "boost" not in chosen else each for each in boosts]
    for user, own in OWN.items():
        ranking = sorted(uncut[user], key=lambda row: (-row[1] * factors[row[0]], row[0]))
        ranking = dict.fromkeys([*pins * ("pin" in chosen), *(item for item, _ in ranking)])
        siblings = {value for item in own for value in parents[item] if "seen_by" in chosen}
        allowed = [
            item
            for item in ranking
            if factors[item] and item not in (5, *own) and not parents[item] & siblings
            if not ("skip" in chosen and (user, item) in skipped)
        ]
        expected = walked(allowed, top, [(parents, 1), (kinds, 2)] * ("at_most" in chosen))
        assert [item for item, _ in found[user]] == expected
        scores = [score for _, score in found[user]]
        assert scores == sorted(scores, reverse=True)
        answer = live.recommend(own, top, user=user)
        assert (
            list(zip(answer["cause_id"].to_pylist(), answer["score"].to_pylist(), strict=True))
            == found[user]
        )


@pytest.mark.parametrize("measure", ["jaccard", "rp3beta", "learned"])
def test_similar_items_under_a_cap(measure):
    parents = [{min(item % 20, 3)} for item in range(ITEMS)]
    uncut = by_owner(reco.similar(LOG, measure=measure))
    items = pa.table(catalogue_of(parent=parents))
    capped = by_owner(reco.similar(LOG, measure=measure, top=3, items=items, at_most="parent=1"))
    for owner, ranking in uncut.items():
        expected = walked([item for item, _ in ranking], 3, [(parents, 1)])
        assert [item for item, _ in capped[owner]] == expected


def test_merged_lists_keep_their_caps(models):
    lists, parents = models["lists"][0], [{item % 4} for item in range(ITEMS)]
    earlier = reco.recommend(LOG, lists=lists, keep=8)
    rules = {"items": pa.table(catalogue_of(parent=parents)), "at_most": "parent=1"}
    merged = by_owner(reco.recommend(LOG, lists=lists, previous=earlier, top=2, keep=8, **rules))
    assert max(map(len, merged.values())) == 4
    assert all(len({item % 4 for item, _ in own}) == len(own) for own in merged.values())


def test_a_job_can_skip_its_own_last_lists(models, tmp_path):
    model, uncut = models["model"]
    for night in range(2):
        lists = by_owner(reco.recommend(LOG, tmp_path, model=model, top=2, skip=tmp_path))
        assert lists == {user: own[2 * night :][:2] for user, own in uncut.items()}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"at_most": "colour=1"}, "'colour'"),
        ({"at_most": "parent"}, "like parent=1"),
        ({"at_most": "parent=0"}, "from 1"),
        ({"seen_by": "colour"}, "'colour'"),
        ({"seen_by": "parent", "seen": "none"}, "nothing is seen"),
        ({"boost": "parent"}, "parent"),
        ({"boost": "margin"}, "--boost margin: the item '0' has -1"),
        ({"boost": "margin", "items": None}, "--boost needs --items"),
        ({"pin": range(101), "items": None}, "the most is 100"),
        ({"skip": pa.table({"a": [1], "b": [777]}), "items": None}, "Most items in --skip"),
    ],
)
def test_refusals(models, rules, message):
    items = pa.table(catalogue_of(parent=[{1}] * ITEMS) | {"margin": range(-1, ITEMS - 1)})
    with pytest.raises(reco.InputError, match=message):
        reco.recommend(LOG, lists=models["lists"][0], **{"items": items} | rules)
    with pytest.raises(reco.InputError, match=message):
        reco.Recommender(models["lists"][0], **{"items": items} | rules)


NEW, SOLD_OUT, UNHEARD_OF = 100, 101, 102
WITH_UNSOLD = pa.table(
    {
        "cause_id": [*range(ITEMS), NEW, SOLD_OUT],
        "stock": [1] * (ITEMS + 1) + [0],
        "style": [f"s{item}" for item in range(ITEMS)] + ["s1", "s2"],
    }
)


@pytest.mark.parametrize("kind", ["lists", "model"])
def test_live_rules_hold_for_items_that_the_model_lacks(models, kind):
    model, among = models[kind][0], [SOLD_OUT, NEW, UNHEARD_OF]

    def live(history, among=None, **rules):
        found = reco.Recommender(model, **rules).recommend(history, ITEMS, among=among)
        return found["cause_id"].to_pylist()

    assert live([0], among, items=WITH_UNSOLD, only="stock>0") == [NEW]
    assert live([0], among, exclude=[SOLD_OUT]) == [NEW, UNHEARD_OF]

    rules, log = {"items": WITH_UNSOLD, "seen_by": "style"}, oracle.table_of([(1, 0), (1, NEW)])
    batch = by_owner(reco.recommend(log, top=ITEMS, **{kind: model}, **rules))[1]
    assert 1 in live([0]) and 1 not in live([0, NEW], **rules)
    assert live([0, NEW], **rules) == [item for item, _ in batch]


def test_a_mistyped_pin_is_refused_and_a_new_product_is_not():
    log = oracle.table_of(oracle.rows_of(A={1, 2}, B={1}))
    lists, rules = (
        reco.similar(log),
        {"items": pa.table({"id": ["A", "B", "N"], "k": [1, 2, 3]}), "at_most": "k=1"},
    )
    assert reco.Recommender(lists, pin=["N"], **rules).recommend("A")["cause_id"].to_pylist() == [
        "N",
        "B",
    ]
    for pin, more in (("a", {}), ("M", rules)):
        with pytest.raises(reco.InputError, match=f"--pin has the id '{pin}'"):
            reco.recommend(log, lists=lists, pin=[pin], **more)


def test_nothing_was_sent_yet(models, tmp_path):
    (sent := tmp_path / "sent.csv").write_text("user_id,cause_id\n")
    lists, uncut = models["lists"]
    assert by_owner(reco.recommend(LOG, lists=lists, top=ITEMS, skip=sent)) == uncut


def test_a_catalogue_that_was_cut_short_replaces_nothing(models, tmp_path):
    items = pa.table({"cause_id": range(ITEMS), "live": [True] * ITEMS})
    options = {"model": models["model"][0], "top": 2, "only": "live", "overwrite": True}
    reco.recommend(LOG, tmp_path, items=items, **options)
    with pytest.raises(reco.InputError, match="20 ids in --items"):
        reco.recommend(LOG, tmp_path, items=items[:20], **options)


def test_an_id_column_may_be_called_reason_where_the_result_has_none(models):
    log = LOG.rename_columns(["user_id", "reason"])
    found = reco.recommend(log, lists=models["lists"][0], item_column="reason", top=ITEMS)
    assert by_owner(found) == models["lists"][1]
    with pytest.raises(reco.InputError, match="two columns called 'reason'"):
        reco.recommend(log, model=models["model"][0], item_column="reason")


@pytest.mark.parametrize("kind", ["lists", "model"])
def test_among_brings_back_nothing_that_a_rule_passed_over(models, kind):
    among = [*range(ITEMS), SOLD_OUT, NEW, UNHEARD_OF]
    items = pa.table({"id": among[:-1], "half": [n % 2 for n in range(ITEMS + 2)]})

    def live(**rules):
        found = reco.Recommender(models[kind][0], **rules).recommend([0], 99, among=among, user=1)
        return found["cause_id"].to_pylist()

    plain, half = live(), dict(zip(*items.to_pydict().values(), strict=True))
    assert sorted(plain) == sorted(among)
    assert live(items=items, boost="half") == [n for n in plain if half.get(n, 1)]
    sent = [plain[0], 0, NEW]
    skip = oracle.table_of([(1, item) for item in sent])
    assert live(skip=skip) == [n for n in plain if n not in sent]
    firsts = [next(n for n in plain if half.get(n) == value) for value in (0, 1, None)]
    assert live(items=items, at_most="half=1") == sorted(firsts, key=plain.index)


@pytest.mark.parametrize("rule", [{"boost": "n"}, {"at_most": "n=1"}, {"seen_by": "n"}])
def test_live_rules_refuse_another_shops_catalogue(models, rule):
    with pytest.raises(reco.InputError, match="none of"):
        reco.Recommender(models["lists"][0], items=pa.table({"id": [900], "n": [1]}), **rule)


@pytest.mark.parametrize(("job", "options"), [(reco.fit, {}), (reco.popular, {"by": "live"})])
def test_a_cut_catalogue_replaces_no_model_and_no_best_sellers(job, options, tmp_path):
    items = pa.table({"cause_id": range(ITEMS), "live": ["yes"] * ITEMS})
    job(LOG, tmp_path, items=items, **options)
    with pytest.raises(reco.InputError, match="20 ids in --items"):
        job(LOG, tmp_path, items=items[:20], overwrite=True, **options)
