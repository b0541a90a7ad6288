"""The index: the input as sparse matrices, in one scratch file for each shard of users.

It depends on the input and the row filters alone, and not on a measure or the length of the lists,
so any number of computations can share it. Shards are ranges of user ids and each is in id order,
which gives all users one order on any cluster. Sums are added in that order.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reco.engine.checkpoints import Checkpoint
from reco.inputs.columns import LEFT, RIGHT
from reco.kernels.index import build_index
from reco.kernels.matrices import Csr
from reco.kernels.ragged import sum_by_row
from reco.matrix.filters import Filters
from reco.matrix.gather import ShardedMatrix
from reco.matrix.scan import Scan
from reco.matrix.shards import Shard
from reco.matrix.shuffle import Shuffle
from reco.matrix.tables import Columns
from reco.matrix.totals import add_up_shards
from reco.matrix.user_matrix import UserMatrix, Weighing, load_user_matrix
from reco.storage import files, keys
from reco.storage.array_files import narrowed, write_arrays
from reco.types import Array, IdType, Keys

BUSIEST = 5
"""How many of the users who make the most work a dry run names."""


@dataclass(frozen=True)
class IndexSpec:
    by_user: bool = False
    """Whether to store each shard's `UserMatrix`, for lists that belong to users."""
    by_cause: bool = False
    """Whether to store the users' padded rows and the causes' members, to compare causes."""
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
    """Co-memberships: the sum over the users of their left causes times their right ones."""
    busiest: list[tuple[int, int, str]]
    """The work, memberships and id of the users who make the most work."""


@dataclass(frozen=True)
class Index:
    shards: tuple[files.Stored, ...]
    splitters: Keys
    statistics: Statistics
    has_two_sides: bool
    sizes: Array
    """Each cause's members on the left side, as int64."""
    right_sizes: Array
    member_cells: Array
    """By cause only: the cells that each cause's members fill."""
    padded: ShardedMatrix
    """By cause only: each user's right causes."""

    def counts(self, scanned: Scan) -> dict[str, int]:
        """For the manifest and the summary."""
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
class IndexTask:
    shard: Shard
    spec: IndexSpec
    user_type: IdType
    uri: str

    @property
    def label(self) -> str:
        return self.shard.label


def index_rows(shuffle: Shuffle, spec: IndexSpec) -> Index:
    """Build the index, and free the disk of the spill files."""
    scanned = shuffle.scanned
    user_type, causes = scanned.id_types[scanned.roles.sharded], len(scanned.catalogue)
    checkpoints = shuffle.stage(
        "index", index_shard, lambda shard, uri: IndexTask(shard, spec, user_type, uri)
    )
    shuffle.discard()
    shards = tuple(checkpoint.written[0] for checkpoint in checkpoints)
    names = checkpoints[0].facts["totals"]
    totals = add_up_shards(shuffle.run, "totals", shards, names, causes)
    return Index(
        shards,
        shuffle.splitters,
        _statistics([checkpoint.facts for checkpoint in checkpoints]),
        "right_sizes" in totals,
        totals["sizes"],
        totals.get("right_sizes", totals["sizes"]),
        totals.get("member_cells", np.empty(0, np.int64)),
        ShardedMatrix.of(checkpoints if spec.by_cause else [], causes),
    )


def index_shard(task: IndexTask) -> Checkpoint:
    matrix, repeats = load_user_matrix(task.shard, task.spec.weighing)
    matrix, causes = task.spec.filters.apply(matrix), task.shard.causes
    left, right = matrix.side(LEFT), matrix.side(RIGHT) if matrix.has_two_sides else None
    facts = _facts(matrix, left, left if right is None else right, task.user_type)

    arrays: Columns = matrix.as_arrays() if task.spec.by_user else {}
    totals = {} if right is None else {"right_sizes": np.bincount(right.columns, minlength=causes)}
    if task.spec.by_cause:
        padded, members = build_index(left, right, causes)
        arrays |= padded.tables() | {"member_offsets": narrowed(members.offsets)}
        arrays |= {"pointers": members.pointers, "cell_count": members.cell_count}
        arrays |= {} if members.weights is None else {"member_weights": members.weights}
        totals["sizes"] = np.diff(members.offsets)
        totals["member_cells"] = sum_by_row(members.cell_count, members.offsets)
        facts |= ShardedMatrix.facts_of(padded)
    else:
        totals["sizes"] = np.bincount(left.columns, minlength=causes)
    arrays |= {name: narrowed(counts) for name, counts in totals.items()}
    facts |= {"repeats": repeats, "totals": list(totals)}
    return Checkpoint([write_arrays(task.uri, arrays)], facts)


def _facts(matrix: UserMatrix, left: Csr, right: Csr, user_type: IdType) -> dict[str, Any]:
    lengths, work = matrix.memberships.lengths, left.lengths * right.lengths
    busiest = highest(work)
    figures = work.take(busiest).tolist(), lengths.take(busiest).tolist()
    return {
        "users": len(lengths),
        "active_users": len(lengths) if matrix.active is None else int(matrix.active.sum()),
        "memberships": len(matrix.memberships.columns),
        "work": int(work.sum()),
        "busiest": list(zip(*figures, keys.names(matrix.users, busiest, user_type), strict=True)),
    }


def highest(work: Array) -> Array:
    """The positions of the `BUSIEST` highest values above 0, in any order."""
    count = min(BUSIEST, int(np.count_nonzero(work)))
    return np.argpartition(work, -count)[-count:] if count else np.empty(0, np.int64)


def _statistics(facts: list[dict[str, Any]]) -> Statistics:
    names = ("users", "active_users", "memberships", "repeats", "work")
    totals = {name: sum(each[name] for each in facts) for name in names}
    busiest = sorted((tuple(user) for each in facts for user in each["busiest"]), reverse=True)
    return Statistics(**totals, busiest=busiest[:BUSIEST])
