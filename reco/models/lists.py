"""Models that add up lists: those of a user's own items, or the histories of similar users."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from reco.config.recommend import Recommend
from reco.engine.node_cache import nearby
from reco.engine.ranges import widest_ids
from reco.engine.stages import Run
from reco.errors import InputError
from reco.kernels.matrices import Csr, Kernel, TopN
from reco.kernels.measures import MEASURES
from reco.kernels.quota import QuotaKernel, with_quotas
from reco.kernels.ragged import normalized, offsets_of, pairs
from reco.kernels.sum import SummingKernel
from reco.limits import limits
from reco.matrix.gather import Gather, InMemory
from reco.matrix.index import Index
from reco.matrix.saved_lists import SavedLists, as_stored_lists
from reco.matrix.side_inputs import SideInput, take_in
from reco.matrix.stored_lists import First, StoredLists, find_users, store_histories
from reco.matrix.user_ranges import Cost
from reco.models.protocol import Built, Histories, Reasons, TakenIn
from reco.progress import say
from reco.storage import files, ids, keys
from reco.types import Array, IdType, Mask

_QUOTA_BYTES_PER_CELL = 600
_BYTES_PER_NEIGHBOUR = 160
_MEASURES_UP_TO_ONE = [name for name, measure in MEASURES.items() if measure.at_most_one]


def summing_kernel(items: int, top: int, seen: Csr, boosts: Array | None = None) -> Kernel:
    return SummingKernel(items, min(top, items), seen, tuning=limits().summing, factors=boosts)


@dataclass(frozen=True)
class ItemLists:
    """An item's score is the sum of its scores in the lists of the user's items, each weighted.

    `because` is the user's item that gave the most.
    """

    lists: StoredLists
    item_ids: pa.Array

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        kernel = summing_kernel(len(self.item_ids), top, histories.seen, boosts)
        return self.lists.combine(kernel, histories.items, labels=histories.items.columns)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return {"because": keys.take_or_null(self.item_ids, lists.payload.astype(np.int64))}


@dataclass(frozen=True)
class Neighbours:
    """An item's score is the sum of the similarities of the user's neighbours who have it.

    `because` is the neighbour who gave the most. The payload is their place in the user's list.
    """

    histories: Gather
    neighbours: SideInput
    user_type: IdType
    normalize: bool
    quota: int | None

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        lists = self.neighbours.of(histories.users)
        if not len(similarities := lists.columns["score"]):
            return TopN.empty(len(histories))
        neighbours, codes = keys.encode(lists.columns["neighbour"])
        theirs = find_users(neighbours, self.histories, nearby(self.histories.matrix.shards))
        weights = normalized(lists.lengths, similarities) if self.normalize else similarities
        by_id = np.argsort(pairs(lists.lengths, codes))
        rows = Csr(offsets_of(lists.lengths), codes.take(by_id), weights.take(by_id))
        places = by_id - rows.offsets[:-1].repeat(lists.lengths)
        queries = replace(theirs.pointers.queries(rows), labels=places)
        kernel = summing_kernel(self.histories.columns, top, histories.seen, boosts)
        if self.quota:
            queries = with_quotas(queries, self.quota, similarities.take(by_id), histories.seen)
            block_cells = self.histories.working_bytes // (8 * _QUOTA_BYTES_PER_CELL)
            kernel = QuotaKernel(kernel, histories.seen, block_cells)
        return self.histories.top_n_of(kernel, queries)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        found = self.neighbours.of(histories.users)
        entries = offsets_of(found.lengths)[:-1].repeat(lists.lengths) + lists.payload
        neighbours = ids.from_keys(found.columns["neighbour"], self.user_type)
        return {"because": keys.take_or_null(neighbours, np.where(lists.payload < 0, -1, entries))}


@dataclass(frozen=True)
class ListsFolder(SavedLists):
    """A `SavedModel`: `--lists`, of similar items or of similar users."""

    settings: Recommend

    @classmethod
    def of(cls, settings: Recommend) -> "ListsFolder":
        lists = cls(SavedLists.open(str(settings.lists), "similar", "--lists").folder, settings)
        measure = lists.folder.manifest.settings.get("measure", "import")
        if settings.quota and lists.lists_of != "users":
            raise InputError("--quota needs lists of users, from `reco similar --of users`.")
        if settings.quota and measure not in _MEASURES_UP_TO_ONE:
            raise InputError(
                f"--quota needs a measure between 0 and 1, and these lists are by {measure}. "
                f"Make them with one of: {', '.join(_MEASURES_UP_TO_ONE)}."
            )
        return lists

    def with_own_rules(self) -> Recommend:
        """The settings, with the lists' rules where `--fill` would undo them and none is given."""
        settings, made_with = self.settings, self.folder.manifest.settings
        if not settings.fill or self.lists_of != "causes":
            return settings
        for rule, names in (
            ("exclude", ["exclude"]),
            ("only", ["items", "only", "items_id", "items_encoding"]),
        ):
            if made_with.get(rule) and not getattr(settings, rule):
                if not files.exists(made_with[names[0]]):
                    raise InputError(
                        f"--fill follows the --{rule} that the lists were made with, and "
                        f"{made_with[names[0]]} is not there. Give --{rule} here."
                    )
                settings = replace(settings, **{n: made_with[n] for n in names if n in made_with})
        return settings

    def take_in(self, run: Run, id_types: dict[str, IdType]) -> TakenIn:
        lists = take_in(run, "lists", self.pieces(self.lists_of), id_types)
        if lists.side is None:
            raise InputError("--lists has no lists. Make them again, from more rows.")
        if self.lists_of == "users":
            return TakenIn([], partial(self._of_users, run, lists.side))
        return TakenIn(lists.items + lists.owners, partial(self._of_items, run, lists.side))

    def _of_items(self, run: Run, side: SideInput, index: Index, listable: Mask) -> Built:
        catalogue = index.catalogue
        lists, has_list = as_stored_lists(run, side, catalogue, listable, self.settings.normalize)
        check_listed(index.sizes, has_list, "--lists")
        return Built(
            ItemLists(lists, ids.from_keys(catalogue, index.item_type)),
            Cost(lists.pointers.cell_count, because_bytes=widest_ids(catalogue, 1)),
            _table_bytes(lists.matrix),
        )

    def _of_users(self, run: Run, side: SideInput, index: Index, listable: Mask) -> Built:
        settings, statistics = self.settings, index.statistics
        first: First = "newest" if settings.time_column else "popular"
        histories = store_histories(run, index, listable, first if settings.quota else None)
        because_bytes = widest_ids(index.scanned.sample, 1)
        cost = Cost(
            terms=side.longest * statistics.memberships // max(statistics.users, 1),
            memory=side.longest * (_BYTES_PER_NEIGHBOUR + 4 * because_bytes),
            because_bytes=because_bytes,
        )
        model = Neighbours(histories, side, index.user_type, settings.normalize, settings.quota)
        return Built(model, cost, _table_bytes(histories))


def _table_bytes(matrix: Gather | InMemory) -> int:
    return matrix.joined_bytes(summing_kernel(matrix.columns, 1, Csr.empty(0)))


def check_listed(sizes: Array, has_list: Mask, flag: str) -> None:
    """Ids that are spelled another way in the lists, such as 7 for 007, would show nowhere else."""
    items, listed = np.count_nonzero(sizes), np.count_nonzero(has_list[sizes > 0])
    if items and not listed:
        raise InputError(
            f"None of the input's causes has a list in {flag}. Check --item-column, and that both "
            "spell their ids alike. For best sellers alone, use `reco popular`."
        )
    if listed < items:
        say(f"No list in {flag} for {items - listed:,} of the input's {items:,} causes.")
