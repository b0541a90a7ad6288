"""The index: the input as sparse matrices, in one scratch file for each shard of users.

It depends on the input and the row filters alone, and not on a measure or the length of the lists,
so any number of computations can share it. Shards are ranges of user ids and each is in id order,
which gives all users one order on any cluster.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from reco.inputs.columns import LEFT, RIGHT
from reco.kernels.indexing import build_index
from reco.kernels.matrices import Csr
from reco.kernels.ragged import sum_by_row
from reco.matrix.gather import PaddedShard, ShardedMatrix
from reco.matrix.scan import Scan
from reco.matrix.shard_totals import add_up_shards
from reco.matrix.shuffle import Shard, Shuffle
from reco.matrix.tables import Columns
from reco.matrix.user_matrix import Filters, UserMatrix, Weighing, load_user_matrix
from reco.storage import files, keys
from reco.storage.array_files import narrowed, write_arrays
from reco.types import Array, IdType, Keys

BUSIEST = 5
"""How many of the users who make the most work a dry run names."""


@dataclass(frozen=True)
class IndexSpec:
    by_user: bool = False
    """Whether to store each shard's `UserMatrix`, for lists that belong to users."""
    by_item: bool = False
    """Whether to store the users' padded rows and the items' users, to compare items."""
    filters: Filters = field(default_factory=Filters)
    weighing: Weighing = field(default_factory=Weighing)


@dataclass(frozen=True)
class Statistics:
    """Of what the filters left."""

    users: int
    active_users: int
    memberships: int
    repeats: int
    work: int
    """Co-memberships: the sum over the users of their left items times their right ones."""
    busiest: list[tuple[int, int, str]]
    """The work, memberships and id of the users who make the most work."""

    def __add__(self, other: "Statistics") -> "Statistics":
        sums = {name: value + vars(other)[name] for name, value in vars(self).items()}
        return replace(Statistics(**sums), busiest=sorted(sums["busiest"], reverse=True)[:BUSIEST])


@dataclass(frozen=True)
class Index:
    scanned: Scan
    shards: tuple[files.Stored, ...]
    splitters: Keys
    statistics: Statistics
    has_two_sides: bool
    sizes: Array
    """Each item's users on the left side, as int64."""
    right_sizes: Array
    user_cells: Array
    """By item only: the cells that each item's users fill."""
    padded: ShardedMatrix
    """By item only: each user's right items."""

    @property
    def catalogue(self) -> Keys:
        return self.scanned.catalogue

    @property
    def item_type(self) -> IdType:
        return self.scanned.id_types[self.scanned.roles.catalogued]

    @property
    def user_type(self) -> IdType:
        return self.scanned.id_types[self.scanned.roles.sharded]

    def counts(self) -> dict[str, int]:
        """For the manifest and the summary."""
        scanned = self.scanned
        return {
            "rows_read": scanned.rows + scanned.skipped + scanned.dropped,
            "rows_skipped": scanned.skipped,
            "rows_merged": self.statistics.repeats,
            "memberships": self.statistics.memberships,
            "users": self.statistics.users,
            "causes": int(np.count_nonzero(self.sizes + self.right_sizes)),
            "work": self.statistics.work,
        }


@dataclass(frozen=True)
class _IndexedShard:
    file: files.Stored
    padded: PaddedShard | None
    totals: list[str]
    """The names of the file's arrays that have a count for each item."""
    statistics: Statistics


def index_rows(shuffle: Shuffle, spec: IndexSpec, name: str = "index") -> Index:
    """Build the index. That frees the disk of the spill files, unless it has its own `name`."""
    scanned = shuffle.scanned
    user_type, items = scanned.id_types[scanned.roles.sharded], len(scanned.catalogue)
    indexed = shuffle.map(name, partial(_index_shard, spec, user_type))
    if name == "index":
        shuffle.discard()
    shards = tuple(each.file for each in indexed)
    totals = add_up_shards(
        shuffle.run, name.replace("index", "totals"), shards, indexed[0].totals, items
    )
    return Index(
        scanned,
        shards,
        shuffle.splitters,
        sum((each.statistics for each in indexed), Statistics(0, 0, 0, 0, 0, [])),
        "right_sizes" in totals,
        totals["sizes"],
        totals.get("right_sizes", totals["sizes"]),
        totals.get("member_cells", np.empty(0, np.int64)),
        ShardedMatrix.of([each.padded for each in indexed if each.padded], items),
    )


def _index_shard(spec: IndexSpec, user_type: IdType, shard: Shard, uri: str) -> _IndexedShard:
    matrix, repeats = load_user_matrix(shard, spec.weighing)
    matrix, items = spec.filters.apply(matrix), shard.items
    left, right = matrix.side(LEFT), matrix.side(RIGHT) if matrix.has_two_sides else None
    statistics = _statistics(matrix, left, left if right is None else right, repeats, user_type)
    arrays: Columns = matrix.as_arrays() if spec.by_user else {}
    totals = {} if right is None else {"right_sizes": np.bincount(right.columns, minlength=items)}
    padded = None
    if spec.by_item:
        padded, users = build_index(left, right, items)
        arrays |= {"member_offsets": narrowed(users.offsets)}
        arrays |= {"pointers": users.pointers, "cell_count": users.cell_count}
        arrays |= {} if users.weights is None else {"member_weights": users.weights}
        totals["sizes"] = np.diff(users.offsets)
        totals["member_cells"] = sum_by_row(users.cell_count, users.offsets)
    else:
        totals["sizes"] = np.bincount(left.columns, minlength=items)
    arrays |= {name: narrowed(counts) for name, counts in totals.items()}
    written = None if padded is None else PaddedShard.write(uri, padded, arrays)
    file = written.file if written else write_arrays(uri, arrays)
    return _IndexedShard(file, written, list(totals), statistics)


def _statistics(
    matrix: UserMatrix, left: Csr, right: Csr, repeats: int, user_type: IdType
) -> Statistics:
    lengths, work = matrix.memberships.lengths, left.lengths * right.lengths
    busiest = highest(work)
    figures = work.take(busiest).tolist(), lengths.take(busiest).tolist()
    return Statistics(
        users=len(lengths),
        active_users=len(lengths) if matrix.active is None else int(matrix.active.sum()),
        memberships=len(matrix.memberships.columns),
        repeats=repeats,
        work=int(work.sum()),
        busiest=list(zip(*figures, keys.names(matrix.users, busiest, user_type), strict=True)),
    )


def highest(work: Array) -> Array:
    """The positions of the `BUSIEST` highest values above 0, in any order."""
    count = min(BUSIEST, int(np.count_nonzero(work)))
    return np.argpartition(work, -count)[-count:] if count else np.empty(0, np.int64)


def plan_filters(
    shuffle: Shuffle, min_members: int, max_memberships: int | None, rare_among: int | None = None
) -> Filters:
    """`--max-memberships` and then `--min-members`. Both count the memberships of either side.

    A filter on the catalogued ids needs every shard's counts, so it costs a stage.
    """
    if shuffle.scanned.roles.catalogued == "user":  # Users and items have traded places.
        kept = _sizes(shuffle, Filters()) <= max_memberships if max_memberships else None
        return Filters(kept_before=kept, least_memberships=min_members)
    filters = Filters(most_memberships=max_memberships)
    if min_members == 1:
        return filters
    return replace(filters, kept_after=_sizes(shuffle, filters, rare_among) >= min_members)


def _sizes(shuffle: Shuffle, filters: Filters, rare_among: int | None = None) -> Array:
    count = partial(_count, filters, Weighing(rare_among=rare_among))
    shards, items = shuffle.map("filter", count), len(shuffle.scanned.catalogue)
    return add_up_shards(shuffle.run, "sizes", shards, ["sizes"], items)["sizes"]


def _count(filters: Filters, weighing: Weighing, shard: Shard, uri: str) -> files.Stored:
    matrix = filters.apply(load_user_matrix(shard, weighing)[0])
    sizes = np.bincount(matrix.memberships.columns, minlength=shard.items)
    return write_arrays(uri, {"sizes": narrowed(sizes)})
