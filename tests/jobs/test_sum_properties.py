"""Each summing job against its oracle, with ample memory and with almost none."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import reco
from tests import sums_oracle
from tests.oracle import listed
from tests.small_limits import squeezed
from tests.sums_oracle import rows_unless_empty, unless_empty

pytestmark = pytest.mark.slow

# Their sums depend on the order of adding.
WEIGHTS = [0.0, 0.1, 0.2, 0.3, 1.0, 1 / 3, 1e16]
# The index stores these in fewer bytes, and not alike in every shard.
QUANTITIES = [*[1.0, 2.0, 200.0] * 20, 300.0, 0.5, 2.0**24 + 1]
DAY, START = 86400, 1_700_000_000
memories = st.sampled_from([None, 3000, 12_000])
tops = st.sampled_from([1, 2, 5, 2**31])


@st.composite
def logs(draw, as_text=None):
    """(user, cause, weight) rows. Both ids are of one kind, so they also serve as edges."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, spread = draw(st.sampled_from([(90, 24), (60, 9), (25, 12), (5, 3)]))
    ends = (random.random((2, count)) ** 1.5 * spread).astype(int) - 2
    if draw(st.booleans()) if as_text is None else as_text:
        ends = np.char.add("é", ends.astype(str))
    weights = random.choice(draw(st.sampled_from([WEIGHTS, QUANTITIES])), count)
    return list(zip(*ends.tolist(), weights.tolist(), strict=True))


def table_of(rows, **more):
    users, causes, weights = zip(*rows, strict=True)
    return pa.table({"user_id": users, "cause_id": causes, "weight": weights, **more})


@settings(max_examples=25)
@given(logs(), st.booleans(), st.booleans(), st.sampled_from([0, 0.3, 1]), tops, memories)
def test_suggest(folder, edges, weighted, undirected, cutoff, top, memory):
    options = {"undirected": undirected, "cutoff": cutoff, "top": top}
    with squeezed(memory):
        column = "weight" if weighted else None
        found = rows_unless_empty(
            reco.suggest, table_of(edges), folder(), weight_column=column, **options
        )
    assert found == sums_oracle.suggest(edges, weighted=weighted, **options)


@pytest.mark.parametrize("of", ["causes", "users"])
@settings(max_examples=20)
@given(data=st.data(), rows=logs(), weighted=st.booleans(), memory=memories)
def test_recommend(folder, of, data, rows, weighted, memory):
    # The lists may come from other rows, with ids that the input lacks.
    basis = data.draw(st.just(rows) | logs(as_text=isinstance(rows[0][0], str)))
    measure, length = data.draw(st.sampled_from(["jaccard", "cosine"])), data.draw(tops)
    lists = unless_empty(
        reco.similar, table_of(basis), folder(), of=of, measure=measure, top=length
    )
    assume(lists is not None and {row[0] for row in listed(lists)} & {row[1] for row in rows})
    choices = {"top": tops, "normalize": st.booleans(), "fill": st.booleans()}
    if of == "users":
        choices["quota"] = st.sampled_from([None, 1, 4, 10])
    options, times = data.draw(st.fixed_dictionaries(choices)), None
    seconds = [START + n * 7 % 5 for n in range(len(rows))]
    if data.draw(st.booleans()):
        times = {row[:2]: time for time, row in sorted(zip(seconds, rows, strict=True))}
    with squeezed(memory):
        found = rows_unless_empty(
            reco.recommend,
            table_of(rows, time=seconds),
            folder(),
            lists=lists.path,
            weight_column="weight" if weighted else None,
            time_column="time" if times else None,
            **options,
        )
    assert found == sums_oracle.recommend(
        rows, listed(lists), of=of, weighted=weighted, times=times, **options
    )


@settings(max_examples=6)
@given(st.data(), st.booleans(), st.sampled_from(["causes", "users"]), tops, memories)
def test_nights_of_merging(folder, data, as_text, of, top, memory):
    out, keep, expected = folder(), data.draw(st.sampled_from([1, 3, 6])), []
    basis = data.draw(logs(as_text))
    lists = unless_empty(reco.similar, table_of(basis), folder(), of=of, top=4)
    assume(lists is not None)
    for night in range(3):
        rows, now = data.draw(logs(as_text)) + basis * data.draw(st.booleans()), START + night * DAY
        times = [now - (n + night) % 3 * DAY * 3 // 4 for n in range(len(rows))]
        events = ["view", "order", "view", "view", "signup"] * len(rows)
        options = {"time_column": "time", "active_since": "24h", "now": now, "top": top}
        options |= {"event_column": "event", "events": "order,signup", "keep": keep}
        options["max_drop"] = "off"
        table = table_of(rows, time=times, event=events[: len(rows)])
        with squeezed(memory):
            result = unless_empty(
                reco.recommend, table, out, lists=lists.path, previous=out, **options
            )

        visits = zip(rows, times, events, strict=False)
        active = {row[0] for row, time, event in visits if time >= now - DAY and event != "view"}
        today = sums_oracle.recommend(rows, listed(lists), of=of, top=min(top, keep), active=active)
        date = datetime.fromtimestamp(now, UTC)
        expected = sums_oracle.merge(expected, today, rows, active, keep, date)
        assume(result is not None)
        assert listed(result) == expected
    again = {**options, "now": now + 1, "active_since": f"{DAY + 1}s"}
    result = reco.recommend(table, out, lists=lists.path, previous=out, **again)
    assert listed(result) == expected


measures = st.fixed_dictionaries(
    {"measure": st.just("rp3beta")},
    optional={"alpha": st.sampled_from([0, 0.5, 2]), "beta": st.sampled_from([0.3, 1])},
) | st.fixed_dictionaries({"measure": st.just("cosine")}, optional={"shrink": st.just(2.5)})
filters = st.fixed_dictionaries(
    {"of": st.sampled_from(["causes", "users"])},
    optional={"min_common": st.just(2), "min_members": st.just(2), "max_memberships": st.just(5)},
)


@settings(max_examples=20)
@given(logs(), measures, filters, st.sampled_from([3000, 12_000]), st.booleans())
def test_weighted_similar(folder, rows, measure, chosen, memory, excluding):
    options, exclude = measure | chosen, rows[0][:2] * excluding
    expected = sums_oracle.similar_scores(rows, exclude=exclude, **options)
    if measure["measure"] == "cosine":
        options["weight_column"] = "weight"
    if exclude:
        options["exclude"] = folder()
        options["exclude"].write_text("id\n" + "".join(f"{each}\n" for each in exclude), "utf-8")
    found = rows_unless_empty(reco.similar, table_of(rows), folder(), **options)
    assert {row[:2]: row[4] for row in found} == {pair: v[1] for pair, v in expected.items()}
    assert [row[3] for row in found] == pytest.approx(
        [expected[r[:2]][0] for r in found], 1.3e-7, 0
    )
    assert found == sorted(found, key=lambda row: (row[0], -row[3], row[1]))

    # Not a bit may change with the memory or the order of the rows, and the filters are inclusive.
    least = found[len(found) // 2][3] if found else 0
    with squeezed(memory):
        cut = rows_unless_empty(
            reco.similar, table_of(rows[::-1]), folder(), top=3, min_score=least, **options
        )
    assert cut == [row for row in found if row[2] <= 3 and row[3] >= least]


@pytest.mark.parametrize(("odd", "joined"), [(300.0, False), (0.5, True), (70_000.0, False)])
def test_cosine_over_shards_that_store_weights_in_different_types(folder, odd, joined):
    rows = [(n // 3, n * n % 7 + n % 3 * 7, 1.0 + n % 5) for n in range(150)]
    rows += [(50, 0, odd), (50, 1, 2.0), (-1, 1, 65_535.0)]
    expected = sums_oracle.similar_scores(rows, measure="cosine")
    options = {"measure": "cosine", "weight_column": "weight"}
    with squeezed(joined=joined):
        found = listed(reco.similar(table_of(rows), folder(), **options))
    scores = {pair: score for pair, (score, _) in expected.items()}
    assert {row[:2]: row[3] for row in found} == pytest.approx(scores, 1.3e-7, 0)
    assert found == listed(reco.similar(table_of(rows), folder(), **options))


def test_equal_items_score_1_however_their_sums_round(folder):
    users = np.arange(200_000) // 2
    weights = 10 ** np.random.default_rng(0).uniform(-9, 9, len(users) // 2).repeat(2)
    table = pa.table({"user_id": users, "cause_id": np.arange(len(users)) % 2, "weight": weights})
    found = listed(reco.similar(table, folder(), measure="cosine", weight_column="weight"))
    assert [row[3] for row in found] == [1.0, 1.0]
