import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reco.kernels.ragged import offsets_of, repeated, slices_within, spans, stable_order, sum_by_row


@given(st.lists(st.tuples(st.integers(0, 2**32 - 1), st.integers(0, 5))))
def test_spans_of_unsigned_starts(rows):
    starts, lengths = np.array(rows, np.uint32).reshape(-1, 2).T
    expected = [place for start, length in rows for place in range(start, start + length)]
    assert spans(starts, lengths).tolist() == expected


def test_offsets_pass_32_bits():
    assert offsets_of(np.full(3, 2**32 - 1, np.uint32))[-1] == 3 * (2**32 - 1)


@given(st.lists(st.integers(0, 2**63 - 1) | st.integers(2**62, 2**62 + 2) | st.integers(0, 3)))
def test_stable_order(values):
    expected = sorted(range(len(values)), key=values.__getitem__)
    assert stable_order(np.array(values, np.int64)).tolist() == expected


def test_a_row_over_capacity_stands_alone():
    found = slices_within(np.array([2, 3, 9, 1, 4, 1]), 5)
    assert [(each.start, each.stop) for each in found] == [(0, 2), (2, 3), (3, 5), (5, 6)]


@given(st.lists(st.tuples(st.integers(-(2**50), 2**50), st.sampled_from([0, 0, 1, 3, 60]))))
def test_rows_repeated_and_summed_again(rows):
    values, lengths = np.array(rows, np.int64).reshape(-1, 2).T
    flat = repeated(values, lengths)
    assert flat.tolist() == [value for value, length in rows for _ in range(length)]
    totals = sum_by_row(np.append(flat, 7), offsets_of(lengths))
    assert totals.tolist() == [value * length for value, length in rows]
