import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reco.kernels.dot_products import best_products
from reco.kernels.matrices import Csr
from tests import sums_oracle
from tests.kernels.test_summing import ragged, seeds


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
