"""The user matrix of one shard: each user's distinct items, with repeated rows merged."""

from dataclasses import dataclass, field, replace

import numpy as np

from reco.errors import InputError
from reco.inputs.columns import LEFT, RIGHT
from reco.kernels.matrices import LARGEST_WEIGHT, MOST_HALF_LIVES, Csr
from reco.kernels.narrow import is_whole, sort_with
from reco.kernels.ragged import offsets_of, run_starts, sorted_distinct, sum_by_row
from reco.matrix.shuffle import Shard, ShardRows, read_shard
from reco.matrix.tables import Columns
from reco.storage import keys
from reco.storage.array_files import ArrayFile, narrowed
from reco.types import Array, Keys, Mask

_ATTRIBUTES = ("weight", "time", LEFT, RIGHT, "repeats")


@dataclass(frozen=True)
class Weighing:
    """What the weight, time and event of a left row come to. Times are in microseconds."""

    smallest_weight: float = 0.0
    """Of those above 0."""
    half_life: float | None = None
    age_from: int = 0
    active_window: tuple[int, int] | None = None
    keeps_rows: bool = False
    """Whether to keep each row beside the memberships, for what depends on their order."""
    rare_among: int | None = None
    """If given, each of a user's memberships weighs ln(this many items ÷ the user's items)."""


@dataclass(frozen=True)
class UserMatrix:
    """Users in id order, and each one's items ascending, as uint32 indexes."""

    users: Keys
    memberships: Csr
    attributes: dict[str, Array] = field(default_factory=dict)
    """For each membership, if the job has them: `weight`, the newest `time`, and the two flags."""
    active: Mask | None = None
    """The users who get a list. None if all do."""
    rows: dict[str, Array] = field(default_factory=dict)
    """The attributes before merging, if kept. The attribute `repeats` is each membership's rows."""

    @property
    def has_two_sides(self) -> bool:
        return LEFT in self.attributes or RIGHT in self.attributes

    def side(self, name: str) -> Csr:
        """The memberships of one side, with their weights as values."""
        whole = Csr(
            self.memberships.offsets, self.memberships.columns, self.attributes.get("weight")
        )
        return whole.where(self.attributes[name]) if name in self.attributes else whole

    def where(self, kept: Mask) -> "UserMatrix":
        """Only the memberships that are `kept`. Users with none left are dropped."""
        lengths = sum_by_row(kept, self.memberships.offsets)
        users, entries = np.flatnonzero(lengths), np.flatnonzero(kept)
        return UserMatrix(
            keys.take(self.users, users),
            self.memberships.with_entries(offsets_of(lengths.take(users)), entries),
            {name: array.take(entries) for name, array in self.attributes.items()},
            None if self.active is None else self.active.take(users),
            {name: a[kept.repeat(self.attributes["repeats"])] for name, a in self.rows.items()},
        )

    def unmerged(self) -> "UserMatrix":
        """The kept rows as a matrix, in which a user's items ascend and may repeat."""
        repeats, memberships = self.attributes["repeats"], self.memberships
        rows = Csr(
            offsets_of(repeats).take(memberships.offsets), memberships.columns.repeat(repeats)
        )
        return UserMatrix(self.users, rows, self.rows)

    def of_users(self, kept: Mask) -> "UserMatrix":
        return self if kept.all() else self.where(np.repeat(kept, self.memberships.lengths))

    def only_active(self) -> "UserMatrix":
        return self if self.active is None else self.of_users(self.active)

    def as_arrays(self) -> Columns:
        offsets, items = narrowed(self.memberships.offsets), self.memberships.columns
        active = {} if self.active is None else {"active": self.active}
        arrays = {"users": self.users, "offsets": offsets, "causes": items} | self.attributes
        if self.rows:
            arrays["row offsets"] = narrowed(offsets_of(arrays["repeats"]).take(offsets))
        return arrays | active | {f"row {name}": array for name, array in self.rows.items()}

    @classmethod
    def read(cls, uri: str, begin: int = 0, end: int | None = None) -> "UserMatrix":
        """Some users of a file that holds `as_arrays`."""
        file = ArrayFile(uri)
        offsets = file.read("offsets", begin, None if end is None else end + 1).astype(np.int64)
        entries, rows = (offsets[0], offsets[-1]), {}
        if "row offsets" in file:
            ends = file.read("row offsets", begin, begin + len(offsets))[[0, -1]].tolist()
            rows = {n: file.read(f"row {n}", *ends) for n in _ATTRIBUTES if f"row {n}" in file}
        return cls(
            file.read_keys("users", begin, end),
            Csr(offsets - offsets[0], file.read("causes", *entries)),
            {name: file.read(name, *entries) for name in _ATTRIBUTES if name in file},
            file.read("active", begin, end) if "active" in file else None,
            rows,
        )


@dataclass(frozen=True)
class Filters:
    """Which memberships count. Items go before or after the users, and so do users left empty."""

    kept_before: Mask | None = None
    least_memberships: int = 1
    most_memberships: int | None = None
    kept_after: Mask | None = None
    needs_left_row: bool = False
    """Whether a user with only right rows is dropped."""

    def apply(self, matrix: UserMatrix) -> UserMatrix:
        if self.kept_before is not None:
            matrix = matrix.where(self.kept_before.take(matrix.memberships.columns))
        lengths = matrix.memberships.lengths
        passing = lengths >= self.least_memberships
        if self.most_memberships:
            passing &= lengths <= self.most_memberships
        if self.needs_left_row and LEFT in matrix.attributes:
            passing &= sum_by_row(matrix.attributes[LEFT], matrix.memberships.offsets) > 0
        matrix = matrix.of_users(passing)
        if self.kept_after is not None:
            matrix = matrix.where(self.kept_after.take(matrix.memberships.columns))
        return matrix


def load_user_matrix(shard: Shard, weighing: Weighing) -> tuple[UserMatrix, int]:
    """The shard's matrix, and how many rows were merged into another."""
    matrix, repeats = user_matrix_of(read_shard(shard), weighing)
    return matrix, shard.repeats + repeats


def user_matrix_of(rows: ShardRows, weighing: Weighing) -> tuple[UserMatrix, int]:
    """The same for rows that are read already. It may overwrite their `pairs`."""
    pairs, values, attributes, kept_rows = rows.pairs, rows.values, {}, {}
    if LEFT in values and RIGHT in values:
        order = np.flatnonzero(values[LEFT] | values[RIGHT])
        pairs, values = pairs.take(order), {role: a.take(order) for role, a in values.items()}
    row_count = len(pairs)
    if values:
        pairs, values = sort_with(pairs, values)
        is_new = run_starts(pairs)
        weighed = _weighed(values, weighing)
        if weighing.keeps_rows:
            kept_rows = {name: weighed[name].copy() for name in _ATTRIBUTES if name in weighed}
            kept_rows |= {"time": values["time"]} if "time" in values else {}  # Of either side.
        attributes = _merged(weighed, is_new)
        if weighing.keeps_rows:
            attributes["repeats"] = np.diff(np.flatnonzero(is_new), append=len(pairs)).astype(
                np.int32
            )
        pairs = pairs if is_new.all() else pairs[is_new]
    else:
        pairs = sorted_distinct(pairs)

    items = pairs.astype(np.uint32)
    items &= (1 << rows.packing.item_bits) - 1
    pairs >>= rows.packing.item_bits
    starts = np.flatnonzero(run_starts(pairs))
    memberships = Csr(np.append(starts, len(items)), items)
    active = None
    if "active" in attributes:
        active = sum_by_row(attributes.pop("active"), memberships.offsets) > 0
    matrix = UserMatrix(
        rows.keys_of(pairs.take(starts)), memberships, attributes, active, kept_rows
    )
    if weighing.rare_among:
        weights = np.log(weighing.rare_among / memberships.lengths).repeat(memberships.lengths)
        matrix = replace(matrix, attributes={"weight": weights}).where(weights > 0)
    return matrix, row_count - len(items)


def _weighed(values: dict[str, Array], weighing: Weighing) -> dict[str, Array]:
    """Each row's attributes, and whether it makes its user active. Only left rows count."""
    found = {name: values[name] for name in _ATTRIBUTES if name in values}
    if "weight" in found:
        found["weight"] = _checked(found["weight"], weighing.smallest_weight)
    if weighing.half_life is not None:
        half_lives = (weighing.age_from - values["time"]) / weighing.half_life
        decay = np.exp2(-np.clip(half_lives, 0, MOST_HALF_LIVES))
        found["weight"] = decay * found["weight"] if "weight" in found else decay
    if "event" in values:
        found["active"] = values["event"]
    if weighing.active_window is not None:
        since, until = weighing.active_window
        recent = (values["time"] >= since) & (values["time"] <= until)
        found["active"] = recent & found.get("active", True)
    if LEFT in values:
        nothing = {"weight": 0.0, "time": np.iinfo(np.int64).min, "active": False}
        found |= {n: np.where(values[LEFT], found[n], nothing[n]) for n in nothing if n in found}
    return found


def _checked(weights: Array, least: float) -> Array:
    """In float64, and with no −0."""
    if is_whole(weights):
        return weights.astype(np.float64)
    weights = weights + np.float64(0)
    outside = weights[(weights > LARGEST_WEIGHT) | ((weights > 0) & (weights < least))]
    if len(outside):
        raise InputError(
            f"--weight-column holds {outside.max():g}. Here a weight above 0 must be from "
            f"{least:g} to {LARGEST_WEIGHT:g}; scale or round that column."
        )
    return weights


def _merged(rows: dict[str, Array], is_new: Mask) -> dict[str, Array]:
    """One value for each run of repeated rows: weights add up, and the others take their highest.

    Weights are added smallest first, so that the order of the input cannot change their sum.
    """
    if is_new.all():
        return rows
    starts = np.flatnonzero(is_new)
    merged = {n: np.maximum.reduceat(a, starts) for n, a in rows.items() if n != "weight"}
    if (weights := rows.get("weight")) is not None:
        runs = np.cumsum(is_new) - 1
        repeated = np.flatnonzero(~(is_new & np.roll(is_new, -1)))
        among = weights.take(repeated)
        weights[repeated] = among.take(np.lexsort((among, runs.take(repeated))))
        merged["weight"] = np.bincount(runs, weights)
    return merged
