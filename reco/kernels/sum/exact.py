"""The summing kernel: add up the weighted lists that a row holds, less what it has; keep the best.

A sum of floats depends on the order of its terms. Here they are always added one after another,
in the order of `QueryRows`, so that no choice of blocks, pieces or ranges can change a bit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from reco.kernels.matrices import CELL, Csr, PaddedRows, Pieces, QueryRows, TopN, cells_for
from reco.kernels.ragged import offsets_of, slices_within, spans, stable_order
from reco.kernels.sum.best_columns import best_columns
from reco.kernels.sum.sorted_sums import SortedSums
from reco.kernels.sum.tuning import SumTuning
from reco.types import Array


class Scoring(Protocol):
    def score(self, rows: Array, targets: Array, sums: Array, terms: Array) -> Array:
        """Scores in the shape of `sums`, and 0 for what may not be listed.

        `rows` is one column. `targets` holds blanks too, and `terms` counts what each sum added.
        """


@dataclass(frozen=True)
class Goal:
    """Which of the `targets` a row keeps: the `top` that score above `cutoff`, which is ≥ 0."""

    targets: int
    top: int
    cutoff: float = 0.0
    scoring: Scoring | None = None
    """Without it the score is the sum. With it, a row's payload counts each sum's terms."""


class _Block(NamedTuple):
    """Rows that fill a matrix: each has its lists, and then blank cells up to a common width."""

    rows: Array
    held: QueryRows
    removed: Array
    spare: Array
    """A flat position among its row's blanks for each of `removed`."""


def sum_rows(
    cells: PaddedRows, held: QueryRows, removed: Csr, goal: Goal, first_row: int, blocks: SumTuning
) -> TopN:
    """The list of each row of `held`, without the targets in the same row of `removed`.

    `goal.scoring` knows the rows by their numbers from `first_row`. Beyond the result, memory is a
    few blocks and one dense row.
    """
    filled = held.cells_per_row()
    # A sorted row ends in spare cells, for what it removes.
    widths = np.where(filled > 0, filled + cells_for(removed.lengths), 0)
    order = stable_order(np.minimum(widths, 1 << 30))
    widths = widths.take(order)
    widest_sorted = np.clip(goal.targets // (2 * CELL), *blocks.sorted_cells)
    idle, small = widths.searchsorted([0, widest_sorted], side="right")

    found = [TopN.empty(idle)]
    for block in _blocks(held, removed, order[idle:small], widths[idle:small], filled, blocks):
        found.append(_sum_block(cells, block, goal, first_row))
    for row in order[small:]:
        pieces = [(cells, held.rows(slice(row, row + 1)))].copy
        own = removed.columns[removed.offsets[row] : removed.offsets[row + 1]]
        found.append(sum_one_row(pieces, own, goal, first_row + row, blocks))

    ranked, places = TopN.concatenate(found), np.empty_like(order)
    places[order] = np.arange(len(order))
    return ranked.take(places)


def sum_one_row(pieces: Pieces, removed: Array, goal: Goal, row: int, blocks: SumTuning) -> TopN:
    """The list of a large row, by one sum for every target. Each piece is some of what it holds."""
    sums = np.zeros(goal.targets + CELL)
    counts = np.zeros(len(sums) if goal.scoring else 0, np.int64)
    has_labels = False
    for targets, terms, part in _terms_of(pieces, goal, blocks):
        has_labels = part.labels is not None
        np.add.at(sums, targets, terms)
        if goal.scoring:
            np.add.at(counts, targets, np.int64(1))
    sums[removed] = 0
    scores = sums[None]
    if goal.scoring:
        every_target = np.arange(len(sums))
        scores = goal.scoring.score(np.array([[row]]), every_target[None], scores, counts[None])
    winners, lengths = best_columns(scores, goal.top, goal.cutoff)
    notes = counts.take(winners) if goal.scoring else np.full(len(winners), -1)
    if has_labels:
        notes = _largest_terms(pieces, winners, goal, blocks)
    return TopN(lengths, winners.astype(np.int32), scores.take(winners), notes)


def _blocks(
    held: QueryRows, removed: Csr, rows: Array, widths: Array, filled: Array, blocks: SumTuning
) -> Iterator[_Block]:
    """Cut `rows`, whose `widths` ascend, into blocks with little padding."""
    cuts = [0]
    while (begin := cuts[-1]) < len(rows):
        widest = int(widths[begin]) * 9 // 8 + 1
        cuts.append(
            min(int(widths.searchsorted(widest, "right")), begin + blocks.block_cells // widest + 1)
        )
    heights, filled = np.diff(cuts), filled.take(rows)
    widths = np.repeat(widths.take(np.array(cuts[1:], np.intp) - 1), heights)

    # Each row borrows one more entry, whose cells lie past any table and so clip to the blank.
    sizes = np.diff(held.offsets).take(rows) + 1
    entries, entry_starts = spans(held.offsets.take(rows), sizes), offsets_of(sizes)
    first_cell = held.first_cell.take(entries, mode="clip").astype(np.int64)
    cell_count = held.cell_count.take(entries, mode="clip").astype(np.int64)
    first_cell[entry_starts[1:] - 1], cell_count[entry_starts[1:] - 1] = 1 << 60, widths - filled
    weights = None if held.weights is None else held.weights.take(entries, mode="clip")
    labels = None if held.labels is None else held.labels.take(entries, mode="clip")
    padded = QueryRows(entry_starts, first_cell, cell_count, weights, labels)

    sizes = removed.lengths.take(rows)
    gone, gone_starts = (
        removed.columns.take(spans(removed.offsets.take(rows), sizes)),
        offsets_of(sizes),
    )
    spare = spans((spans(np.zeros_like(heights), heights) * widths + filled) * CELL, sizes)
    for begin, end in pairwise(cuts):
        own, removals = (
            slice(entry_starts[begin], entry_starts[end]),
            slice(gone_starts[begin], gone_starts[end]),
        )
        yield _Block(rows[begin:end], padded.as_one_row(own), gone[removals], spare[removals])


def _sum_block(cells: PaddedRows, block: _Block, goal: Goal, first_row: int) -> TopN:
    targets, terms = _gathered(cells, block.held, goal)
    # What a row removes is one more term, which no others can outweigh.
    targets[block.spare], terms[block.spare] = block.removed, -np.inf
    rows = block.rows
    summed = SortedSums(targets.reshape(len(rows), -1), terms, goal.targets)
    scores = summed.sums
    if goal.scoring:
        starts, counts = summed.runs_at(np.arange(scores.size).reshape(scores.shape))
        scores = goal.scoring.score(
            rows[:, None] + first_row, summed.targets_of(starts), scores, counts
        )
    winners, lengths = best_columns(scores, goal.top, goal.cutoff)
    starts, notes = summed.runs_at(winners)
    if block.held.labels is not None:
        notes = block.held.labels.repeat(block.held.cell_count).take(
            summed.largest_terms(starts, notes) // CELL
        )
    elif not goal.scoring:
        notes = np.full(len(winners), -1)
    return TopN(lengths, summed.targets_of(starts), scores.take(winners), notes)


def _gathered(cells: PaddedRows, held: QueryRows, goal: Goal) -> tuple[Array, Array]:
    """The targets and terms of some lists, flat and end to end, blanks included."""
    chosen = spans(held.first_cell, held.cell_count)
    targets = cells.columns.take(chosen, axis=0, mode="clip").ravel()
    if cells.values is None:
        terms = (targets < goal.targets).astype(np.float64)
    else:
        terms = cells.values.take(chosen, axis=0, mode="clip").ravel()
    if held.weights is not None:
        terms *= np.repeat(held.weights, held.cell_count.astype(np.int64) * CELL)
    return targets, terms


def _terms_of(
    pieces: Pieces, goal: Goal, blocks: SumTuning
) -> Iterator[tuple[Array, Array, QueryRows]]:
    """One row's targets and terms a block at a time, with the entries that gave them."""
    for cells, held in pieces():
        for some in slices_within(held.cell_count, blocks.block_cells):
            part = held.as_one_row(some)
            targets, terms = _gathered(cells, part, goal)
            yield targets.astype(np.intp), terms, part


def _largest_terms(pieces: Pieces, winners: Array, goal: Goal, blocks: SumTuning) -> Array:
    """For each of the targets `winners`, the first held list that gave its largest term."""
    largest = np.full(goal.targets + CELL, np.inf)
    largest[winners] = 0
    labels = np.zeros(len(largest), np.int64)
    for targets, terms, part in _terms_of(pieces, goal, blocks):
        places = np.flatnonzero(terms > largest.take(targets))
        np.maximum.at(largest, targets.take(places), terms.take(places))
        places = places[terms.take(places) == largest.take(targets.take(places))]
        improved, firsts = np.unique(targets.take(places), return_index=True)
        entries = offsets_of(part.cell_count).searchsorted(places[firsts] // CELL, "right") - 1
        labels[improved] = np.asarray(part.labels).take(entries)
    return labels.take(winners)
