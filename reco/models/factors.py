"""`--factors`: users' and items' vectors that were trained elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from reco.config.reading import TextFormat
from reco.engine.partition_plan import working_bytes
from reco.engine.stages import Run
from reco.engine.workspace import digest
from reco.errors import InputError
from reco.inputs.batches import Batch, seen, settle
from reco.inputs.columns import Column
from reco.inputs.source import Input, Piece, open_input
from reco.kernels.dot_products import best_products
from reco.kernels.matrices import TopN
from reco.matrix.index import Index
from reco.matrix.side_inputs import SideInput, take_in
from reco.matrix.tables import Columns
from reco.matrix.user_ranges import Cost
from reco.models.protocol import Built, Histories, Reasons, TakenIn
from reco.storage import files, ids, keys
from reco.storage.buffers import to_numpy
from reco.types import Array, IdType, Keys, Mask

_BATCH_ROWS = 1 << 12
_LARGEST_VALUE = 1e100
_COLUMNS = (
    Column("id", "id", None, None, 1, "--factors"),
    Column("vector", "vector", None, None, 2, "--factors"),
)
_FILES = {"user": "users.parquet", "item": "causes.parquet"}


@dataclass(frozen=True)
class VectorRows:
    """A piece of one file, as a `SidePiece`. The `role` is that of its ids."""

    piece: Piece
    role: str
    width: int

    @property
    def label(self) -> str:
        return f"reading {files.shown(self.piece.uris[0])}"

    @property
    def rows(self) -> int:
        return self.piece.estimated_rows

    def read(self, id_types: dict[str, IdType], batch_bytes: int) -> Iterator[tuple[Keys, Columns]]:
        id_type = id_types[self.role]
        for batch in self.piece.read(max(batch_bytes // (8 * self.width + 8), 1)):
            if not batch.rows:
                continue
            vectors = _as_matrix(batch.arrays["vector"])
            if vectors.shape[1] != self.width:
                raise InputError(self._other_width(vectors.shape[1]))
            if ids.common_type([settle([seen(batch, "id")]), id_type]) != id_type:
                raise InputError(
                    "--factors: the users' ids are of several types. Save them as one."
                )
            yield ids.to_keys(batch.arrays["id"], id_type), {"vector": vectors}

    def _other_width(self, found: int) -> str:
        if self.role == "user":
            return (
                f"--factors: the users' vectors have {found} values, and the causes' have "
                f"{self.width}. Both need the same number."
            )
        low, high = sorted([found, self.width])
        return f"--factors: the vectors have from {low} to {high} values. All need the same number."


@dataclass(frozen=True)
class Factors:
    """A `SavedModel`. Neither file is ever held whole."""

    inputs: dict[str, Input]
    id_types: dict[str, IdType]
    """Both have the keys "user" and "item"."""
    width: int
    lists_of: None = None

    @classmethod
    def open(cls, location: str) -> "Factors":
        uris = {role: files.join(files.absolute(location), name) for role, name in _FILES.items()}
        try:
            inputs = {role: open_input(uri, _COLUMNS, TextFormat()) for role, uri in uris.items()}
        except InputError as error:
            raise InputError(
                f"{error} --factors needs a folder with users.parquet and causes.parquet, each "
                "with an id and then a list of floats in every row."
            ) from None
        user, item = (next(_batches(inputs[role]), None) for role in _FILES)
        if user is None or item is None:
            raise InputError(f"--factors: one of the files in {files.shown(location)} has no ids.")
        item_ids = open_input(uris["item"], _COLUMNS[:1], TextFormat())
        id_types = {
            "user": settle([seen(user, "id")]),
            "item": settle(seen(batch, "id") for batch in _batches(item_ids)),
        }
        return cls(inputs, id_types, item.arrays["vector"].type.list_size)

    @property
    def fingerprint(self) -> str:
        return digest(*(each.fingerprint for each in self.inputs.values()))

    @property
    def locations(self) -> list[str]:
        return [source for each in self.inputs.values() for source in each.sources]

    def take_in(self, run: Run, id_types: dict[str, IdType]) -> TakenIn:
        users, items = (
            take_in(run, stage, self._pieces(role), id_types)
            for stage, role in (("factors", "user"), ("vectors", "item"))
        )
        assert users.side and items.side  # `open` saw an id in each.
        return TakenIn(items.owners, partial(self._build, run, users.side, items.side))

    def _pieces(self, role: str) -> list[VectorRows]:
        return [VectorRows(piece, role, self.width) for piece in self.inputs[role].pieces]

    def _build(
        self, run: Run, users: SideInput, items: SideInput, index: Index, listable: Mask
    ) -> Built:
        catalogue, counts = index.catalogue, np.zeros(len(index.catalogue), np.int64)
        indexes = []
        for owners, lengths in items.lengths():
            indexes.append(keys.positions(catalogue, owners))
            counts[indexes[-1]] += lengths
        _refuse_repeats(catalogue, counts, index.item_type, _FILES["item"])
        memory = working_bytes(run.plan, catalogue) // 2
        return Built(
            ByVectors(users, items, indexes, listable, index.user_type, index.item_type, memory),
            Cost(terms=items.rows, memory=24 * self.width, always_full=True),
        )


@dataclass(frozen=True)
class ByVectors:
    """An item's score is the dot product of its vector with the user's."""

    users: SideInput
    items: SideInput
    indexes: list[Array]
    """The catalogue indexes of each chunk's items."""
    listable: Mask
    user_type: IdType
    item_type: IdType
    memory: int

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        found = self.users.of(histories.users)
        _refuse_repeats(found.owners, found.lengths, self.user_type, _FILES["user"])
        rows, lengths = np.flatnonzero(found.lengths), np.zeros_like(found.lengths)
        vectors, seen = found.columns["vector"].astype(np.float64), histories.seen.take(rows)
        factors = self.listable * (1.0 if boosts is None else boosts)
        best = best_products(vectors, self._blocks(factors), seen, top, self.memory)
        lengths[rows] = best.lengths
        return replace(best, lengths=lengths)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return {"because": pa.nulls(len(lists.scores), self.item_type)}

    def _blocks(self, factors: Array) -> Iterator[tuple[Array, Array]]:
        for indexes, chunk in zip(self.indexes, self.items.parts_between(None, None), strict=True):
            if len(kept := np.flatnonzero(factors.take(indexes))):
                listed = indexes.take(kept)
                yield listed, chunk.columns["vector"].take(kept, axis=0) * factors[listed, None]


def _batches(source: Input) -> Iterator[Batch]:
    return (batch for piece in source.pieces for batch in piece.read(_BATCH_ROWS) if batch.rows)


def _refuse_repeats(owners: Keys, counts: Array, id_type: IdType, name: str) -> None:
    if len(repeated := np.flatnonzero(counts > 1)):
        [text] = keys.names(owners, repeated[:1], id_type)
        raise InputError(
            f"--factors: {name} has {counts[repeated[0]]} vectors for the id {text!r}. Keep one."
        )


def _as_matrix(vectors: pa.Array) -> Array:
    matrix = to_numpy(vectors.flatten()).reshape(len(vectors), -1)
    if (largest := float(np.abs(matrix).max())) > _LARGEST_VALUE:
        raise InputError(
            f"--factors: a vector holds {largest:g}, and the most is {_LARGEST_VALUE:g}. "
            "Scale the vectors down."
        )
    return matrix
