"""Popular items as a model: alone, by group from a `popular` result, or to fill short lists."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from reco.config.jobs import Popular as PopularSettings
from reco.config.options import flag, pick
from reco.config.recommend import Recommend
from reco.engine.ranges import widest_ids
from reco.engine.stages import Run
from reco.engine.workspace import digest
from reco.errors import InputError
from reco.inputs import values
from reco.kernels.by_row import first_of, joined, places_of, united
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import (
    normalized,
    offsets_of,
    spans,
    sum_by_row,
)
from reco.matrix.index import Index
from reco.matrix.rule_files import Rules
from reco.matrix.saved_lists import SavedLists
from reco.matrix.stored_lists import StoredLists
from reco.matrix.user_ranges import Cost
from reco.models.lists import ItemLists, ListsFolder, summing_kernel
from reco.models.protocol import Built, Histories, Model, Reasons, TakenIn
from reco.storage import buffers, ids, keys
from reco.types import Array, IdType, Keys, Mask


@dataclass(frozen=True)
class Popular:
    """Every user gets the items with the highest `scores` above 0, less those they have seen."""

    scores: Array
    """One for each item, as `matrix.popularity` gives them."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        seen, scores = histories.seen, self.scores if boosts is None else self.scores * boosts
        top = min(top, len(scores))
        leading = _leading(scores, top + int(seen.lengths.max(initial=0)))
        lengths = np.minimum(top + seen.lengths, len(leading))
        items = leading.take(spans(np.zeros_like(lengths), lengths))
        offered = TopN(lengths, items, scores.take(items), np.full(len(items), -1))
        return first_of(offered.where(places_of(offered, seen) < 0), top)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return {}


def _leading(scores: Array, count: int) -> Array:
    """The first `count` items with a score above 0, by score descending and then by index."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else 0
    items = np.flatnonzero((scores >= least) & (scores > 0))
    return items.take(np.argsort(-scores.take(items), kind="stable")[:count])


def best_of_groups(scores: Array, groups: Csr, wanted: slice, top: int) -> TopN:
    """A list for each of the `wanted` groups: its `top` items, by score and then by index.

    `scores` has a value for each item, and `groups` a row with the item's groups.
    """
    entries = np.flatnonzero((groups.columns >= wanted.start) & (groups.columns < wanted.stop))
    items = groups.offsets.searchsorted(entries, "right") - 1
    rows = groups.columns.take(entries) - wanted.start
    items = items.take(np.lexsort((-scores.take(items), rows)))
    lengths = np.bincount(rows, minlength=wanted.stop - wanted.start)
    return first_of(TopN(lengths, items, scores.take(items), np.full(len(items), -1)), top)


@dataclass(frozen=True)
class Filled:
    """`--fill`: a model whose short lists go on with popular items, which have no `because`.

    Their score is the share of users who have them, minus 1, and so below every sum. After a
    negative score, as vectors can give, it is lowered by that too. Scores never rise with rank.
    """

    model: Model
    shares: Popular

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        lists = self.model.best(histories, top, boosts)
        more = _further(self.shares, histories, lists, top, boosts)
        lowest = np.zeros(len(histories))
        np.minimum.at(lowest, lists.row_of_each(), lists.scores)
        shares = more.scores if boosts is None else more.scores / max(boosts.max(), 1)
        return joined(lists, replace(more, scores=shares - 1 + lowest.repeat(more.lengths)))

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return self.model.reasons(histories, lists)


def _further(
    model: Model, histories: Histories, lists: TopN, top: int, boosts: Array | None
) -> TopN:
    """The model's best items that are not in `lists`: as many as each list is short of `top`."""
    lengths = np.zeros_like(lists.lengths)
    if not len(short := np.flatnonzero(lists.lengths < top)):
        return TopN.empty(len(lengths))
    histories, lists = histories.take(short), lists.take(short)
    listed = Csr(offsets_of(lists.lengths), lists.columns)
    more = model.best(replace(histories, seen=united(histories.seen, listed)), top, boosts)
    more = first_of(more, top - lists.lengths)
    lengths[short] = more.lengths
    return replace(more, lengths=lengths)


@dataclass(frozen=True)
class OneList(Popular):
    """Everyone gets the same list, less what they have seen. No item of theirs is the reason."""

    item_type: IdType

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return {"because": pa.nulls(len(lists.scores), self.item_type)}


@dataclass(frozen=True)
class GroupLists(ItemLists):
    """As `ItemLists`, where `lists` has a row for each group, and an item brings its groups'."""

    groups: Csr
    """Each item's groups."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        items = histories.items
        groups = self.groups.take(items.columns)
        weights = None if items.values is None else items.values.repeat(groups.lengths)
        rows = Csr(groups.offsets.take(items.offsets), groups.columns, weights)
        kernel = summing_kernel(len(self.item_ids), top, histories.seen, boosts)
        return self.lists.combine(kernel, rows, labels=items.columns.repeat(groups.lengths))


def open_lists(settings: Recommend) -> ListsFolder:
    """`--lists`, which holds best sellers, or else similar items or users."""
    try:
        folder = SavedLists.open(str(settings.lists), "popular", "--lists").folder
    except InputError:
        return ListsFolder.of(settings)
    weighing = () if folder.manifest.settings["by"] else ("normalize", "weight_column", "half_life")
    for name in ("quota", *weighing):
        if getattr(settings, name):
            raise InputError(f"{flag(name)} has no effect on these best sellers. Leave it out.")
    return PopularFolder(folder, settings)


@dataclass(frozen=True)
class PopularFolder(ListsFolder):
    """A `SavedModel`. It is held whole, since a list is no longer than its group."""

    @cached_property
    def _made_with(self) -> PopularSettings:
        return pick(PopularSettings, self.folder.manifest.settings)

    @cached_property
    def _catalogue(self) -> Rules | None:
        """Under `--by`, the file that says which groups a user's own items are in."""
        if not self._made_with.by:
            return None
        try:
            return Rules.open(replace(self._made_with, exclude=None))
        except InputError:
            raise InputError(
                f"--lists was made with --by, from the catalogue {self._made_with.items}, which is "
                "needed here and cannot be opened. Make the lists again, from a file that stays."
            ) from None

    @property
    def lists_of(self) -> str:
        return "causes"

    @property
    def id_types(self) -> dict[str, IdType]:
        return {"item": super().id_types["item"]}

    @property
    def fingerprint(self) -> str:
        return digest(super().fingerprint, self._catalogue and self._catalogue.fingerprints)

    @property
    def locations(self) -> list[str]:
        return [*super().locations, *(self._catalogue.files.values() if self._catalogue else ())]

    def take_in(self, run: Run, id_types: dict[str, IdType]) -> TakenIn:
        table = pa.concat_tables(self.folder.tables())
        items = ids.to_keys(table.column(1), id_types["item"])
        build = partial(self._build, table["group"], items, buffers.to_numpy(table["score"]))
        return TakenIn([items], build)

    def _build(
        self, owners: pa.ChunkedArray, items: Keys, scores: Array, index: Index, listable: Mask
    ) -> Built:
        """`owners`, `items` and `scores` are the result's columns."""
        catalogue, by = index.catalogue, self._made_with.by
        columns = keys.indexes_in(catalogue, [items])
        if not (by and self._catalogue):
            by_item = np.bincount(columns, scores, len(catalogue)) * listable
            return Built(OneList(by_item, index.item_type), Cost(always_full=True))

        starts = np.flatnonzero(keys.changes(ids.to_keys(owners, pa.string())))
        lengths = np.diff(starts, append=len(owners))
        weights = normalized(lengths, scores) if self.settings.normalize else scores
        lists = StoredLists.in_memory(
            Csr(offsets_of(lengths), columns, weights).where(listable.take(columns)),
            len(catalogue),
            summing_kernel(len(catalogue), 1, Csr.empty(0)),
        )
        column = self.folder.manifest.neighbour_column
        codes, names = self._catalogue.values(by, "--by", catalogue, index.item_type, column)
        labels = keys.take(buffers.whole(owners), starts)
        # A group is spelled as its first item has it, and that may be another item here.
        forms = (values.words(each.cast(pa.string())) for each in (names, labels))
        groups = values.places(*forms).take(codes.columns)
        own = Csr(codes.offsets, groups).where(groups >= 0)
        cells = sum_by_row(lists.pointers.cell_count.take(own.columns), own.offsets)
        model = GroupLists(lists, ids.from_keys(catalogue, index.item_type), own)
        return Built(model, Cost(cells, because_bytes=widest_ids(catalogue, 1)))
