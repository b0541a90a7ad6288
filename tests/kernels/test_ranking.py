import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from reco.kernels.ragged import offsets_of
from reco.kernels.rank import contenders, ranked

# Neighbouring floats and a vast range: what a packed sort key cannot tell apart.
scores = st.sampled_from(
    [-1.0, 0.0, 5e-324, 1e-300, 0.3, np.nextafter(0.3, 1), np.nextafter(0.3, 0), 1.0, 1e300]
)
rows = st.lists(st.dictionaries(st.integers(0, 2**31 - 1), scores, max_size=12), max_size=5)


@settings(max_examples=300)
@given(rows, st.integers(1, 6), st.sampled_from([0.0, 0.3]))
def test_equals_sorting_each_row(rows, top, floor):
    neighbours = np.array([neighbour for row in rows for neighbour in row], np.int64)
    values = np.array([score for row in rows for score in row.values()], np.float64)
    offsets = offsets_of(np.array(list(map(len, rows))))
    kept = contenders(offsets, values, top, floor)
    kept = kept[values[kept] >= floor]
    chosen, lengths = ranked(kept.searchsorted(offsets), values[kept], neighbours[kept], top)
    expected = [sorted((-s, n) for n, s in row.items() if s >= floor)[:top] for row in rows]
    assert lengths.tolist() == list(map(len, expected))
    assert neighbours[kept][chosen].tolist() == [n for row in expected for _, n in row]
