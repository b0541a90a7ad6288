import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from reco.kernels.allowed import Allowed
from reco.kernels.count import CountingKernel, CountTuning
from reco.kernels.count.packed import PackedUsers
from reco.kernels.matrices import Csr, QueryRows, TopN, cells_for, pad_rows
from reco.kernels.measures import MEASURES, Pruning, Scorer
from reco.kernels.ragged import offsets_of
from tests import oracle

# With the default bands, each of 40 causes would have its own, and no bound would be tested.
COUNTERS = CountTuning(
    dense_work=0, dense_share=0, packed_reuse=1e9, block_counters=100, spare_bands=0
)
PATHS = {
    "sorted": CountTuning(dense_share=1e9),
    "counters": COUNTERS,
    "packed": replace(COUNTERS, packed_cells=0, packed_reuse=0, packed_columns=17),
    "mixed": CountTuning(dense_work=0, dense_share=2, packed_cells=0, packed_reuse=0),
    "pieces": COUNTERS,
}
PARAMETERS = {
    "asymmetric-cosine": [{"alpha": a} for a in (0, 0.25, 0.3, 0.5, 0.75, 1, 1.5, 2, 2.3, 10)],
    "tversky": [
        {"alpha": alpha, "beta": beta}
        for alpha in (0, 0.1, 0.3, 1, 10)
        for beta in (0, 0.05, 0.7, 1, 10)
    ],
}


def skewed(random, users, causes, rows):
    """Skewed on both sides, so that there are ties, lone runs, long runs and many cells."""
    user_ids = (users * random.random(rows) ** 2).astype(int)
    cause_ids = random.permutation(causes)[(causes * random.random(rows) ** 2).astype(int)]
    return set(zip(user_ids.tolist(), cause_ids.tolist(), strict=True))


@st.composite
def memberships(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    return skewed(random, *(draw(st.integers(1, most)) for most in (40, 40, 400)))


@st.composite
def groupings(draw, causes=40):
    """From one huge group to all tiny ones, with or without causes that have none."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, skew, gaps = (draw(st.sampled_from(s)) for s in ([1, 2, 5, 300], [1, 8], [0, 0.1]))
    groups = (count * random.random(causes) ** skew).astype(int).tolist()
    return {cause: group for cause, group in enumerate(groups) if random.random() >= gaps}


def allowed_by(causes, exclude=(), only=None, same=(), different=()):
    same, different = (
        [np.array([groups.get(c, -1) for c in range(causes)], np.int32) for groups in rules]
        for rules in (same, different)
    )
    listable = np.array([c not in exclude and (only is None or c in only) for c in range(causes)])
    for groups in same + different:
        listable &= groups >= 0
    return Allowed(listable, same[0] if same else None, tuple(different))


def product_of(rows, to_rows):
    """The two matrices, and each side's sizes. A user who is not in `to_rows` has no cells."""
    users = sorted({user for user, _ in rows | to_rows})
    causes = max(cause for _, cause in rows | to_rows) + 1
    causes_of, members_of = oracle.grouped(to_rows), oracle.grouped((c, u) for u, c in rows)
    lengths = np.array([len(causes_of[user]) for user in users])
    columns = np.array([cause for user in users for cause in causes_of[user]], np.int64)
    entries = np.searchsorted(users, [u for c in range(causes) for u in members_of[c]])
    sizes = np.array([len(members_of[cause]) for cause in range(causes)])
    first_cell = offsets_of(cells_for(lengths)).astype(np.uint32)
    cell_count = cells_for(lengths).astype(np.uint16)
    queries = QueryRows(offsets_of(sizes), first_cell[entries], cell_count[entries])
    matrix = pad_rows(Csr(offsets_of(lengths), columns), causes)
    return matrix, queries, len(users), sizes, np.bincount(columns, minlength=causes)


def read_only(kernel):
    """As a task gets it."""
    buffers = []
    pickled = pickle.dumps(kernel, 5, buffer_callback=buffers.append)
    return pickle.loads(pickled, buffers=[bytes(buffer) for buffer in buffers])


def in_pieces(kernel, matrix, queries, row):
    ends = np.linspace(*queries.offsets[row : row + 2], 4).astype(int)
    pieces = [(matrix, queries.as_one_row(some)) for some in map(slice, ends, ends[1:])]
    return kernel.top_n_in_pieces(lambda: pieces, row)


def run_kernel(rows, path, tuning=None, *, to_rows=None, measure, top, **options):
    matrix, queries, users, row_sizes, column_sizes = product_of(rows, to_rows or rows)
    parameters = {name: options.pop(name) for name in {"shrink", "alpha", "beta"} & {*options}}
    kernel = CountingKernel.build(
        Scorer(measure, users, **parameters),
        top=top,
        min_common=options.pop("min_common", 1),
        min_score=options.pop("min_score", None),
        row_sizes=row_sizes,
        column_sizes=column_sizes,
        allowed=allowed_by(len(queries), **options),
        tuning=replace(PATHS[path], **tuning or {}),
    )
    kernel = read_only(kernel)
    matrix = kernel.prepare(matrix)
    if path == "pieces":
        blocks = [in_pieces(kernel, matrix, queries, row) for row in range(len(queries))]
    else:
        ranges = slice(0, len(queries) // 3), slice(len(queries) // 3, len(queries))
        blocks = [kernel.top_n(matrix, queries.rows(some), some.start) for some in ranges]
    lists = TopN.concatenate(blocks)
    ranks = [rank for length in lists.lengths for rank in range(1, length + 1)]
    columns = lists.row_of_each(), lists.columns, ranks, lists.scores, lists.payload
    return list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))


def assert_exact(rows, paths=PATHS, tuning=None, **options):
    expected = oracle.similar(rows, **options)
    for path in paths:
        oracle.assert_same(run_kernel(rows, path, tuning, **options), expected)


def test_the_oracle_knows_every_counting_measure():
    counting = [name for name, measure in MEASURES.items() if measure.kernel == "count"]
    assert counting == oracle.COUNTING_MEASURES


@pytest.mark.parametrize("measure", oracle.COUNTING_MEASURES)
@settings(max_examples=25)
@given(
    data=st.data(),
    rows=memberships(),
    to_rows=st.none() | memberships(),
    block_cells=st.sampled_from([1, 7, 64, 1 << 15]),
    top=st.sampled_from([1, 2, 3, 7, 100]),
    shrink=st.sampled_from([0, 0, 0.5, 93, 1e9]),
    min_common=st.sampled_from([1, 1, 2, 3]),
    min_score=st.sampled_from([None, None, -1, 0.25, 0.5, 1, 2]),
    exclude=st.sets(st.integers(0, 20), max_size=6),
)
def test_every_measure_and_filter_on_every_path(measure, data, rows, block_cells, **options):
    options |= data.draw(st.sampled_from(PARAMETERS.get(measure, [{}])))
    assert_exact(rows, PATHS, {"block_cells": block_cells}, measure=measure, **options)


RULES = {
    "only": {"only": st.sets(st.integers(0, 39), min_size=5)},
    "same": {"same": st.tuples(groupings())},
    "different": {"different": st.lists(groupings(), min_size=1, max_size=3)},
}
RULES["all"] = RULES["only"] | RULES["same"] | RULES["different"]


@pytest.mark.parametrize("rule", RULES)
@settings(max_examples=40)
@given(
    data=st.data(),
    rows=memberships(),
    to_rows=st.none() | memberships(),
    measure=st.sampled_from(oracle.COUNTING_MEASURES),
    top=st.sampled_from([1, 2, 3, 7, 100]),
    min_common=st.sampled_from([1, 1, 1, 2, 3]),
)
def test_catalogue_rules_on_every_path(rule, data, rows, **options):
    options |= data.draw(st.fixed_dictionaries(RULES[rule]))
    options |= data.draw(st.sampled_from(PARAMETERS.get(options["measure"], [{}])))
    assert_exact(rows, **options)


def wide_rows():
    """Enough causes for bands of many neighbours, and for rows of many runs."""
    random = np.random.default_rng(1)
    causes = random.permutation(200)[(200 * random.random(1500) ** 3).astype(int)]
    return set(zip(random.integers(0, 250, 1500).tolist(), causes.tolist(), strict=True))


@pytest.mark.parametrize(
    "options",
    [
        *({"measure": measure} for measure in oracle.COUNTING_MEASURES),
        *({"measure": "asymmetric-cosine", "alpha": alpha} for alpha in (0.25, 0.9, 1.5, 10)),
        {"measure": "tversky", "alpha": 0.1, "beta": 0.05},
        {"measure": "tversky", "alpha": 0.3, "beta": 0.7},
        {"measure": "tversky", "alpha": 0, "beta": 10},
        {"measure": "cosine", "same": [{c: c % 3 for c in range(200)}]},
        {"measure": "cosine", "different": [{c: c // 2 for c in range(200)}]},
        {"measure": "common", "different": [{c: max(c, 180) for c in range(200)}]},
    ],
    ids=lambda options: "-".join(k if isinstance(v, list) else str(v) for k, v in options.items()),
)
def test_many_neighbours(options):
    tuning = {"block_counters": 1 << 21, "spare_bands": 8}
    assert_exact(wide_rows(), ["sorted", "counters"], tuning, top=3, **options)


@pytest.mark.parametrize(
    ("options", "wrong"),
    [
        ({"measure": "tversky", "alpha": 0.1, "beta": 0.05}, Pruning(bands=True)),
        ({"measure": "asymmetric-cosine", "alpha": 1.5}, Pruning("smaller wins")),
    ],
)
def test_random_rows_catch_pruning_that_is_wrongly_left_on(monkeypatch, options, wrong):
    @settings(max_examples=25, phases=[Phase.generate], report_multiple_bugs=False)
    @given(rows=memberships(), top=st.sampled_from([1, 2, 3, 7]))
    def lists_are_exact(rows, top):
        assert_exact(rows, ["sorted", "counters"], top=top, **options)

    lists_are_exact()
    monkeypatch.setattr(Scorer, "pruning", wrong)
    with pytest.raises(AssertionError):
        lists_are_exact()


def test_a_band_whose_highest_count_takes_tversky_s_denominator_below_zero():
    # 1 wins with a count of 1, in a band where 2 has a count of 5.
    members = [range(10), [0], [*range(5), 20], range(12)]
    rows = {(user, cause) for cause, users in enumerate(members) for user in users}
    assert_exact(rows, measure="tversky", alpha=0, beta=2, top=1)


@pytest.mark.parametrize("causes", [65528, 65529, 70000])
def test_both_sides_of_the_step_from_16_to_32_bit_cells(causes):
    rows = {(1, 0), (1, causes - 1), (2, 0), (2, causes - 1), (2, 65527)}
    rows |= {(user, user) for user in range(3, causes)}
    assert run_kernel(rows, "sorted", measure="common", top=1)[:1] == [(0, causes - 1, 1, 2, 2)]


@pytest.mark.parametrize("most_bytes", [50_000, 1 << 30])
@pytest.mark.parametrize(
    "options",
    [{"measure": "common"}, {"measure": "cosine", "different": [{c: c % 3 for c in range(100)}]}],
    ids=["common", "cosine-different"],
)
def test_packed_counts_that_pass_four_and_eight_bits(monkeypatch, options, most_bytes):
    random = np.random.default_rng(2)
    chances = np.outer(random.random(700), random.permutation(3 / np.arange(1, 101) ** 0.5))
    rows = set(map(tuple, np.argwhere(random.random(chances.shape) < chances).tolist()))
    added, add_rows = [], PackedUsers.add_rows

    def spy(self, counters, rows):
        added.append(len(rows))
        add_rows(self, counters, rows)

    monkeypatch.setattr(PackedUsers, "add_rows", spy)
    tuning = {"packed_columns": 90, "packed_bytes": most_bytes}
    assert_exact(rows, ["packed"], tuning, top=20, **options)
    assert (max(added) > 2 * 255) == (most_bytes > 50_000)
