import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.kernels.factors import best_products
from reco.kernels.matrices import Csr, QueryRows, cells_for, pad_rows
from reco.kernels.ragged import offsets_of
from reco.kernels.sum import SummingKernel, SumTuning
from reco.kernels.sum.best_columns import best_columns
from tests import sums_oracle

seeds = st.integers(0, 2**32).map(np.random.default_rng)


def ragged(rows):
    return offsets_of(np.array(list(map(len, rows)))), np.concatenate(rows)


@given(seeds, st.integers(1, 70), st.sampled_from([1, 2, 5, 99]), st.sampled_from([0, 0.3]))
def test_scores_that_differ_only_in_their_last_bits(random, width, top, cutoff):
    near = [-np.inf, 0, 5e-324, 0.1, 0.3, 0.1 + 0.2, 0.3 + 2e-16, 1, 1 + 2.0**-52]
    scores = random.choice(random.choice(near, 4), (5, width))
    places, lengths = best_columns(scores, top, cutoff)
    expected = [
        [
            number * width + column
            for column, s in sums_oracle.best(dict(enumerate(row)), top)
            if s > cutoff
        ]
        for number, row in enumerate(scores)
    ]
    assert places.tolist() == [place for row in expected for place in row]
    assert lengths.tolist() == list(map(len, expected))


@pytest.mark.parametrize(
    ("spread", "blocks"),
    [
        (1, SumTuning()),
        (1, SumTuning(block_cells=20, sorted_cells=(30, 30))),
        (1, SumTuning(block_cells=4, sorted_cells=(0, 0))),
        (2_000_000, SumTuning()),  # Targets that leave 32 bits no room for the column.
    ],
)
def test_every_path_adds_in_the_same_order(spread, blocks):
    random = np.random.default_rng(5)
    lists = [random.permutation(40)[: random.integers(30)] * spread for _ in range(50)]
    values = [random.choice([0.1, 0.2, 0.3, 1e15], len(each)) for each in lists]
    rows = [np.sort(random.permutation(50)[: random.integers(25)]) for _ in range(60)]
    removed = [random.permutation(40)[: random.integers(12)] * spread for _ in rows]
    offsets, entries = ragged(rows)
    weights = random.choice([0, 0.5, 1, 1 / 3], len(entries))
    lengths = np.array(list(map(len, lists)))
    matrix = pad_rows(Csr(*ragged(lists), np.concatenate(values)), 40 * spread)
    counts, labels = cells_for(lengths), np.arange(len(entries))
    queries = QueryRows(offsets, offsets_of(counts)[entries], counts[entries], weights, labels)
    kernel = SummingKernel(40 * spread, 6, Csr(*ragged(removed)), tuning=blocks)
    found = kernel.top_n(matrix, queries, 0)

    expected = []
    for row, gone in enumerate(removed):
        terms = {}
        for entry in range(*offsets[row : row + 2]):
            for target, value in zip(lists[entries[entry]], values[entries[entry]], strict=True):
                if target not in gone and weights[entry]:
                    terms.setdefault(target, {})[entry] = value * weights[entry]
        sums = {target: sums_oracle.added(each.values()) for target, each in terms.items()}
        for target, score in sums_oracle.best(sums, 6):
            expected.append((row, target, score, sums_oracle.best(terms[target], 1)[0][0]))
    columns = found.row_of_each(), found.columns, found.scores, found.payload
    assert list(zip(*columns, strict=True)) == expected
    assert found.columns.dtype.kind == found.payload.dtype.kind == "i"


@given(seeds, st.sampled_from([1, 3, 50]), st.sampled_from([1, 10**9]))
def test_products_are_ranked_as_if_added_one_by_one(random, top, memory):
    users, causes = (random.choice([-0.3, 0, 0.1, 0.2, 1e8], (count, 9)) for count in (7, 20))
    has = [random.permutation(20)[: random.integers(21)] for _ in users]
    blocks = [(some, causes[some]) for some in np.array_split(np.arange(20), random.integers(1, 5))]
    found = best_products(users, blocks, Csr(*ragged(has)), top, memory)
    expected = []
    for row, (user, own) in enumerate(zip(users, has, strict=True)):
        scores = {
            n: sums_oracle.added(user * each) for n, each in enumerate(causes) if n not in own
        }
        expected += [(row, *pair) for pair in sums_oracle.best(scores, top)]
    assert list(zip(found.row_of_each(), found.columns, found.scores, strict=True)) == expected
