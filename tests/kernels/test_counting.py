from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reco.kernels import crowd
from reco.kernels.counting import Tuning, count_lists, count_one_list
from reco.kernels.index import Memberships, build_index
from reco.kernels.measures import MEASURES, Scorer
from reco.kernels.neighbours import Neighbours, Rules, number_neighbours
from reco.kernels.ragged import offsets_of
from tests import oracle

PATHS = {
    "sorted": Tuning(dense_share=1e9),
    "dense": Tuning(dense_work=0, dense_share=0, crowd_reuse=1e9, block_counters=100),
    "crowd": Tuning(dense_work=0, dense_share=0, crowd_cells=0, crowd_reuse=0, popular=17),
    "all": Tuning(dense_work=0, dense_share=2, crowd_cells=0, crowd_reuse=0),
}


@st.composite
def memberships(draw, most_causes=40):
    """Skewed on both sides, so that there are ties, lone runs, long runs and many cells."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    users, causes, rows = (draw(st.integers(1, most)) for most in (40, most_causes, 400))
    names = random.permutation(causes)
    user_ids = (users * random.random(rows) ** 2).astype(int)
    cause_ids = names[(causes * random.random(rows) ** 2).astype(int)]
    return set(zip(user_ids.tolist(), cause_ids.tolist(), strict=True))


def prepare(rows, measure, top, shrink=0, min_common=1, min_score=None, exclude=(), causes=None):
    by_user = [sorted(own) for own in oracle.grouped(rows).values()]
    flat = np.concatenate(by_user).astype(np.uint32)
    causes = causes or int(flat.max()) + 1
    table, members = build_index(Memberships(offsets_of(list(map(len, by_user))), flat), causes)
    sizes = np.diff(members.offsets)
    rules = Rules(Scorer(measure, shrink, len(by_user)), top, min_common, min_score)
    order = number_neighbours(sizes, np.isin(np.arange(causes), list(exclude)), rules)
    neighbours = Neighbours(sizes, order, rules)
    return np.vstack([neighbours.numbers.take(table), neighbours.blank]), members, neighbours


def rows_from(lists, causes):
    ranks = [rank for length in lists.lengths for rank in range(1, length + 1)]
    columns = np.repeat(causes, lists.lengths), lists.neighbours, ranks, lists.scores, lists.common
    return list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))


def run_kernel(rows, tuning, causes=None, **options):
    table, members, neighbours = prepare(rows, causes=causes, **options)
    indexes = np.arange(len(neighbours.sizes))
    return rows_from(
        count_lists(table, members, indexes, members.cells_per_cause(), neighbours, tuning), indexes
    )


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("measure", MEASURES)
@settings(max_examples=40)
@given(
    rows=memberships(),
    block_cells=st.sampled_from([1, 7, 64, 1 << 15]),
    top=st.sampled_from([1, 2, 3, 7, 100]),
    shrink=st.sampled_from([0, 0, 0.5, 93, 1e9]),
    min_common=st.sampled_from([1, 1, 2, 3]),
    min_score=st.sampled_from([None, None, -1, 0.25, 0.5, 1, 2]),
    exclude=st.sets(st.integers(0, 20), max_size=6),
)
def test_every_measure_and_filter_on_every_path(measure, path, rows, block_cells, **options):
    actual = run_kernel(
        rows, replace(PATHS[path], block_cells=block_cells), measure=measure, **options
    )
    oracle.assert_same(actual, oracle.similar(rows, measure=measure, **options))


@pytest.mark.parametrize("path", ["sorted", "dense"])
@pytest.mark.parametrize("measure", MEASURES)
def test_enough_causes_for_bands_of_many_neighbours(measure, path):
    random = np.random.default_rng(1)
    causes = random.permutation(400)[(400 * random.random(3000) ** 3).astype(int)]
    rows = set(zip(random.integers(0, 500, 3000).tolist(), causes.tolist(), strict=True))
    actual = run_kernel(rows, PATHS[path], measure=measure, top=3)
    oracle.assert_same(actual, oracle.similar(rows, measure=measure, top=3))


@pytest.mark.parametrize("causes", [65528, 65529, 70000])
def test_both_sides_of_the_step_from_16_to_32_bit_cells(causes):
    rows = {(1, 0), (1, causes - 1), (2, 0), (2, causes - 1), (2, 65527)}
    rows |= {(user, user) for user in range(3, causes)}
    expected = [(0, causes - 1, 1, 2, 2)]
    assert run_kernel(rows, Tuning(), measure="common", top=1)[:1] == expected


@given(rows=memberships(), measure=st.sampled_from(list(MEASURES)))
def test_one_cause_counted_in_pieces(rows, measure):
    table, members, neighbours = prepare(rows, measure, top=3)
    cause = int(neighbours.sizes.argmax())
    places = np.arange(*members.offsets[cause : cause + 2])
    pieces = [
        (table, type(members)(None, members.first_cell[some], members.cell_count[some]))
        for some in np.array_split(places, 3)
    ]
    actual = rows_from(count_one_list(pieces, cause, neighbours, Tuning(4)), [cause])
    expected = oracle.similar(rows, measure=measure, top=3, begin_at=cause, end_at=cause)
    oracle.assert_same(actual, expected)


@pytest.mark.parametrize("most_bytes", [30_000, 1 << 30])
@pytest.mark.parametrize("measure", ["common", "cosine"])
def test_a_crowd_whose_counts_pass_four_and_eight_bits(monkeypatch, measure, most_bytes):
    random = np.random.default_rng(2)
    chances = np.outer(random.random(700), random.permutation(3 / np.arange(1, 331) ** 0.5))
    rows = set(map(tuple, np.argwhere(random.random(chances.shape) < chances).tolist()))
    counted, count_popular = [], crowd.Crowd.count_popular

    def spy(self, counters, members):
        counted.append(len(members))
        count_popular(self, counters, members)

    monkeypatch.setattr(crowd.Crowd, "count_popular", spy)
    monkeypatch.setattr(crowd, "_MOST_BYTES", most_bytes)
    actual = run_kernel(rows, replace(PATHS["crowd"], popular=300), measure=measure, top=20)
    oracle.assert_same(actual, oracle.similar(rows, measure=measure, top=20))
    assert (max(counted) > 2 * 255) == (most_bytes > 30_000)
