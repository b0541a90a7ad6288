"""Making a blend's signals from an index: one kind of item lists each, and then merged."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from reco.config.jobs import Fit
from reco.config.similar import Similar
from reco.engine.ranges import Range, WrittenPart, deliver, write_parts
from reco.engine.stages import Run
from reco.jobs.similar.job import plan_lists
from reco.jobs.similar.plan import as_rows, item_ranges
from reco.kernels.allowed import Allowed
from reco.kernels.by_row import best_of, joined
from reco.kernels.candidates import TermsKernel
from reco.kernels.matrices import CELL, Csr, TopN
from reco.kernels.ragged import normalized, pairs, slices_within, stable_order
from reco.matrix.index import Index
from reco.matrix.popularity import popularity
from reco.matrix.stored_lists import StoredLists, store_lists
from reco.matrix.tables import Columns
from reco.models.lists import summing_kernel
from reco.models.signals import Signals, in_turn
from reco.progress import progress, silenced
from reco.storage import ids
from reco.storage.buffers import from_numpy
from reco.storage.manifest import Part
from reco.types import Array
from reco.units import parse_duration

LENGTH = 100
"""Of each signal's lists."""
MERGED_LENGTH = 250
_FIRST_STEPS = 20
_CELLS_AT_ONCE = 1 << 17
_HALF_LIVES = ("3d", "14d")


def recipes(settings: Fit) -> dict[str, Similar]:
    """The signals that come straight from the log. Each is what `reco similar` would make."""
    made = {
        "together": Similar(measure="rp3beta", alpha=0.6, beta=0.3, top=LENGTH),
        "learned": Similar(measure="learned", top=LENGTH),
    }
    for measure in ("after", "before") * settings.is_ordered:
        made[measure] = Similar(measure=measure, order_column="time", top=LENGTH)
    return made


def shown_as(run: Run, name: str) -> Run:
    """The run in a scratch folder of its own, showing only the stage that ranks, by this name."""

    def shown(stage: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return progress(name, total) if stage == "compare" else nullcontext(lambda _: None)

    return replace(run.within(name), show_progress=shown)


def make_lists(run: Run, index: Index, settings: Similar) -> StoredLists:
    with silenced(True):
        plan = plan_lists(run, index, settings, Allowed(np.ones(len(index.sizes), bool)))
    return plan.store(run, index)


@dataclass(frozen=True)
class SignalLists:
    """Signals that are yet to be merged."""

    index: Index
    lists: dict[str, StoredLists]
    popularity: dict[str, Array]

    @classmethod
    def of(
        cls, run: Run, index: Index, settings: Fit, now: int, given: Mapping[str, StoredLists]
    ) -> "SignalLists":
        """`given` has the lists that do not depend on the log. Ages count from `now`."""
        lists = {n: make_lists(shown_as(run, n), index, s) for n, s in recipes(settings).items()}
        first = lists["after" if settings.is_ordered else "learned"]
        lists |= given

        def derived(name: str, lists_of: Callable[[slice], tuple[Csr, Columns]], work: int) -> None:
            lengths = np.full(len(index.sizes), 2 * LENGTH)
            ranges = item_ranges(run, index, lengths * work, lengths)
            lists[name] = store_lists(
                shown_as(run, name), "compare", lists_of, ranges, index.catalogue
            )

        derived("learned_back", partial(_transposed, lists["learned"]), 1)
        derived(
            "two_steps",
            partial(_two_steps, first, lists["together"], lists["together"].beside("totals")),
            _FIRST_STEPS,
        )
        if "content" in lists:
            derived(
                "content_next",
                partial(_two_steps, lists["content"], first, first.beside("totals")),
                _FIRST_STEPS,
            )
        users = {"ever": popularity(run, index)}
        for age in _HALF_LIVES * bool(settings.time_column):
            users[age] = popularity(
                shown_as(run, age), index, (parse_duration(age) or 0) * 1e6, now
            )
        return cls(index, lists, users)

    def stored(self, run: Run, is_ordered: bool) -> Signals:
        lists_of = partial(_in_turn, self.lists)
        lists = store_lists(run, "merge", lists_of, self._ranges(run), self.index.catalogue)
        return Signals(
            tuple(self.lists), lists, lists.beside("totals"), self.popularity, is_ordered
        )

    def write(self, run: Run, names: tuple[str, str]) -> list[Part]:
        item_ids = ids.from_keys(self.index.catalogue, self.index.item_type)
        write = partial(_write_range, self.lists, names, item_ids)
        return write_parts(run, "merge", write, self._ranges(run))

    def _ranges(self, run: Run) -> list[Range]:
        cells = np.sum([each.pointers.cell_count for each in self.lists.values()], axis=0)
        return item_ranges(run, self.index, 10 * CELL * cells, CELL * cells)


def _read(lists: StoredLists, items: slice) -> TopN:
    owners = np.arange(items.start, items.stop)
    rows = Csr(np.arange(len(owners) + 1), owners)
    return lists.combine(TermsKernel(lists.matrix.columns), rows, owners)


def _transposed(lists: StoredLists, items: slice) -> tuple[Csr, Columns]:
    """For each item, those in whose lists it has the largest share."""
    count, found = items.stop - items.start, TopN.empty(items.stop - items.start)
    for some in slices_within(lists.pointers.cell_count, _CELLS_AT_ONCE):
        read = _read(lists, some)
        read = replace(read, scores=normalized(read.lengths, read.scores))
        read = read.where((read.columns >= items.start) & (read.columns < items.stop))
        rows = read.columns.astype(np.int64) - items.start
        turned = TopN(np.bincount(rows, minlength=count), read.payload, read.scores, read.payload)
        found = joined(found, turned.with_entries(turned.lengths, stable_order(rows)))
        if len(found.columns) > 2 * count * LENGTH:
            found = best_of(found, LENGTH)
    return as_rows(best_of(found, LENGTH), normalize=False), {}


def _two_steps(
    first: StoredLists, second: StoredLists, totals: Array, items: slice
) -> tuple[Csr, Columns]:
    """The sum of the `second` lists of the items that lead each `first` list, each summing to 1."""
    near = as_rows(best_of(_read(first, items), _FIRST_STEPS), normalize=True)
    itself = Csr(np.arange(len(near) + 1), np.arange(items.start, items.stop))
    kernel = summing_kernel(second.matrix.columns, LENGTH, itself)
    near = replace(near, values=near.values / np.maximum(totals.take(near.columns), 1e-30))
    return as_rows(second.combine(kernel, near), normalize=False), {}


def _merged(lists: Mapping[str, StoredLists], items: slice) -> tuple[TopN, Array]:
    """Each item's neighbours by the sum of its lists, scaled to 1, and their (entries, signals)."""
    found = [_read(each, items) for each in lists.values()]
    entries = np.concatenate([pairs(each.lengths, each.columns) for each in found])
    distinct, places = np.unique(entries, return_inverse=True)
    parts = np.zeros((len(distinct), len(found)), np.float32)
    signals = np.repeat(np.arange(len(found)), [len(each.columns) for each in found])
    parts[places, signals] = np.concatenate([each.scores for each in found])
    sums = np.bincount(places, np.concatenate([normalized(f.lengths, f.scores) for f in found]))
    lengths = np.bincount(distinct >> 32, minlength=items.stop - items.start)
    united = TopN(
        lengths, distinct.astype(np.uint32), sums.astype(np.float32), np.arange(len(parts))
    )
    best = best_of(united, MERGED_LENGTH)
    return best, parts.take(best.payload, axis=0)


def _in_turn(lists: Mapping[str, StoredLists], items: slice) -> tuple[Csr, Columns]:
    merged, parts = _merged(lists, items)
    rows, totals = in_turn(as_rows(merged, normalize=False), parts)
    return rows, {"totals": totals}


def _write_range(
    lists: Mapping[str, StoredLists],
    names: tuple[str, str],
    item_ids: pa.Array,
    span: Range,
    uri: str,
) -> WrittenPart:
    merged, parts = _merged(lists, span.rows)
    more = {name: from_numpy(parts[:, n].copy()) for n, name in enumerate(lists)}
    return deliver(uri, merged, names, item_ids[span.rows], item_ids, more)
