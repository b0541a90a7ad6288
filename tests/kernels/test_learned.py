from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reco.kernels.learned.gram import (
    KeptRows,
    Margins,
    first_overlaps,
    kept_per_row,
    size_discounts,
)
from reco.kernels.learned.regression import LearnedKernel, Regression, default_ridge, final_scores
from reco.kernels.matrices import QueryRows, TopN, cells_for, pad_rows
from reco.kernels.ragged import offsets_of
from tests.learned_oracle import assert_lists_match, learned_scores


def build(members, *, ridge=1.0, beta=0.0, top=100, candidates=100, kept=200):
    """The kernel, its matrix and its queries. `members` is a list of sets."""
    has = np.array([[u in each for each in members] for u in sorted(set().union(*members))], int)
    sizes, causes = has.sum(axis=0), np.arange(len(members))
    gram = sum(np.outer(row, row) * float(row.sum()) ** -0.5 for row in has)
    discounts = size_discounts(sizes)
    strengths = (gram - np.diag(gram.diagonal())) / discounts
    order = [np.argsort(-row, kind="stable")[: np.count_nonzero(row)] for row in strengths]
    lengths, columns = np.array([len(row) for row in order]), np.concatenate(order)
    pairs = causes.repeat(lengths), columns
    strongest = TopN(lengths, columns, strengths[pairs], (has.T @ has)[pairs])

    rows = KeptRows.cut(strongest, causes, kept, sizes, discounts)
    margins = Margins.of(sizes, gram.diagonal(), gram.sum(axis=1), rows.ceilings, rows.twins)
    chosen = first_overlaps(strongest, candidates, discounts)
    kernel = LearnedKernel(margins, chosen, 0, ridge, beta, top)
    cells = cells_for(rows.overlaps.lengths)
    pointers = offsets_of(cells).take(chosen.columns), cells.take(chosen.columns)
    matrix = kernel.prepare(pad_rows(rows.overlaps, len(members)))
    return kernel, matrix, QueryRows(offsets_of(chosen.lengths), *pointers)


def as_lists(found):
    lists = {}
    arrays = found.row_of_each(), found.columns, found.scores, found.payload
    for row, *entry in zip(*(array.tolist() for array in arrays), strict=True):
        lists.setdefault(row, []).append(tuple(entry))
    return lists


def learn(members, **options):
    kernel, matrix, queries = build(members, **options)
    return as_lists(kernel.top_n(matrix, queries, 0))


def check(members, top=100, error=2e-6, **options):
    lists, by_cause = learn(members, top=top, **options), dict(enumerate(members))
    assert_lists_match(lists, learned_scores(by_cause, **options), by_cause, top, error=error)
    return lists


def random_members(seed, causes=40, users=60):
    generator = np.random.default_rng(seed)
    sizes = generator.integers(1, users // 2, causes)
    return [set(generator.choice(users, size, replace=False).tolist()) for size in sizes]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sets(st.integers(0, 7), min_size=1), min_size=1, max_size=12),
    st.sampled_from([0.1, 1.0, 8.0]),
    st.sampled_from([0.0, 0.3]),
    st.integers(1, 12),
    st.integers(1, 12),
)
def test_whole_gram_matches_the_definition(members, ridge, beta, top, candidates):
    check(members, ridge=ridge, beta=beta, top=top, candidates=candidates)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kept", [5, 12, 20])
def test_cut_gram_matches_the_definition(seed, kept):
    members = random_members(seed)
    lists = check(members, ridge=0.5, kept=kept, candidates=12)
    assert lists != learn(members, ridge=0.5, candidates=12)


@pytest.mark.parametrize("count", [99, 100, 101])
def test_the_weights_solve_the_system(count):
    has = np.random.default_rng(0).random((count + 1, 300)) < 0.2
    gram, ones = has.astype(float) @ has.T, np.ones(count + 1)
    margins = Margins.of(ones, gram.diagonal(), ones, ones, np.arange(count + 1))
    fit = Regression(margins, 0, np.arange(1, count + 1), gram[1:, 1:], gram[0, 1:]).fit(0.5)
    assert fit.ridge == 0.5
    assert gram[1:, 1:] @ fit.weights + fit.penalties * fit.weights == pytest.approx(gram[0, 1:])


def test_with_every_cause_as_a_candidate_it_is_ease():
    members = [each | {-1} for each in random_members(0, causes=15)]
    has = np.array([[u in each for each in members] for u in set().union(*members)], float)
    gram = has.T @ (has / np.sqrt(has.sum(axis=1, keepdims=True)))
    inverse = np.linalg.inv(gram + np.diag(gram.diagonal() + gram.diagonal().mean()))
    penalties = gram.diagonal() + gram.diagonal().mean()
    lists = learn(members)
    assert len(lists) == 15
    for cause, found in lists.items():
        for neighbour, score, _ in found:
            expected = -inverse[cause, neighbour] * penalties[neighbour]
            assert score == pytest.approx(expected, abs=1e-7)


def test_copies_of_a_neighbour_share_its_credit():
    members = [{1, 2, 3, 4}, {1, 2}, {3, 4}]
    alone = learn(members)[0]
    assert [row[0] for row in alone] == [1, 2] and alone[0][1] == alone[1][1]
    assert [row[0] for row in learn([*members, {1, 2}, {1, 2}])[0]] == [2, 1, 3, 4]


@pytest.mark.parametrize("ridge", [1e-4, 1.0])
@pytest.mark.parametrize("kept", [7, 200])
def test_identical_causes_tie(ridge, kept):
    members = random_members(1, causes=12) * 5
    lists = learn(members, ridge=ridge, kept=kept)
    assert len(lists) == 60
    for found in lists.values():
        assert len({(n % 12, score) for n, score, _ in found}) == len({n % 12 for n, *_ in found})
        assert found == sorted(found, key=lambda row: (-row[1], row[0]))


def test_one_member_causes():
    lists = check([{1}] * 150 + [{2}, {3}, {3, 4}], ridge=4.0, kept=128, top=3)
    assert [[row[0] for row in lists[cause]] for cause in (0, 2, 149)] == [
        [1, 2, 3],
        [0, 1, 3],
        [0, 1, 2],
    ]
    assert 150 not in lists


def test_nearly_singular_system():
    base = set(range(200))
    members = [base - {n} for n in range(8)] + [base, set(range(100)), set(range(100, 200))]
    assert len(check(members, ridge=1e-4)) == len(members)


def test_an_indefinite_cut_gets_more_ridge():
    # Two tight communities, within which overlaps are far above chance and the cut loses much.
    everyone = [set(range(100)) - each for each in random_members(2)]
    members = [{(n % 2, user) for user in each} for n, each in enumerate(everyone)]
    kernel, matrix, queries = build(members, kept=8)
    ridges = {each.fit(0.1).ridge for each in kernel.regressions(matrix, queries, 0)}
    assert max(ridges) > 0.1
    check(members, ridge=0.1, kept=8, error=1e-4)


def test_an_exactly_singular_cut_gets_more_ridge():
    ones = np.ones(3)
    margins = Margins.of(ones, ones, ones, ones, np.arange(3))
    gram = np.array([[1.0, 3.0], [3.0, 1.0]])  # With λ = 2, every entry is 3.
    fit = Regression(margins, 0, np.array([1, 2]), gram, ones[:2]).fit(1.0)
    assert fit.ridge == 2 and fit.weights == pytest.approx([1 / 8, 1 / 8])


def test_batches_and_pieces_give_the_same_bits():
    kernel, matrix, queries = build(random_members(3), kept=12, candidates=10, beta=0.2)
    whole = as_lists(kernel.top_n(matrix, queries, 0))
    batches = [kernel.top_n(matrix, queries.rows(slice(n, n + 4)), n) for n in range(0, 40, 4)]
    assert as_lists(TopN.concatenate(batches)) == whole
    for row in range(40):
        one = queries.rows(slice(row, row + 1))
        cuts = [slice(n, min(n + 3, one.offsets[1])) for n in range(0, one.offsets[1], 3)]
        pieces = [(matrix, one.as_one_row(cut)) for cut in cuts]
        assert as_lists(kernel.top_n_in_pieces(pieces.copy, row))[0] == whole[row]


def test_one_set_of_regressions_serves_several_settings():
    members = random_members(4)
    kernel, matrix, queries = build(members)
    regressions = list(kernel.regressions(matrix, queries, 0))
    for ridge in (0.5, 4.0):
        scores = [each.fit(ridge).scores for each in regressions]
        for beta in (0.0, 0.4):
            found = replace(kernel, beta=beta).lists(scores, slice(0, 40))
            assert as_lists(found) == learn(members, ridge=ridge, beta=beta)


def test_a_large_beta_stays_finite():
    scores = final_scores(np.ones(2), np.array([10**8, 1]), np.array([1, 10**8]), 10)
    assert scores == pytest.approx([1e80, 1e-80], rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("sizes", "ridge"), [([600], 1), ([60, 0], 1), ([10, 30, 0], 3), ([17], 3.5), ([1], 8), ([], 1)]
)
def test_default_ridge(sizes, ridge):
    assert default_ridge(np.array(sizes, np.int64)) == ridge


def test_what_is_kept():
    assert [kept_per_row(n, 10) for n in (1024, 2048, 10**6)] == [1024, 512, 128]
    assert kept_per_row(10**6, 500) == 500


@pytest.mark.parametrize("count", [255, 256])
def test_places_past_16_bits(count):
    members = [each | {-1} for each in random_members(5, causes=count + 1, users=30)]
    kernel, matrix, queries = build(members, candidates=count, kept=count)
    regression = next(kernel.regressions(matrix, queries, 0))
    users = set().union(*members)
    has = np.array([[user in each for each in members] for user in users], float)
    gram = has.T @ (has / np.sqrt(has.sum(axis=1, keepdims=True)))
    assert len(regression.candidates) == count
    assert np.allclose(regression.gram, gram[np.ix_(*[regression.candidates] * 2)], rtol=1e-6)
