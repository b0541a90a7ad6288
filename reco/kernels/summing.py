"""The summing kernel: add up the weighted lists that a row holds, less what it has; keep the best.

A sum of floats depends on the order of its terms. Here they are always added one after another,
in the order of `Held`, so that no choice of blocks, pieces or ranges can change a bit.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from reco.kernels.index import CELL, Memberships
from reco.kernels.ragged import Array, offsets_of, slices_within, spans
from reco.kernels.ranking import best
from reco.kernels.sorted_sums import SortedSums
from reco.kernels.weighted_lists import Cells, Goal, Held, Ranked, cells_for

Pieces = Callable[[], Iterable[tuple[Cells, Held]]]


@dataclass(frozen=True)
class Blocks:
    """Changes speed and never results."""

    cells: int = 1 << 14
    """Cells gathered at once."""
    sorted_cells: tuple[int, int] = (1 << 12, 1 << 17)
    """A row is sorted up to half as many terms as there are targets, within these bounds."""


BLOCKS = Blocks()


def sum_lists(
    cells: Cells, held: Held, removed: Memberships, goal: Goal, first_row: int, blocks: Blocks
) -> Ranked:
    """The list of each row of `held`, without the targets in the same row of `removed`.

    `goal.scoring` knows the rows by their numbers from `first_row`. Beyond the result, memory is a
    few blocks and one dense row.
    """
    filled = held.cells_per_row()
    # A sorted row ends in spare cells, for what it removes and at least one blank.
    widths = np.where(filled > 0, filled + cells_for(removed.lengths + 1), 0)
    order = np.argsort(widths, kind="stable")
    widths = widths.take(order)
    widest_sorted = np.clip(goal.targets // (2 * CELL), *blocks.sorted_cells)
    idle, small = widths.searchsorted([0, widest_sorted], side="right")

    found = [Ranked.empty(idle)]
    for block in _rows_of_like_width(widths, idle, small, blocks.cells):
        rows, width = order[block], int(widths[block.stop - 1])
        found.append(_sum_block(cells, held, removed, goal, rows, first_row, filled, width))
    for row in order[small:]:
        pieces = [(cells, held.rows(slice(row, row + 1)))].copy
        own = removed.causes[removed.offsets[row] : removed.offsets[row + 1]]
        ranked = sum_one_row(pieces, own, goal, first_row + row, blocks)
        found.append(replace(ranked, notes=ranked.notes + held.offsets[row] * goal.because))

    ranked, places = Ranked.joined(found), np.empty_like(order)
    places[order] = np.arange(len(order))
    lengths = ranked.lengths.take(places)
    return ranked.take(lengths, spans(offsets_of(ranked.lengths).take(places), lengths))


def sum_one_row(pieces: Pieces, removed: Array, goal: Goal, row: int, blocks: Blocks) -> Ranked:
    """The list of a large row, by one sum for every target. Each piece is some of what it holds."""
    sums = np.zeros(goal.targets + CELL)
    counts = np.zeros(len(sums) if goal.scoring else 0, np.int64)
    for targets, terms, _ in _terms_of(pieces, goal, blocks):
        np.add.at(sums, targets, terms)
        if goal.scoring:
            np.add.at(counts, targets, np.int64(1))
    sums[removed] = 0
    every_target = np.arange(len(sums))
    scores = sums[None]
    if goal.scoring:
        scores = goal.scoring.score(np.array([[row]]), every_target[None], scores, counts[None])
    winners, lengths = _winners(scores, every_target, goal)
    notes = counts.take(winners) if goal.scoring else np.zeros_like(winners)
    if goal.because:
        notes = _largest_terms(pieces, winners, goal, blocks)
    return Ranked(lengths, winners, scores.take(winners), notes)


def _rows_of_like_width(widths: Array, begin: int, end: int, limit: int) -> Iterator[slice]:
    """Slices of ascending `widths` that fill a block of `limit` cells with little padding."""
    while begin < end:
        widest = int(widths[begin]) * 5 // 4 + 1
        stop = min(end, int(widths.searchsorted(widest, "right")), begin + limit // widest + 1)
        yield slice(begin, stop)
        begin = stop


def _sum_block(
    cells: Cells,
    held: Held,
    removed: Memberships,
    goal: Goal,
    rows: Array,
    first_row: int,
    filled: Array,
    width: int,
) -> Ranked:
    filled, starts = filled.take(rows), held.offsets.take(rows)
    sizes = held.offsets.take(rows + 1) - starts
    # Each row borrows one more entry, whose cells lie past the table and so clip to the blank.
    entries = spans(starts, sizes + 1)
    first_cell = held.first_cell.take(entries, mode="clip").astype(np.int64)
    cell_count = held.cell_count.take(entries, mode="clip").astype(np.int64)
    borrowed = np.cumsum(sizes + 1) - 1
    first_cell[borrowed], cell_count[borrowed] = len(cells.targets), width - filled
    weights = None if held.weights is None else held.weights.take(entries, mode="clip")
    targets, terms = _gathered(cells, first_cell, cell_count, weights, goal)

    # What a row removes is one more term, which no others can outweigh.
    starts = removed.offsets.take(rows)
    sizes = removed.offsets.take(rows + 1) - starts
    spare = spans((np.arange(len(rows)) * width + filled) * CELL, sizes)
    targets[spare], terms[spare] = removed.causes.take(spans(starts, sizes)), -np.inf

    summed = SortedSums(targets.reshape(len(rows), -1), terms, goal.targets)
    scores = summed.sums
    if goal.scoring:
        scores = goal.scoring.score(rows[:, None] + first_row, summed.targets, scores, summed.terms)
    winners, lengths = _winners(scores, summed.targets, goal)
    notes = summed.terms.take(winners) if goal.scoring else np.zeros_like(winners)
    if goal.because:
        notes = np.repeat(entries, cell_count).take(summed.largest_terms(winners) // CELL)
    targets = summed.targets.take(winners).astype(np.int64)
    return Ranked(lengths, targets, scores.take(winners), notes)


def _gathered(
    cells: Cells, first_cell: Array, cell_count: Array, weights: Array | None, goal: Goal
) -> tuple[Array, Array]:
    """The targets and terms of some lists, flat and end to end, blanks included."""
    chosen = spans(first_cell, cell_count)
    targets = cells.targets.take(chosen, axis=0, mode="clip").ravel()
    if cells.values is None:
        terms = (targets < goal.targets).astype(np.float64)
    else:
        terms = cells.values.take(chosen, axis=0, mode="clip").ravel()
    if weights is not None:
        terms *= np.repeat(weights, cell_count * np.int64(CELL))
    return targets, terms


def _winners(scores: Array, targets: Array, goal: Goal) -> tuple[Array, Array]:
    """The flat places of each row's best in the 2-D `scores`, in rank order, and their counts."""
    rows, width = scores.shape
    cuts = np.full((rows, 1), goal.floor)
    # Fold each row onto itself. `top` of its columns' maxima are reached by as many targets.
    if (folds := width // max(3 * goal.top, 64)) > 1:
        maxima = scores[:, : width - width % folds].reshape(rows, folds, -1).max(axis=1)
        maxima.partition(-goal.top, axis=1)
        cuts = np.maximum(cuts, maxima[:, -goal.top, None])
    places = np.flatnonzero(scores >= cuts)
    offsets = places.searchsorted(np.arange(rows + 1) * width)
    candidates = targets.take(places).astype(np.int64)
    chosen, lengths = best(offsets, scores.take(places), candidates, goal.top, goal.floor)
    return places.take(chosen), lengths


def _terms_of(pieces: Pieces, goal: Goal, blocks: Blocks) -> Iterator[tuple[Array, Array, Array]]:
    """One row's targets and terms a block at a time, with the cell count of each list in it."""
    for cells, held in pieces():
        for some in slices_within(held.cell_count, blocks.cells):
            part = held.as_one_row(some)
            targets, terms = _gathered(cells, part.first_cell, part.cell_count, part.weights, goal)
            yield targets.astype(np.intp), terms, part.cell_count


def _largest_terms(pieces: Pieces, winners: Array, goal: Goal, blocks: Blocks) -> Array:
    """For each of the targets `winners`, the first held list that gave its largest term."""
    largest = np.full(goal.targets + CELL, np.inf)
    largest[winners] = 0
    sources, entries_before = np.zeros(len(largest), np.int64), 0
    for targets, terms, cell_count in _terms_of(pieces, goal, blocks):
        places = np.flatnonzero(terms > largest.take(targets))
        np.maximum.at(largest, targets.take(places), terms.take(places))
        places = places[terms.take(places) == largest.take(targets.take(places))]
        entries = offsets_of(cell_count).searchsorted(places // CELL, side="right") - 1
        sources[targets.take(places)] = np.iinfo(np.int64).max
        np.minimum.at(sources, targets.take(places), entries + entries_before)
        entries_before += len(cell_count)
    return sources.take(winners)
