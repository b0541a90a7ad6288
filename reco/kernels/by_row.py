"""Looking up, uniting, ranking and cutting the rows of matrices and lists, all rows at once."""

import numpy as np

from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import offsets_of, pairs, places_in, sorted_distinct, spans, stable_order
from reco.types import Array, Mask


def places_of(wanted: Csr | TopN, ascending: Csr) -> Array:
    """For each entry of `wanted`, its position among the entries of `ascending`, or −1."""
    return places_in(
        pairs(ascending.lengths, ascending.columns), pairs(wanted.lengths, wanted.columns)
    )


def is_in(wanted: Csr | TopN, matrix: Csr) -> Mask:
    """For each entry of `wanted`, whether the same row of `matrix` has it, in any order."""
    held = np.sort(pairs(matrix.lengths, matrix.columns))
    found: Mask = places_in(held, pairs(wanted.lengths, wanted.columns)) >= 0
    return found


def first_of(lists: TopN, top: Array | int) -> TopN:
    """Each list cut at `top`, which is one length for all or one for each."""
    lengths = np.minimum(lists.lengths, top)
    return lists.with_entries(lengths, spans(offsets_of(lists.lengths)[:-1], lengths))


def united(first: Csr, second: Csr) -> Csr:
    """Each row's columns in either matrix, ascending and distinct."""
    both = sorted_distinct(np.concatenate([pairs(m.lengths, m.columns) for m in (first, second)]))
    return Csr(both.searchsorted(np.arange(len(first) + 1) << 32), both.astype(np.uint32))


def best_of(lists: TopN, top: int) -> TopN:
    """The `top` of each row's entries, which may be in any order."""
    order = np.lexsort((lists.columns, -lists.scores, lists.row_of_each()))
    lengths = np.minimum(lists.lengths, top)
    return lists.with_entries(lengths, order.take(spans(offsets_of(lists.lengths)[:-1], lengths)))


def joined(first: TopN, second: TopN) -> TopN:
    """Each row's list in `first`, followed by its list in `second`."""
    order = stable_order(np.concatenate([first.row_of_each(), second.row_of_each()]))
    return TopN.concatenate([first, second]).with_entries(first.lengths + second.lengths, order)
