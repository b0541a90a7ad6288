"""The lists of several settings from one product, and only for the items that the sample has.

Settings that differ in length share the longest lists, whose first entries are the shorter ones.
Learned lists also share each item's system, which is assembled once and solved for each ridge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reco.jobs.similar.learned import LearnedProduct
from reco.jobs.similar.plan import Lister, as_rows
from reco.jobs.tune.search import Lists
from reco.kernels.learned.kernel import LearnedKernel
from reco.kernels.matrices import Csr, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import normalized, offsets_of, spans
from reco.matrix.tables import Columns
from reco.types import Array, Mask

Variant = tuple[Lists, bool]
"""Lists, and whether they are normalised: all that decides the right matrix of `recommend`."""


def variants_in_turn(
    lister: Lister, variants: Sequence[Variant], wanted: Mask, items: slice
) -> tuple[Csr, Columns]:
    """For `store_lists`: each item's list under each of the variants, one after the other."""
    settings = [lists for lists, _ in variants]
    if isinstance(lister, LearnedProduct):
        longest = _learned(lister, settings, wanted, items)
    else:
        longest = dict.fromkeys(settings, lister.top_n(items, wanted))
    cut = []
    for lists, normalize in variants:
        found = longest[lists]
        lengths = np.minimum(found.lengths, lists.top)
        found = found.with_entries(lengths, spans(offsets_of(found.lengths)[:-1], lengths))
        cut.append(replace(found, scores=normalized(lengths, found.scores)) if normalize else found)
    return as_rows(_in_turn(cut), normalize=False), {}


def _in_turn(lists: Sequence[TopN]) -> TopN:
    found = TopN.concatenate(lists)
    return found.take(np.arange(len(found.lengths)).reshape(len(lists), -1).T.ravel())


def _learned(
    product: LearnedProduct, settings: Sequence[Lists], wanted: Mask, items: slice
) -> dict[Lists, TopN]:
    gram, found = product.gram, product.gram.candidates(items, wanted)
    solved = list(dict.fromkeys((lists.ridge, lists.beta) for lists in settings))
    first = LearnedKernel(gram.margins, found, items.start, 1.0, 0.0, max(s.top for s in settings))
    kernel = _SharedSystems([replace(first, ridge=r, beta=beta) for r, beta in solved if r])
    rows = gram.kept.combine(kernel, Csr(offsets_of(found.lengths), found.columns))
    firsts = np.arange(len(found.lengths)) * len(solved)
    each = {pair: rows.take(firsts + number) for number, pair in enumerate(solved)}
    return {lists: each[lists.ridge, lists.beta] for lists in settings}


@dataclass(frozen=True)
class _SharedSystems:
    """Implements `Kernel`, but gives each row one list from each of `kernels`, in turn."""

    kernels: list[LearnedKernel]
    """They differ only in ridge and beta."""

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return self.kernels[0].prepare(cells)

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        by_ridge: dict[float, list[Array]] = {kernel.ridge: [] for kernel in self.kernels}
        for regression in self.kernels[0].regressions(matrix, queries, first_row):
            for ridge, scores in by_ridge.items():
                scores.append(regression.fit(ridge).scores)
        rows = slice(first_row, first_row + len(queries))
        return _in_turn([kernel.lists(by_ridge[kernel.ridge], rows) for kernel in self.kernels])

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        return TopN.concatenate([kernel.top_n_in_pieces(pieces, row) for kernel in self.kernels])
