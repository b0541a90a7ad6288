import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.kernels.narrow import narrowest, sort_with


@pytest.mark.parametrize(
    ("last", "dtype"),
    [(255, "u1"), (256, "u2"), (65_536, "f4"), (0.5, "f4"), (0.1, "f8"), (2**24 + 1, "f8")],
)
def test_the_last_weight_can_decide_the_type(last, dtype):
    weights = np.array([1.0] * 200 + [last])
    narrow = narrowest(weights)
    assert narrow.dtype == dtype
    assert narrow.tolist() == weights.tolist()


@given(
    st.integers(0, 2**32).map(np.random.default_rng),
    st.sampled_from([0, 1, 200]),
    st.sampled_from([3, 46, 47, 55, 63]),
    st.lists(st.sampled_from(["?", "u1", "u2", "u8", "i8", "f4"]), max_size=3),
    st.sampled_from([0, 2]),
)
def test_values_stay_with_their_keys(random, count, key_bits, dtypes, unsorted_bits):
    keys = random.integers(2**key_bits, size=count)
    values = {str(n): random.integers(2**16, size=count).astype(d) for n, d in enumerate(dtypes)}

    def rows(keys, values):
        return sorted(zip(keys.tolist(), *(a.tolist() for a in values.values()), strict=True))

    found, beside = sort_with(keys.copy(), values, unsorted_bits)
    assert rows(found, beside) == rows(keys, values)
    assert (np.diff(found >> unsorted_bits) >= 0).all()
    assert [a.dtype for a in beside.values()] == dtypes
