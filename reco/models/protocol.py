"""What every model takes and gives, and how a batch job gets one from what the user saved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from reco.engine.stages import Run
from reco.inputs.columns import LEFT, RIGHT
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import offsets_of, spans
from reco.matrix.index import Index
from reco.matrix.user_matrix import UserMatrix
from reco.matrix.user_ranges import Cost
from reco.storage import keys
from reco.types import Array, IdType, Keys, Mask

Reasons: TypeAlias = dict[str, pa.Array]
"""Columns of the result that say why each entry is listed, such as `because`."""


@dataclass(frozen=True)
class Histories:
    """A block of users. Each matrix has a row for each, and catalogue indexes as columns."""

    items: Csr
    """The items to score from, ascending in each row, with their weights as values."""
    seen: Csr
    """The items not to list for each user, ascending and distinct."""
    users: Keys | None = None
    """Their keys, ascending. None for visitors, of whom only the items are known."""
    times: Csr | None = None
    """Where order matters: for each entry of `items`, its rows' times, with their weights."""

    @classmethod
    def of(cls, matrix: UserMatrix, excludes_seen: bool) -> "Histories":
        seen = matrix.side(RIGHT) if excludes_seen else Csr.empty(len(matrix.users))
        times, rows = None, matrix.rows
        if "time" in rows:
            times = Csr(offsets_of(matrix.attributes["repeats"]), rows["time"], rows.get("weight"))
            if LEFT in rows:
                times = times.where(rows[LEFT]).take(np.flatnonzero(matrix.attributes[LEFT]))
        return cls(matrix.side(LEFT), seen, matrix.users, times)

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Array) -> "Histories":
        """The same for some of the users, given by ascending positions."""
        if len(rows) == len(self):
            return self
        users = None if self.users is None else keys.take(self.users, rows)
        items, times = self.items.take(rows), self.times
        if times is not None:
            times = times.take(spans(self.items.offsets.take(rows), items.lengths))
        return Histories(items, self.seen.take(rows), users, times)


class Model(Protocol):
    """A user's list depends on their own history alone, and a shorter one starts a longer one."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        """Each history's `top` items. The payload is for `reasons`, and below 0 means none.

        `boosts` has a factor for each item, by which its score is multiplied before the cut. An
        item whose factor is 0 is never listed.
        """

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        """For each entry of `lists`, which has some of what `best` gave for the same histories."""


@dataclass(frozen=True)
class Built:
    model: Model
    cost: Cost
    table_bytes: int = 0
    """Bytes of the right matrix, which the range tasks share as one mapped file if it fits."""


@dataclass(frozen=True)
class TakenIn:
    """A saved model in a run's scratch. The catalogue needs its items before it can be built."""

    items: list[Keys]
    build: Callable[[Index, Mask], Built]
    """Takes the input's index, by user, and the listable items. It may drop the others early."""


class SavedModel(Protocol):
    """A model as `reco recommend` opens it from a folder."""

    @property
    def id_types(self) -> dict[str, IdType]:
        """The type of its "item" ids, and of its "user" ids if it holds any."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def locations(self) -> list[str]:
        """The files and folders that it reads, which the job must not write over."""

    @property
    def lists_of(self) -> str | None:
        """What `because` names: "causes" or "users". None if it is always empty."""

    def take_in(self, run: Run, id_types: dict[str, IdType]) -> TakenIn: ...
