import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.kernels.id_lookup import ODD_MULTIPLIER, id_lookup

integers = st.integers(-(2**63), 2**63 - 1) | st.integers(-50, 50)


@given(st.lists(integers, min_size=1, max_size=60), st.integers(0, 60))
def test_equals_list_index(values, asked):
    known, wanted = sorted(set(values)), values[:asked]
    found = id_lookup(np.array(known))(np.array(wanted, np.int64))
    assert found.tolist() == list(map(known.index, wanted))


@pytest.mark.parametrize(
    "step",
    [1, 1000, 2**22, 2**48, pow(ODD_MULTIPLIER, -1, 2**64)],
    ids=["dense", "thousands", "snowflake", "leading bits only", "all in one slot"],
)
def test_evenly_spaced_ids(step):
    known = np.sort((np.arange(50_000, dtype=np.uint64) * np.uint64(step)).view(np.int64))
    places = np.random.default_rng(0).integers(0, len(known), 200_000)
    assert np.array_equal(id_lookup(known)(known[places]), places)
